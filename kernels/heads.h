/* The part of kernels.h that describes attention, and the order of its tiles. Strides count
 * elements. */
#ifndef MB_HEADS_H
#define MB_HEADS_H

#include "products.h"

enum {
    MB_LARGEST_HEAD = 256,
    MB_MMA_KEYS = 64, /* in a step or a block of each variant */
    MB_WGMMA_KEYS = 128,
    MB_ATTENTION_STAGES = 2,
    MB_PACKED_ROWS = 16, /* of queries, in a block that splits the keys */
    MB_SPLIT_KEY_STAGES = 3,
    MB_MMA_BACK_QUERIES = 32, /* in a step of the backward pass */
};

/* The places of the operands. A backward pass has the first four too. */
enum { MB_Q, MB_K, MB_V, MB_KEY_RANGE, MB_RESULT, MB_RESULT_GRAD, MB_STATISTICS, MB_REPLAY };

/* An array of shape (batch, heads, rows, dim), whose last axis is contiguous. */
typedef struct {
    void *data;
    int64_t batch_stride, head_stride, row_stride;
    bool in_packs; /* every row starts on one */
} mb_heads;

typedef struct {
    mb_heads q, k, v, out;
    const int32_t *key_range; /* (batch, 2), or NULL */
    /* For a backward pass, or NULL: the base-2 logarithm of each query's total weight, and which
     * replay of a graph drew the dropout. */
    float *statistics;
    uint32_t *replay;
    int batch, heads, key_heads, queries, keys, dim;
    bool causal;
    bool aligns_last; /* the causal edge ends at the last key in range */
    bool aligned;     /* every operand is in packs, and no rows overlap, so TMA can move them */
    bool fresh_seed;  /* the caller gave none, so each replay of a graph draws another mask */
    double scale, dropout;
    uint64_t seed;
} mb_attention;

typedef struct {
    mb_attention forward;
    mb_heads grad, of_q, of_k, of_v;
    float *scratch;
} mb_attention_gradient;

/* A head is filled up with zeros, to a size that there are kernels for. */
MB_SHARED int mb_padded_head(int dim) {
    return dim <= 64 ? 64 : dim <= 128 ? 128 : MB_LARGEST_HEAD;
}

/* The backward pass's scratch has these for each query, padded to whole blocks: the sums of its
 * gradient, in whole panels, and two terms. */
MB_SHARED int mb_scratch_floats(int dim) {
    return (dim + MB_PANEL_WIDTH - 1) / MB_PANEL_WIDTH * MB_PANEL_WIDTH + 2;
}

/* Query i sees the keys from `first` to before mb_keys_end(i). */
typedef struct {
    int first, end;
    int lead; /* how far past i the causal edge lies */
} mb_keys;

/* The range is clamped, so whatever it holds, nothing is read out of bounds. */
MB_SHARED mb_keys mb_keys_within(const mb_attention *p, int first, int end) {
    first = first < 0 ? 0 : first > p->keys ? p->keys : first;
    end = end < first ? first : end > p->keys ? p->keys : end;
    const mb_keys keys = {first, end, !p->causal ? end : p->aligns_last ? end - p->queries + 1 : 1};
    return keys;
}

MB_SHARED int mb_keys_end(mb_keys keys, int query) {
    return query + keys.lead < keys.end ? query + keys.lead : keys.end;
}

/* Under a causal mask a later tile of queries has more keys. So a head's `count` tiles go last,
 * first, second last, second..., and every pair is the same work. If the count is odd, odd heads go
 * backwards, so that an unpaired middle tile meets the next head's. Gives the position of a
 * head's index-th tile. */
MB_SHARED int mb_zigzag(uint32_t head, uint32_t index, uint32_t count) {
    const uint32_t step = head & count & 1 ? count - 1 - index : index;
    return (int)(step % 2 ? step / 2 : count - 1 - step / 2);
}

/* A block of attention takes one or two neighbours, then lets every other block have a turn. */
MB_SHARED uint32_t mb_next_query_tile(uint32_t tile, uint32_t per_turn, uint32_t blocks) {
    return tile + 1 + ((tile + 1) & (per_turn - 1) ? 0 : (blocks - 1) * per_turn);
}

/* A block of the backward pass has a block of one head's keys: its row is the head, and its column
 * the block. A band of heads goes at a time, which keeps their queries in L2, and within it the
 * early keys first, to which a causal mask gives the most work. A short band comes first of all,
 * since at the end it would leave SMs idle. */
MB_SHARED mb_tile mb_key_tile_at(uint32_t index, uint32_t heads, uint32_t blocks, uint32_t band) {
    mb_tile tile = mb_tile_at(heads * blocks - 1 - index, heads, blocks, band);
    if ((uint32_t)tile.row / band % 2 == 0)
        tile.column = (int)blocks - 1 - tile.column;
    return tile;
}

#endif
