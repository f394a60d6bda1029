/* The whole surface of the CUDA code, in C11.
 *
 * Every launcher only enqueues on `stream`, in the current context, and returns a cudaError_t. */
#ifndef MB_KERNELS_H
#define MB_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MB_FLOAT32,
    MB_FLOAT16,
    MB_BFLOAT16,
    MB_FLOAT64,
    MB_INT32, /* from here on, only for an input whose row asks for indices */
    MB_INT64,
    MB_DTYPE_COUNT,
    MB_FLOAT_COUNT = MB_INT32
} mb_dtype;

typedef enum {
#define MB_OP(id, ...) id,
#include "op_table.h"
    MB_OP_COUNT,
    MB_PRIMITIVE_COUNT = MB_DOT + 1
} mb_op_id;

typedef enum {
    MB_FASTEST, /* in a request: let the planner choose */
    MB_SCALAR,
    MB_VECTOR,
    MB_BULK,
    MB_ATOMIC,
    MB_TWO_PASS,
    MB_SINGLE_PASS,
    MB_REREAD,
    MB_ON_CHIP,
    MB_NAIVE,
    MB_TILED,
    MB_PADDED,
    MB_SWIZZLED,
    MB_WMMA,
    MB_MMA,
    MB_PIPELINED,
    MB_TMA,
    MB_WGMMA,
    MB_SPECIALIZED,
    MB_PERSISTENT,
    MB_MULTICAST,
    MB_SPLIT_K,
    MB_STREAMED,
    MB_SPLIT_KEYS,
    MB_CUB, /* the library baseline, on no op's ladder */
    MB_VARIANT_COUNT
} mb_variant;

enum {
    MB_MAX_INPUTS = 9,
    MB_MAX_OUTPUTS = 4,
    MB_PRIMITIVE_INPUTS = 2,
    MB_PACK_BYTES = 16,
    MB_REDUCE_THREADS = 512,
    MB_REDUCE_LOADS = 4, /* packs that a thread has in flight, over all inputs */
    MB_REDUCE_MAX_BLOCKS = 2048,
    /* A workspace starts with one mailbox a block, all zero between launches. */
    MB_MAILBOX_BYTES = MB_REDUCE_MAX_BLOCKS * 8,
    MB_PLAIN_SHARED_BYTES = 47 * 1024, /* what a launch may ask for without opting in */
    MB_MAX_CLUSTER = 16,
    MB_TILE_SIDE = 64,  /* elements, in the transposes that move one at a time */
    MB_TILE_PACKS = 16, /* along each side, in the one that moves packs */
    MB_TILE_THREADS = 256,
    MB_ADAM_TENSORS = 160, /* in one launch, whose parameters carry their addresses */
    MB_ADAM_THREADS = 256,
};

/* An array as `head` single elements, then whole aligned packs, then `tail` single elements. */
typedef struct {
    int64_t head, packs, tail;
    /* An input is aligned differently from the packs. Each of its packs is then cut from the two
     * aligned ones around it, and head and tail are long enough to keep those in bounds. */
    bool shifted;
} mb_split;

/* The index of the k-th of the `head + tail` elements that no pack covers. */
MB_SHARED int64_t mb_edge_index(mb_split split, int64_t numel, int64_t k) {
    return k < split.head ? k : numel - split.tail + (k - split.head);
}

/* Splits `numel` elements so that packs start `head` elements in. `shifted` is as above. */
MB_SHARED mb_split mb_split_at(int64_t head, int64_t numel, int64_t per_pack, bool shifted) {
    mb_split split = {head < numel ? head : numel, 0, 0, shifted};
    split.packs = (numel - split.head) / per_pack;
    split.packs -= shifted && split.packs > 0;
    split.tail = numel - split.head - split.packs * per_pack;
    return split;
}

typedef struct {
    double lr, beta1, beta2, eps, weight_decay;
    bool decoupled, maximize;
} mb_adam;

/* The places of Adam's inputs. */
enum {
    MB_PARAM,
    MB_GRAD,
    MB_EXP_AVG,
    MB_EXP_AVG_SQ,
    MB_STEP,
    MB_GRAD_SCALE, /* this and the next are a GradScaler's */
    MB_FOUND_INF,
    MB_LR_FACTOR,      /* on the device, so that a captured step can follow a scheduler */
    MB_MAX_EXP_AVG_SQ, /* for AMSGrad */
};

/* What to compute. */
typedef struct mb_work {
    mb_op_id op;
    mb_dtype dtype;
    int64_t numel; /* of the first input; of the outputs, for a product, attention or rope */
    /* In the row's order, with NULL for one left out. A lone input is in the second place too. */
    const void *in[MB_MAX_INPUTS];
    void *out[MB_MAX_OUTPUTS];
    double scalar;             /* alpha; eps; for a GELU, 1 in the tanh form */
    int64_t width;             /* of the last axis */
    const void *weight, *bias; /* the inputs with these roles, or NULL */
    /* For an op that takes lists: this work, and those after it that differ only in their arrays.
     * A plan keeps as many as one launch takes. */
    const struct mb_work *list;
    size_t list_length;
    union {
        /* The largest is first, so that an initialiser zeroes them all. */
        mb_attention_gradient attention_gradient;
        mb_rotary rotary;
        mb_product product;
        mb_attention attention;
        mb_adam adam;
        mb_rowwise rowwise;
    };
} mb_work;

