/* Launch shapes for matmul and qkv.
 *
 * A variant that the GPU or the dtype cannot run is refused. One that only the operands rule out
 * gives way to another. */
#include "core/base/dtype.h"
#include "core/ops/pieces.h"
#include "core/ops/shapes.h"
#include "core/ops/table.h"
#include "core/ops/tiling.h"

enum { WARPGROUP = 128, SHORT_ROWS = 32, WORTHWHILE_STEPS = 6, LONG_PART_STEPS = 32 };

static int64_t steps_of(const mb_work *work) {
    return divide_up(work->product.k * mb_dtypes[work->dtype].size, MB_ROW_BYTES);
}

static int64_t split_tiles(const mb_product *p) {
    return divide_up(p->m, MB_SPLIT_SIDE) * divide_up(p->n, MB_SPLIT_SIDE) * mb_batch_count(p);
}

/* As many as find an SM each, with `least_steps` along K for each. Past four, the mail and the
 * placing of large clusters cost more, so the parts must be longer. A short a is all waiting on
 * DRAM, which goes better with two blocks on an SM. */
static int parts_of(const mb_device_facts *gpu, const mb_product *p, int64_t least_steps) {
    const int64_t steps = divide_up(p->k, MB_PANEL_WIDTH);
    for (int parts = (int)smaller(MB_MAX_PARTS, mb_largest_cluster(gpu)); parts > 1; parts /= 2) {
        const int sharing = parts == 2 && p->m <= SHORT_ROWS ? 2 : 1;
        if (parts / sharing * split_tiles(p) <= gpu->processors &&
            steps >= parts * least_steps * (parts > 4 ? 4 : 1))
            return parts;
    }
    return 1;
}

/* A cluster adds its parts in one launch. Long parts on few SMs are better cut further, in two. */
static bool gains_from_cluster(const mb_device_facts *gpu, const mb_work *work) {
    const mb_product *p = &work->product;
    const int parts = parts_of(gpu, p, WORTHWHILE_STEPS);
    const int64_t steps = divide_up(steps_of(work), parts);
    return p->a.along_k && (p->m <= SHORT_ROWS || parts > 1) && steps <= MB_RUN_STEPS &&
           (steps <= LONG_PART_STEPS || 2 * split_tiles(p) * parts > gpu->processors);
}

static bool can_stream(const mb_work *work) {
    const mb_product *p = &work->product;
    const bool in_packs = p->a.in_packs && p->b.in_packs && p->k % 8 == 0;
    return p->m <= MB_STREAMED_ROWS && mb_batch_count(p) == 1 && p->a.along_k && p->k > 0 &&
           (in_packs || !p->b.along_k) &&
           steps_of(work) <= (int64_t)MB_RUN_STEPS * MB_STREAMED_THREADS / 32;
}

/* Every block reads all of a, and takes all of K. So on Hopper a must be short, and b wide. */
static bool gains_from_streaming(const mb_device_facts *gpu, const mb_work *work) {
    const mb_product *p = &work->product;
    if (!p->b.along_k) /* others would copy it first, which is as slow as 20 blocks are */
        return can_stream(work) && !p->b.aligned && p->n >= 20 * MB_STREAMED_COLUMNS;
    const bool suits =
        p->m <= MB_STREAMED_ROWS / 2 && p->n / MB_STREAMED_ROWS >= gpu->processors * 3 / 4;
    return can_stream(work) && (suits || !gpu->has_wgmma);
}

