/* The part of kernels.h that describes matrix products, and the order of their tiles. Strides count
 * elements. */
#ifndef MB_PRODUCTS_H
#define MB_PRODUCTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define MB_SHARED static inline __host__ __device__
#else
#define MB_SHARED static inline
#endif

enum {
    MB_MAX_LENGTH = 1 << 30, /* of an axis: indices, and TMA's coordinates, have 32 bits */
    MB_PANEL_WIDTH = 64,     /* 16-bit elements in a row of shared memory, and in a step along K */
    MB_ROW_BYTES = 128,
    MB_SLAB_BYTES = 16 * MB_ROW_BYTES, /* what a warp stores at a time */
    MB_BLOCK_SIDE = 128,               /* of a tile, where the planner has no choice */
    MB_PLAIN_STAGES = 3,               /* likewise */
    MB_MAX_STAGES = 12,
    MB_SLABS_PER_WARP = 2,
    MB_SPLIT_SIDE = 64,
    MB_SPLIT_STAGES = 5,
    MB_MAX_PARTS = 8, /* the largest cluster that every Hopper allows */
    /* Tensor cores round each addition towards zero, so their sums are set aside after this many
     * steps, by when positive terms have lost 0.02%. */
    MB_RUN_STEPS = 512,
    MB_FLOAT_DEPTH = 16,   /* of a step, in the pipelined float32 kernel */
    MB_STREAMED_ROWS = 16, /* of a at most, and of the weights in a block */
    MB_STREAMED_THREADS = 256,
    MB_STREAMED_LINE_BYTES = 256, /* of a row, that a warp takes at a time */
    MB_STREAMED_COLUMNS = 120,    /* of a row-major b in a block: a line, less a pack */
    MB_STREAMED_ACROSS_STAGES = 2,
};

#define MB_MAX_TMA_STRIDE (INT64_C(1) << 38)

typedef enum { MB_NO_ACTIVATION, MB_GELU, MB_RELU, MB_SILU, MB_GELU_TANH } mb_activation;

/* How blocks share out a product, or attention. */
typedef struct {
    int rows, columns;                 /* of a block's tile */
    int cluster_rows, cluster_columns; /* in tiles */
    int stages;
    int parts;          /* of K, or of the keys */
    int band;           /* see mb_tile_at */
    int seats;          /* clusters that the GPU holds at once, if they stay; else 0 */
    int tiles_per_turn; /* see mb_next_query_tile */
} mb_tiling;

/* A factor lies in lines of adjacent elements. */
typedef struct {
    int64_t stride;           /* between them */
    int64_t batch_strides[2]; /* the inner axis first; 0 where it is broadcast */
    bool along_k;
    bool in_packs; /* every line starts on one */
    bool aligned;  /* and none overlap, so TMA can read them */
} mb_factor;

/* out = activation(a b + bias) for each of a batch, where a is m by k and b is k by n. */
typedef struct {
    int m, n, k;
    int batches[2]; /* the inner axis first */
    mb_factor a, b;
    mb_activation activation;
    bool accumulates; /* out += */
    bool tf32;
    bool constant_b; /* no earlier kernel writes it */
    bool gated;      /* b has 2 n columns, and out is swiglu of the halves */
    int b_ends[2];   /* b may be in up to three arrays: the columns where the first two end */
    /* A result lies as (n / (heads dim), m / seq, heads, seq, dim), with `out_stride` between rows
     * of dim. A plain matrix is one head. */
    int seq, heads, dim, out_stride;
    mb_tiling wanted; /* the tile, cluster and parts that the caller named, or zeros */
} mb_product;

MB_SHARED int64_t mb_batch_count(const mb_product *p) {
    return (int64_t)p->batches[0] * p->batches[1];
}

MB_SHARED int64_t mb_batch_offset(const mb_factor *factor, const int batches[2], uint32_t batch) {
    return batch % (uint32_t)batches[0] * factor->batch_strides[0] +
           batch / (uint32_t)batches[0] * factor->batch_strides[1];
}

/* A factor that the kernel cannot read as it lies is first copied to the workspace. Large ones go a
 * piece at a time, each with a launch of its own. */
typedef struct {
    mb_product first;      /* the first piece, as the kernel finds it */
    size_t a_copy, b_copy; /* places in the workspace; 0 for none */
} mb_pieces;

/* One such copy. Its extent is along M or N. */
typedef struct {
    const void *source;
    void *target;
    mb_factor from, to;
    int extent, k, batches[2], element_bytes;
} mb_repack;

typedef struct {
    int row, column, batch;
} mb_tile;

/* Tiles go down bands of `band` rows, a column at a time, so that those in work at one moment form
 * a square and share most of their inputs in L2. Odd bands run backwards, from the columns that are
 * still cached. */
MB_SHARED mb_tile mb_tile_at(uint32_t index, uint32_t rows, uint32_t columns, uint32_t band) {
    const uint32_t batch = index < rows * columns ? 0 : index / (rows * columns);
    index -= batch * rows * columns;
    const uint32_t which = index / (band * columns), within = index % (band * columns);
    const uint32_t left = rows - which * band, height = left < band ? left : band;
    const uint32_t column = within / height;
    const mb_tile tile = {(int)(which * band + within % height),
                          (int)(which % 2 ? columns - 1 - column : column), (int)batch};
    return tile;
}

/* The tiles of a last wave that would leave most SMs idle are cut along K. A job is a whole tile or
 * one such part. Tiles are counted in clusters. */
typedef struct {
    uint32_t whole, cut, parts, jobs;
} mb_jobs;

MB_SHARED mb_jobs mb_share_out(uint32_t tiles, const mb_tiling *tiling) {
    const uint32_t seats = (uint32_t)tiling->seats, most = (uint32_t)tiling->parts;
    const uint32_t last = seats ? tiles % seats : 0, room = last ? seats / last : 1;
    const uint32_t parts = most < room ? most : room, cut = parts > 1 ? last : 0;
    const mb_jobs jobs = {tiles - cut, cut, cut ? parts : 1, tiles - cut + cut * parts};
    return jobs;
}

/* Where a part starts, when `count` things are cut evenly. */
MB_SHARED int mb_part_start(int count, int parts, int part) {
    return count / parts * part + (part < count % parts ? part : count % parts);
}

#endif
