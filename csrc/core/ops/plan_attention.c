/* Launch shapes for attention and its backward pass. A variant that the GPU cannot run is refused.
 * One that only the operands rule out gives way to another; `mma` takes any. */
#include "core/ops/shapes.h"
#include "core/ops/table.h"

enum { WARPGROUP = 128, WIDEST_FOR_WGMMA = 128 };

static mb_status require_code(const mb_device_facts *gpu, mb_variant variant) {
    if (!mb_has_mma(gpu))
        return MB_FAIL(MB_BAD_VALUE,
                       "this needs code for sm_80 or later, and %s runs code for sm_%d", gpu->name,
                       gpu->code_architecture);
    return mb_require_code(gpu, variant, mb_variant_names[variant]);
}

static mb_variant for_many_queries(const mb_device_facts *gpu, const mb_plan *plan) {
    const mb_attention *p = &plan->work.attention;
    const bool fits = p->aligned && p->keys && p->queries && p->heads && p->dim <= WIDEST_FOR_WGMMA;
    return gpu->has_wgmma && fits && plan->variant != MB_MMA ? MB_WGMMA : MB_MMA;
}

/* Of the counts that fill whole waves, the quickest. A round is a step of each of a block's warps,
 * and the other costs are in rounds too. */
static int parts_of_keys(int64_t tiles, int64_t rounds, int64_t seats) {
    enum { BLOCK_COST = 2, MERGE_COST = 3, MOST_WAVES = 4 };
    int64_t best = 1, least = INT64_MAX;
    for (int64_t waves = 0; waves <= MOST_WAVES; waves++) {
        const int64_t parts = larger(smaller(waves * seats / tiles, rounds), 1);
        const int64_t cost =
            divide_up(tiles * parts, seats) * (divide_up(rounds, parts) + BLOCK_COST) +
            (parts > 1 ? MERGE_COST : 0);
        if (cost < least) {
            least = cost;
            best = parts;
        }
    }
    return (int)best;
}

/* Of the queries that share a key head. */
static int64_t packed_rows(const mb_attention *p) {
    return (int64_t)p->queries * (p->heads / larger(p->key_heads, 1));
}

static int64_t packed_tiles(const mb_attention *p) {
    return larger(divide_up(packed_rows(p), MB_PACKED_ROWS) * p->batch * p->key_heads, 1);
}

/* Tensor cores round towards zero, so over very many keys the shorter sums are also the truer. */
static bool gains_from_splitting(const mb_device_facts *gpu, const mb_attention *p) {
    return p->queries <= MB_PACKED_ROWS ||
           (p->keys > MB_RUN_STEPS * MB_PANEL_WIDTH && 2 * packed_tiles(p) <= gpu->processors);
}

static int64_t shape_split_keys(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_attention *p = &plan->work.attention;
    const int64_t dim = mb_padded_head(p->dim), warps = dim > 128 ? 2 : 4,
                  keys = dim > 64 ? 16 : 32;
    const int64_t rows = packed_rows(p), tiles = packed_tiles(p);
    plan->variant = MB_SPLIT_KEYS;
    plan->threads = (uint32_t)(32 * warps);
    plan->shared_bytes = (uint32_t)(warps * MB_SPLIT_KEY_STAGES * 2 * keys * dim * 2);
    if (tiles > INT32_MAX)
        return tiles;
    const int64_t rounds = divide_up(p->keys, warps * keys), room = gpu->shared_bytes_per_processor;
    /* Long parts stream best with an SM each: more in flight only scatters DRAM's accesses. */
    if (2 * tiles <= gpu->processors && tiles * rounds >= 3L * gpu->processors)
        plan->shared_bytes = (uint32_t)larger(plan->shared_bytes, room / 2);
    const int64_t sharing = larger(room / (plan->shared_bytes + MB_RESERVED_SHARED_BYTES), 1);
    const int parts = plan->tiling.parts = parts_of_keys(tiles, rounds, gpu->processors * sharing);
    if (parts > 1) /* a part of a row is its sums, and a quad for its largest score and its total */
        plan->workspace_bytes =
            MB_MAILBOX_BYTES +
            (size_t)(rows * p->batch * p->key_heads * parts * (dim + 4)) * sizeof(float);
    return tiles * parts;
}

mb_status mb_shape_attention(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_attention *p = &plan->work.attention;
    const uint32_t row_bytes = (uint32_t)mb_padded_head(p->dim) * 2;
    const bool can_split = plan->work.op == MB_ATTENTION && p->dropout == 0 && p->q.in_packs &&
                           p->k.in_packs && p->v.in_packs;
    MB_TRY(require_code(gpu, plan->variant));
    if (can_split && (plan->variant == MB_FASTEST ? gains_from_splitting(gpu, p)
                                                  : plan->variant == MB_SPLIT_KEYS)) {
        *blocks = shape_split_keys(gpu, plan);
        return MB_OK;
    }
    plan->variant = for_many_queries(gpu, plan);
    plan->counts_replays = p->fresh_seed;
    plan->workspace_bytes = p->fresh_seed ? MB_MAILBOX_BYTES : 0;
    const int side = plan->tiling.rows = MB_BLOCK_SIDE / (p->dim > 128 ? 2 : 1);
    const int64_t tiles = divide_up(p->queries, side) * p->batch * p->heads;
    if (plan->variant == MB_MMA || tiles > INT32_MAX) {
        plan->threads = WARPGROUP;
        plan->shared_bytes = (uint32_t)(side + 2 * MB_MMA_KEYS) * row_bytes;
        *blocks = tiles;
        return MB_OK;
    }
    plan->threads = 3 * WARPGROUP;
    plan->shared_bytes = (3 * MB_ATTENTION_STAGES + 1) * MB_BLOCK_SIDE * row_bytes;
    plan->tiling.tiles_per_turn = p->causal && tiles > gpu->processors ? 2 : 1;
    *blocks = smaller(divide_up(tiles, plan->tiling.tiles_per_turn), gpu->processors);
    return MB_OK;
}

mb_status mb_shape_attention_gradient(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_attention *p = &plan->work.attention;
    const int64_t dim = mb_padded_head(p->dim), heads = (int64_t)p->batch * p->key_heads;
    /* Of one key head's queries, their results' gradients and their own sums. */
    const int64_t head_bytes = larger(plan->work.numel / larger(heads, 1) * 8, 1);
    MB_TRY(require_code(gpu, plan->variant));
    plan->variant = for_many_queries(gpu, plan);
    const bool by_mma = plan->variant == MB_MMA;
    plan->tiling = (mb_tiling){
        .rows = by_mma ? MB_MMA_KEYS : MB_WGMMA_KEYS,
        .parts = dim > 128 ? 2 : 1, /* of a head, since its sums would not fit the registers */
        .band = (int)larger(smaller(gpu->cache_bytes / head_bytes, heads), 1)};
    plan->threads = by_mma ? WARPGROUP : 3 * WARPGROUP;
    plan->shared_bytes = by_mma ? (uint32_t)(4 * dim * (MB_MMA_KEYS + MB_MMA_BACK_QUERIES))
                                : (uint32_t)plan->shared_limit;
    *blocks = heads * divide_up(p->keys, plan->tiling.rows) * plan->tiling.parts;
    return MB_OK;
}