static mb_status choose_for_floats(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_product *p = &plan->work.product;
    const bool is_large = smaller(smaller(p->m, p->n), p->k) >= 2 * (int64_t)MB_BLOCK_SIDE;
    const bool specializes = plan->variant >= MB_SPECIALIZED && plan->variant <= MB_MULTICAST;
    if (plan->variant == MB_FASTEST && !(p->tf32 && gpu->has_wgmma))
        plan->variant = is_large && mb_has_mma(gpu) ? MB_PIPELINED : MB_SWIZZLED;
    if (plan->variant >= MB_WMMA && plan->variant != MB_PIPELINED && !(specializes && p->tf32))
        return MB_FAIL(MB_BAD_TYPE,
                       "variant '%s' needs float16 or bfloat16%s; float32 runs on naive, tiled, "
                       "swizzled and pipelined",
                       mb_variant_names[plan->variant], specializes ? ", or tf32=True" : "");
    MB_TRY(mb_require_code(gpu, plan->variant, mb_variant_names[plan->variant]));
    if (!p->k && (plan->variant == MB_FASTEST || plan->variant >= MB_WMMA))
        plan->variant = MB_SWIZZLED;
    return MB_OK;
}

/* MB_FASTEST is left only for the model to choose between persistent and multicast. */
static mb_status choose_for_halves(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_work *work = &plan->work;
    const int64_t steps = steps_of(work);
    mb_variant variant = work->op == MB_NORMED_MATMUL ? MB_STREAMED : plan->variant;
    MB_TRY(mb_require_code(gpu, variant, mb_variant_names[variant]));
    if (work->op == MB_NORMED_MATMUL && !(can_stream(work) && work->product.b.along_k))
        return MB_FAIL(MB_BAD_VALUE, "it takes up to 16 rows and a Linear weight, both aligned");
    if (variant == MB_STREAMED && !can_stream(work))
        variant = MB_FASTEST;
    if (variant == MB_FASTEST) {
        const bool aligned = work->product.a.aligned && work->product.b.aligned;
        variant = !mb_has_mma(gpu)                  ? MB_SWIZZLED
                  : gains_from_streaming(gpu, work) ? MB_STREAMED
                  : !aligned && steps <= 1          ? MB_MMA /* sooner than a copy could be made */
                  : !gpu->has_wgmma                 ? MB_PIPELINED
                                                    : MB_FASTEST;
    }
    if (!steps && (variant == MB_FASTEST || variant >= MB_PIPELINED))
        variant = MB_MMA;
    /* These never set their sums aside. */
    if (steps > MB_RUN_STEPS && (variant == MB_WMMA || variant == MB_TMA || variant == MB_WGMMA))
        variant = MB_PIPELINED;
    if (variant == MB_SPLIT_K && steps > (int64_t)MB_RUN_STEPS * parts_of(gpu, &work->product, 1))
        variant = MB_PERSISTENT;
    plan->variant = variant;
    return MB_OK;
}

static mb_needs needs_of(const mb_plan *plan) {
    const mb_variant variant = plan->variant;
    const bool specializes =
        variant == MB_FASTEST || (variant >= MB_SPECIALIZED && variant <= MB_MULTICAST);
    if (plan->work.dtype == MB_FLOAT32 && specializes)
        return (mb_needs){MB_ALONG_K, MB_ALONG_K, true};
    if (plan->work.dtype == MB_FLOAT32 && variant == MB_PIPELINED)
        return (mb_needs){MB_ACROSS_K, MB_ACROSS_K, true};
    const bool reads_turned_a = specializes && !plan->work.product.b.along_k;
    return (mb_needs){reads_turned_a ? MB_EITHER_WAY : MB_ALONG_K, MB_EITHER_WAY,
                      specializes || (variant >= MB_PIPELINED && variant != MB_STREAMED)};
}

static void shape_split(const mb_device_facts *gpu, mb_plan *plan) {
    const int parts =
        parts_of(gpu, &plan->work.product, plan->variant == MB_SPLIT_K ? 1 : WORTHWHILE_STEPS);
    const int letter_bytes = 2 * MB_SLAB_BYTES; /* a slab in float32 */
    plan->tiling =
        (mb_tiling){MB_SPLIT_SIDE, MB_SPLIT_SIDE, 1, 1, MB_SPLIT_STAGES, parts, .band = 16};
    plan->variant = MB_SPLIT_K;
    plan->cluster = (uint32_t)parts;
    plan->threads = WARPGROUP + 32;
    plan->shared_bytes = (uint32_t)(MB_SPLIT_STAGES * mb_stage_bytes(MB_SPLIT_SIDE, MB_SPLIT_SIDE) +
                                    MB_MAX_PARTS * letter_bytes);
}