/* How a rowwise kernel's blocks share out the rows. */
typedef struct {
    uint32_t team;   /* threads on one row, in one block: part of a warp, a warp, or all of them */
    uint32_t slices; /* blocks on one row */
    int64_t slice_width;
    bool clustered; /* a row's blocks form a cluster, to share their sums */
    bool ragged;    /* some row or operand does not start on a pack */
} mb_row_split;

/* How to compute it. */
typedef struct {
    mb_work work;
    mb_variant wanted, variant; /* what was asked for, and what runs */
    mb_split split;
    mb_row_split rows;
    mb_tiling tiling;
    mb_pieces pieces;
    uint32_t blocks, threads, shared_bytes;
    uint32_t cluster;    /* blocks in one; 0 or 1 for none */
    uint32_t tile_packs; /* of a block, in the bulk variant */
    int shared_limit;    /* the most that any plan asks for on this device */
    size_t workspace_bytes;
    bool counts_replays;   /* in a graph it needs a workspace of its own, which starts as zeros */
    bool dependent_launch; /* may be scheduled while the stream's last kernel drains */
    bool in_graph;     /* it is being captured, and the graph's clones will share its workspace */
    bool bypass_cache; /* host only: write with non-temporal stores */
} mb_plan;

typedef int mb_launcher(const mb_plan *plan, void *workspace, void *stream);
#define MB_OP(id, launcher, ...) mb_launcher launcher;
#include "op_table.h"
/* Where an op's variants lie in several files, its launcher picks one of these. */
mb_launcher mb_launch_scalar, mb_launch_vector, mb_launch_bulk;
mb_launcher mb_launch_atomic, mb_launch_two_pass, mb_launch_single_pass;
mb_launcher mb_launch_transpose_naive, mb_launch_transpose_tile, mb_launch_transpose_vector;
mb_launcher mb_launch_matmul_naive, mb_launch_matmul_tiled, mb_launch_matmul_wmma;
mb_launcher mb_launch_matmul_mma, mb_launch_matmul_wgmma, mb_launch_matmul_specialized;
mb_launcher mb_launch_matmul_split_k, mb_launch_matmul_float32;
mb_launcher mb_launch_matmul_streamed, mb_launch_matmul_streamed_across;
mb_launcher mb_launch_attention_mma, mb_launch_attention_wgmma, mb_launch_attention_split_keys;
mb_launcher mb_launch_attention_backward_mma, mb_launch_attention_backward_wgmma;
mb_launcher mb_launch_cub_transform, mb_launch_cub_reduce;

/* Steps before and after those. */
int mb_launch_repack(const mb_repack *copy, bool dependent_launch, void *stream);
mb_launcher mb_launch_count_replay, mb_launch_attention_terms, mb_launch_query_gradient;

/* Instruments. */

/* The architecture (80, 90, ...) that the code for the current device was written for. PTX for
 * compute_80 gives 80 on any GPU. Only code for sm_90a has wgmma. */
int mb_code_architecture(int *architecture, bool *has_wgmma);

/* In mapped host memory. */
typedef struct {
    volatile uint32_t opened;    /* the host writes a gate's ticket here to open it */
    volatile uint32_t timed_out; /* the ticket of the last gate that gave up */
} mb_gate;

/* Holds up the stream until the host opens the gate or the time is up. */
int mb_launch_gate(mb_gate *gate, uint32_t ticket, uint64_t timeout_ns, void *stream);

/* How an op's inputs and output compare with what they should be; see reference.h. */
typedef struct {
    double max_abs_error, max_rel_error;
    double sum, sum_of_squares; /* of the terms of a reduction */
    int64_t wrong_outputs, changed_inputs;
} mb_tally;

typedef struct {
    mb_work work;
    int input_count;
    bool reduces;
    double epsilon;                      /* the spacing of the dtype at 1 */
    uint64_t seeds[MB_PRIMITIVE_INPUTS]; /* that the inputs were filled from */
} mb_audit;

enum { MB_TALLY_COUNT = 512 };

int mb_launch_fill(void *data, mb_dtype dtype, int64_t numel, uint64_t seed, void *stream);
/* Writes MB_TALLY_COUNT partial tallies. */
int mb_launch_tally(const mb_audit *audit, mb_tally *tallies, void *stream);

/* Probes of the memory system. Each reads `bytes` of zeros. */
typedef struct {
    void *data;
    int64_t bytes, repeats;
    uint64_t seed;
} mb_probe;

/* The line that a chase visits next, out of `mask + 1`, a power of two. It visits them all. */
MB_SHARED uint64_t mb_next_line(uint64_t line, uint64_t mask) {
    return (line * 0x5851F42D4C957F2DU + 0x14057B7EF767814FU) & mask;
}

enum { MB_CHASE_LINE_BYTES = 128 };

/* Reads all of it `repeats` times, with `blocks` blocks. */
int mb_launch_reread(const mb_probe *probe, unsigned blocks, void *stream);
/* Makes `repeats` loads, each of which needs the one before. `bytes` is a power of two. */
int mb_launch_chase(const mb_probe *probe, void *stream);

#ifdef __cplusplus
}
#endif
#endif
