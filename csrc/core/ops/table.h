/* The rows of kernels/op_table.h, and what follows from them. */
#ifndef MB_TABLE_H
#define MB_TABLE_H

#include "core/base/status.h"
#include "kernels.h"

enum { MB_MAX_RUNGS = 13, MB_MAX_SETTINGS = 8 };

/* How a kernel needs a product's factor to lie. */
typedef enum { MB_EITHER_WAY, MB_ALONG_K, MB_ACROSS_K } mb_direction;

/* An op's variants, slowest first. Unused places hold MB_FASTEST. */
typedef struct {
    mb_variant rungs[MB_MAX_RUNGS];
} mb_ladder;

typedef enum {
    MB_ELEMENTWISE,  /* inputs and output of one shape */
    MB_REDUCTION,    /* inputs of one shape, and one element out */
    MB_ROWWISE,      /* inputs and outputs of one shape, but for a row of weights or biases */
    MB_ROW_GRADIENT, /* the same, but it also sums columns into the gradients of that row */
    MB_POINTWISE,    /* inputs and outputs of one shape, and no sums */
    MB_CLASSIFYING,  /* rows of logits, and a class for each */
    MB_ROTARY,       /* queries and keys, and tables of angles */
    MB_CACHING,      /* the same for new tokens, whose keys and values join a cache */
    MB_TRANSPOSING,  /* the last axis becomes the first */
    MB_PRODUCT,      /* two matrices, and a row of biases */
    MB_PROJECTING,   /* a product with a Linear weight, laid out by heads */
    MB_ATTENDING,    /* queries, keys and values */
    MB_ATTENTION_GRADIENT,
    MB_UPDATING, /* a parameter and its optimizer's state, in place */
} mb_family;

typedef enum {
    MB_ARRAY,   /* of floats, in the shape that the family says */
    MB_UPDATED, /* the same, but written too */
    MB_WEIGHT,  /* one row, for every row of the result */
    MB_BIAS,
    MB_INDICES,    /* of int32 or int64 */
    MB_LOSS,       /* one float32, or one for each row if they are not reduced */
    MB_ROW_LOSSES, /* always one for each */
    MB_ONE_FLOAT,
    MB_COUNTER, /* one float32 that is written too; a description can do without it */
} mb_role;

typedef struct {
    const char *name;
    mb_role role;
    bool optional;   /* these come last */
    bool by_keyword; /* a public op takes it only so */
} mb_operand;

/* An argument that is not an array. */
typedef enum {
    MB_NO_SETTING,
    MB_ALPHA,
    MB_EPS,
    MB_APPROXIMATE,
    MB_ACTIVATION,
    MB_HEADS,
    MB_CAUSAL,
    MB_SCORE_SCALE,
    MB_DROPOUT,
    MB_SEED,
    MB_LR,
    MB_BETA1,
    MB_BETA2,
    MB_WEIGHT_DECAY,
    MB_DECOUPLED,
    MB_MAXIMIZE,
    MB_IGNORE_INDEX,
    MB_LOSS_REDUCTION,
    MB_LABEL_SMOOTHING,
    MB_COLUMN_SUMS,
    MB_ACCUMULATE,
    MB_TF32,
    MB_CONSTANT_B,
    MB_GATED,
    MB_KEY_HEADS,
    MB_ALIGNS_LAST,
    MB_DRAWN_SEED,
} mb_setting;

typedef struct {
    double scalar; /* as in mb_work */
    mb_activation activation;
    bool accumulates, tf32, constant_b, gated;
    int64_t heads, key_heads; /* the second is 0 if it is not given */
    bool causal, aligns_last, scale_given, seed_given;
    bool seed_drawn; /* for this call, since none was given */
    double scale, dropout;
    uint64_t seed;
    mb_adam adam;
    mb_loss loss;
    bool column_sums;
    mb_tiling tiling; /* named after the variant, or zeros */
} mb_settings;

typedef struct {
    const char *name, *summary;
    mb_family family;
    mb_operand inputs[MB_MAX_INPUTS], outputs[MB_MAX_OUTPUTS];
    int input_count, output_count;
    mb_setting settings[MB_MAX_SETTINGS];
    double default_scalar;
    const mb_ladder *on_gpu, *on_host;
    size_t workspace_bytes; /* unless a variant's plan says otherwise */
    int flops_per_element;
    /* The op that gives its inputs' gradients. That one's arguments are named after this one's,
     * and its outputs after the inputs that they belong to. */
    const char *backward;
    bool takes_wide_weights; /* float32, beside 16-bit rows */
    bool keeps_layouts; /* a new torch output has its axes in the order of the input in its place */
    bool autocasts_to_float32; /* as torch's own op does */
    bool returns_slices;       /* of its output */
    /* Any argument may be a list, with an item for each of many calls. It has no outputs. */
    bool takes_lists;
    bool has_independent_columns; /* so the slices of a row share nothing */
    /* It makes a product only to map it, with its inputs after the factors, to its outputs. */
    bool maps_product;
    mb_direction b_direction; /* that such an op has a kernel for */
} mb_op;

extern const mb_op mb_ops[MB_OP_COUNT];
extern const char *const mb_variant_names[MB_VARIANT_COUNT];

static inline bool mb_reduces(mb_op_id op) {
    return mb_ops[op].family == MB_REDUCTION;
}

static inline bool mb_is_primitive(mb_op_id op) {
    return op < MB_PRIMITIVE_COUNT;
}

static inline bool mb_runs_on_host(mb_op_id op) {
    return mb_ops[op].on_host->rungs[0] != MB_FASTEST;
}

/* Whether it runs on tensor cores, and takes strided operands. */
static inline bool mb_multiplies(mb_op_id op) {
    const mb_family family = mb_ops[op].family;
    return family >= MB_PRODUCT && family <= MB_ATTENTION_GRADIENT;
}

static inline bool mb_is_private(mb_op_id op) {
    return mb_ops[op].name[0] == '_';
}

static inline bool mb_is_one_row(mb_role role) {
    return role == MB_WEIGHT || role == MB_BIAS;
}

mb_status mb_find_op(const char *name, mb_op_id *op);
/* Finds a rung of the op's GPU or host ladder. */
mb_status mb_find_variant(mb_op_id op, const char *name, mb_variant *variant);
bool mb_has_rung(const mb_ladder *ladder, mb_variant variant);
mb_phrase mb_describe_ladder(const mb_ladder *ladder);

mb_dtype mb_result_dtype(mb_op_id op, mb_dtype dtype);

#endif