/* With three stages an SM holds two blocks, so that few of them spread evenly. */
static void shape_streamed(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_product *p = &plan->work.product;
    const int lines = MB_STREAMED_ROWS + p->m + (plan->work.weight ? 1 : 0);
    const int stage_bytes = MB_STREAMED_THREADS / 32 * lines * MB_STREAMED_LINE_BYTES;
    const int turns = (int)divide_up(2L * p->k, MB_STREAMED_THREADS / 32 * MB_STREAMED_LINE_BYTES);
    const bool are_few = p->n * (1L + p->gated) <= 2L * gpu->processors * MB_STREAMED_ROWS;
    const int wanted = p->m > MB_STREAMED_ROWS / 2 ? 1 : turns > 4 || are_few ? 3 : 2;
    const int stages = (int)smaller(smaller(wanted, turns), plan->shared_limit / stage_bytes);
    plan->tiling =
        (mb_tiling){MB_STREAMED_ROWS, MB_STREAMED_ROWS / (1 + p->gated), 1, 1, stages, .band = 1};
    plan->threads = MB_STREAMED_THREADS;
    plan->shared_bytes = (uint32_t)(stages * stage_bytes);
}

static void shape_streamed_across(mb_plan *plan) {
    const int stages = MB_STREAMED_ACROSS_STAGES;
    const int lines = MB_STREAMED_THREADS / 32 * MB_STREAMED_ROWS;
    plan->tiling = (mb_tiling){MB_STREAMED_ROWS, MB_STREAMED_COLUMNS, 1, 1, stages, .band = 1};
    plan->threads = MB_STREAMED_THREADS;
    plan->shared_bytes = (uint32_t)(stages * lines * MB_STREAMED_LINE_BYTES);
}

static void shape_specialized(const mb_device_facts *gpu, mb_plan *plan) {
    const bool is_long = steps_of(&plan->work) > MB_RUN_STEPS;
    if (is_long && plan->variant == MB_SPECIALIZED)
        plan->variant = MB_PERSISTENT; /* or there would be no bound to the sums set aside */
    const mb_tiling t = plan->tiling = mb_choose_tiling(
        gpu, &plan->pieces.first, (int)mb_dtypes[plan->work.dtype].size, plan->variant);
    const int cluster = t.cluster_rows * t.cluster_columns;
    if (plan->variant == MB_FASTEST)
        plan->variant = cluster > 1 ? MB_MULTICAST : MB_PERSISTENT;
    if (plan->variant == MB_SPECIALIZED)
        plan->tiling.seats = 0;
    plan->cluster = (uint32_t)cluster;
    plan->threads = (uint32_t)(t.rows / 64 + 1) * WARPGROUP;
    plan->shared_bytes =
        (uint32_t)(t.stages * mb_stage_bytes(t.rows, t.columns) + mb_slab_bytes(t.rows));
    if (is_long || t.parts > 1) { /* each block has a tile of floats, ahead of any copies */
        plan->workspace_bytes =
            MB_MAILBOX_BYTES + (size_t)(t.seats * cluster * t.rows * t.columns) * sizeof(float);
        mb_plan_pieces(plan, needs_of(plan));
    }
}

