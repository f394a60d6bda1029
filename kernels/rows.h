/* What the ops on rows compute: the norms and their kin, the gated activations, the loss, rope. */
#ifndef MB_ROWS_H
#define MB_ROWS_H

#include "heads.h"

/* Where an array's rows start, in elements. They are numbered by up to three axes. */
typedef struct {
    uint32_t lengths[2]; /* of the two inner axes; zeros if there is one in all */
    int64_t strides[3];  /* the innermost first */
} mb_rows;

MB_SHARED int64_t mb_row_start(const mb_rows *rows, int64_t row) {
    if (!rows->lengths[0])
        return row * rows->strides[0];
    const uint32_t middle = (uint32_t)row / rows->lengths[0], outer = middle / rows->lengths[1];
    return ((uint32_t)row - middle * rows->lengths[0]) * rows->strides[0] +
           (middle - outer * rows->lengths[1]) * rows->strides[1] + outer * rows->strides[2];
}

typedef enum { MB_MEAN, MB_SUM, MB_EACH } mb_reduction;

typedef struct {
    int64_t ignore_index;
    mb_reduction reduction;
    double smoothing;
} mb_loss;

/* The places of the inputs of a loss, and of its backward pass. */
enum { MB_LOGITS, MB_TARGET, MB_LOSS_GRAD };

/* Whole inputs come first, so these are their places too. */
enum { MB_WHOLE_INPUTS = 3 };

typedef struct {
    mb_rows rows[MB_WHOLE_INPUTS], targets;
    bool strided;      /* some input's rows are not back to back */
    bool wide_weights; /* they are float32, beside 16-bit rows */
    bool wide_targets; /* int64, and not int32 */
    bool column_sums;  /* a backward pass gives the gradients of its weights too */
    mb_loss loss;
} mb_rowwise;

typedef struct {
    mb_heads in[2], out[2]; /* of the queries, and of the keys */
    mb_heads cos, sin;      /* which have one head */
    uint32_t heads[2], batch, seq;
    /* With a key range, k's result and the values go to the end of that range, in two caches. */
    const int32_t *key_range;
    mb_heads values, value_cache;
    int cache_length;
    bool wide_tables; /* they are float32, beside 16-bit heads */
    bool in_packs;    /* every half of every row starts on one */
} mb_rotary;

enum {
    MB_GRADIENT_THREADS = 512,
    MB_HELD_PACKS = 4,        /* of each input, by a thread that also keeps sums of their columns */
    MB_HELD_RAGGED_PACKS = 2, /* single elements take more registers */
    MB_ROW_TERMS_BYTES = 32,  /* what is kept of a row that is too wide to hold */
};

#endif