static void shape_plain(mb_plan *plan) {
    static const struct {
        uint32_t threads, stages;
    } rungs[MB_VARIANT_COUNT] = {
        [MB_NAIVE] = {256, 0},
        [MB_TILED] = {256, 0},
        [MB_SWIZZLED] = {256, 0},
        [MB_WMMA] = {128, 0},
        [MB_MMA] = {128, 1},
        [MB_PIPELINED] = {128, MB_PLAIN_STAGES},
        [MB_TMA] = {128, MB_PLAIN_STAGES},
        [MB_WGMMA] = {256, MB_PLAIN_STAGES},
    };
    const bool naive = plan->variant == MB_NAIVE;
    const int stage_bytes = plan->work.dtype == MB_FLOAT32
                                ? 2 * MB_BLOCK_SIDE * MB_FLOAT_DEPTH * (int)sizeof(float)
                                : mb_stage_bytes(MB_BLOCK_SIDE, MB_BLOCK_SIDE);
    plan->tiling = (mb_tiling){.rows = naive ? 8 : MB_BLOCK_SIDE,
                               .columns = naive ? 32 : MB_BLOCK_SIDE,
                               .cluster_rows = 1,
                               .cluster_columns = 1,
                               .band = 16};
    plan->threads = rungs[plan->variant].threads;
    plan->shared_bytes = rungs[plan->variant].stages * (uint32_t)stage_bytes;
}

/* A batch, or a very long K, cannot be copied in pieces. Left to choose, we would sooner be slow
 * than take gigabytes that the caller's allocator does not know of. */
static void spare_large_copies(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_product *p = &plan->work.product;
    const bool wide = plan->work.dtype == MB_FLOAT32;
    if (plan->workspace_bytes <= 3 * (size_t)MB_PIECE_BYTES || !p->a.along_k || (wide && p->tf32))
        return;
    plan->variant = !wide && mb_has_mma(gpu) ? MB_MMA : MB_SWIZZLED;
    plan->workspace_bytes = 0;
    mb_plan_pieces(plan, needs_of(plan));
}

/* These ops have only the largest tile, and TMA moves every array. */
static mb_status shape_mapping(const mb_device_facts *gpu, mb_plan *plan) {
    const mb_work *work = &plan->work;
    mb_product *p = &plan->work.product;
    const uintptr_t starts = (uintptr_t)work->in[2] | (uintptr_t)work->in[3] |
                             (uintptr_t)work->out[0] | (uintptr_t)work->out[1];
    const bool has_kernel = mb_lies(p->b, mb_ops[work->op].b_direction);
    const bool lies_well =
        has_kernel && p->a.along_k && p->a.aligned && p->b.aligned && mb_batch_count(p) == 1;
    MB_TRY(mb_require_code(gpu, MB_PERSISTENT, mb_variant_names[MB_PERSISTENT]));
    if (work->dtype == MB_FLOAT32 || !p->k || !lies_well || 2L * p->n % MB_PACK_BYTES ||
        starts % MB_PACK_BYTES)
        return MB_FAIL(MB_BAD_VALUE, "it takes 16-bit rows and a Linear weight, all aligned");
    p->wanted = (mb_tiling){.rows = MB_BLOCK_SIDE, .columns = 2 * MB_BLOCK_SIDE};
    mb_plan_pieces(plan, needs_of(plan));
    shape_specialized(gpu, plan);
    return MB_OK;
}

static mb_status shape_any(const mb_device_facts *gpu, mb_plan *plan) {
    const bool wide = plan->work.dtype == MB_FLOAT32;
    const bool is_default = plan->variant == MB_FASTEST;
    MB_TRY((wide ? choose_for_floats : choose_for_halves)(gpu, plan));
    mb_plan_pieces(plan, needs_of(plan));
    if (is_default)
        spare_large_copies(gpu, plan);
    const bool is_open = plan->variant == MB_FASTEST;
    if (plan->variant == MB_SPLIT_K || (is_open && !wide && gains_from_cluster(gpu, &plan->work)))
        shape_split(gpu, plan);
    else if (plan->variant == MB_STREAMED && plan->work.product.b.along_k)
        shape_streamed(gpu, plan);
    else if (plan->variant == MB_STREAMED)
        shape_streamed_across(plan);
    else if (is_open || plan->variant >= MB_SPECIALIZED)
        shape_specialized(gpu, plan);
    else
        shape_plain(plan);
    return MB_OK;
}

mb_status mb_shape_product(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    MB_TRY((mb_ops[plan->work.op].maps_product ? shape_mapping : shape_any)(gpu, plan));
    *blocks = mb_product_blocks(&plan->pieces.first, &plan->tiling);
    return MB_OK;
}
