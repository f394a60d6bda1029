#include "core/ops/plan.h"

#include <inttypes.h>

#include "core/base/dtype.h"
#include "core/ops/cost.h"
#include "core/ops/shapes.h"
#include "core/ops/table.h"

enum { LINE_BYTES = 128 };

/* Packs start on a cache line of the output (of the first input, for a reduction), so that a warp
 * writes whole lines. */
static mb_split split_work(const mb_work *work) {
    const int64_t size = mb_dtypes[work->dtype].size, per_pack = MB_PACK_BYTES / size;
    const uintptr_t anchor = (uintptr_t)(mb_reduces(work->op) ? work->in[0] : work->out[0]);
    int64_t head = (int64_t)(-anchor % LINE_BYTES) / size;
    bool shifted = false;
    for (int k = 0; k < MB_PRIMITIVE_INPUTS; k++)
        shifted |= ((uintptr_t)work->in[k] - anchor) % MB_PACK_BYTES != 0;
    if (shifted && head < per_pack)
        head += LINE_BYTES / size;
    return mb_split_at(head, work->numel, per_pack, shifted);
}

static int64_t shape_vector(const mb_device_facts *gpu, mb_plan *plan) {
    const bool fills_gpu = plan->split.packs >= (int64_t)gpu->processors * 2048;
    /* Blocks of 1024 would leave a third of a 1536-thread SM empty. */
    plan->threads = !fills_gpu ? 256 : gpu->threads_per_processor % 1024 ? 512 : 1024;
    return divide_up(plan->split.packs, plan->threads);
}

static int64_t shape_bulk(const mb_device_facts *gpu, mb_plan *plan) {
    const uint32_t inputs = (uint32_t)mb_ops[plan->work.op].input_count;
    const int64_t packs_per_processor = plan->split.packs / gpu->processors;
    const bool one_wave = packs_per_processor < 2048, many_waves = packs_per_processor >= 8192;
    /* Small tiles keep DRAM's accesses in order. Over a few waves, starting fewer warps matters
     * more, so there a thread takes two packs. */
    plan->threads = one_wave ? 512 : 256;
    plan->tile_packs = many_waves ? 256 : 512;
    plan->shared_bytes = inputs * (plan->tile_packs + plan->split.shifted) * MB_PACK_BYTES;
    /* With two inputs, a full SM has more bytes in flight than DRAM needs, and the surplus only
     * scatters its accesses. */
    if (inputs == 2 && many_waves)
        plan->shared_bytes = mb_shared_for_at_most(gpu, 6, plan->shared_bytes);
    return divide_up(plan->split.packs, plan->tile_packs);
}

static int64_t shape_reduction(const mb_device_facts *gpu, mb_plan *plan) {
    const int64_t tile = MB_REDUCE_THREADS * MB_REDUCE_LOADS / mb_ops[plan->work.op].input_count;
    /* Shifted loads take registers enough to keep a fourth block off the SM. */
    const int64_t resident =
        smaller(gpu->threads_per_processor / MB_REDUCE_THREADS, plan->split.shifted ? 3 : 4);
    plan->threads = MB_REDUCE_THREADS;
    if (plan->variant == MB_ATOMIC) {
        plan->dependent_launch = false; /* it follows a memset, not a kernel */
        plan->workspace_bytes = 0;
    }
    return smaller(divide_up(plan->split.packs, tile),
                   smaller(resident * gpu->processors, MB_REDUCE_MAX_BLOCKS));
}

/* CUB keeps a sum for each block of up to five waves, and refuses storage that is too small. */
static size_t cub_storage_bytes(const mb_device_facts *gpu) {
    enum { WAVES = 5, MOST_BLOCKS_PER_PROCESSOR = 32, ALIGNMENT = 512 };
    return (size_t)gpu->processors * WAVES * MOST_BLOCKS_PER_PROCESSOR * sizeof(double) + ALIGNMENT;
}

static mb_status shape_primitive(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const bool reduces = mb_reduces(plan->work.op), hopper = mb_is_hopper(gpu);
    if (plan->variant == MB_FASTEST)
        plan->variant = reduces ? MB_SINGLE_PASS : hopper ? MB_BULK : MB_VECTOR;
    if (plan->variant == MB_BULK && !hopper)
        return MB_FAIL(MB_BAD_VALUE,
                       "variant 'bulk' needs code for sm_90 or later, and %s runs code for sm_%d",
                       gpu->name, gpu->code_architecture);
    plan->split = split_work(&plan->work);
    switch (plan->variant) {
    case MB_CUB:
        plan->workspace_bytes += reduces ? cub_storage_bytes(gpu) : 0;
        break;
    case MB_SCALAR:
        plan->threads = 256;
        *blocks = divide_up(plan->work.numel, plan->threads);
        break;
    case MB_VECTOR:
        *blocks = shape_vector(gpu, plan);
        break;
    case MB_BULK:
        *blocks = shape_bulk(gpu, plan);
        break;
    default:
        *blocks = shape_reduction(gpu, plan);
    }
    return MB_OK;
}

static mb_status plan_gpu(const mb_device_facts *gpu, mb_plan *plan) {
    static mb_shaper *const shapers[] = {
        [MB_ELEMENTWISE] = shape_primitive,  [MB_REDUCTION] = shape_primitive,
        [MB_ROWWISE] = mb_shape_rows,        [MB_ROW_GRADIENT] = mb_shape_row_gradient,
        [MB_POINTWISE] = mb_shape_pointwise, [MB_CLASSIFYING] = mb_shape_rows,
        [MB_ROTARY] = mb_shape_rotary,       [MB_TRANSPOSING] = mb_shape_transpose,
        [MB_PRODUCT] = mb_shape_product,     [MB_PROJECTING] = mb_shape_product,
        [MB_ATTENDING] = mb_shape_attention, [MB_UPDATING] = mb_shape_adam,
        [MB_CACHING] = mb_shape_rotary,      [MB_ATTENTION_GRADIENT] = mb_shape_attention_gradient};
    int64_t blocks = 0;
    plan->dependent_launch = mb_is_hopper(gpu);
    plan->workspace_bytes = mb_ops[plan->work.op].workspace_bytes;
    plan->shared_limit = gpu->shared_bytes_per_block - MB_STATIC_SHARED_BYTES;
    MB_TRY(shapers[mb_ops[plan->work.op].family](gpu, plan, &blocks));
    if (blocks > INT32_MAX)
        return MB_FAIL(MB_BAD_VALUE, "%" PRId64 " elements are more than one launch can cover",
                       plan->work.numel);
    plan->blocks = blocks ? (uint32_t)blocks : 1;
    return MB_OK;
}

int64_t mb_host_chunk_length(int64_t numel) {
    const int64_t units = divide_up(numel, (int64_t)MB_HOST_MAX_CHUNKS * MB_HOST_CHUNK_UNIT);
    return (units ? units : 1) * MB_HOST_CHUNK_UNIT;
}

/* Chunks depend on the length alone, so a sum has the same bits with any number of threads. */
static void plan_host(const mb_device_facts *host, mb_plan *plan) {
    const mb_work *work = &plan->work;
    if (plan->variant == MB_FASTEST)
        plan->variant = MB_VECTOR;
    plan->blocks = (uint32_t)divide_up(work->numel, mb_host_chunk_length(work->numel));
    /* An ordinary store first reads its line, which is wasted unless the line will stay cached or
     * is an input anyway. */
    plan->bypass_cache = work->out[0] != work->in[0] && work->out[0] != work->in[1] &&
                         mb_cost_of(work).bytes > host->cache_bytes / 2;
}

mb_status mb_make_plan(const mb_device_facts *device, const mb_work *work, mb_variant variant,
                       mb_plan *plan) {
    const bool on_host = device->index == MB_HOST;
    const mb_ladder *ladder = on_host ? mb_ops[work->op].on_host : mb_ops[work->op].on_gpu;
    if (variant != MB_FASTEST && (variant != MB_CUB || on_host) && !mb_has_rung(ladder, variant))
        return MB_FAIL(MB_BAD_VALUE, "variant '%s' does not run on %s: choose from %s",
                       mb_variant_names[variant], on_host ? "the host" : "a GPU",
                       mb_describe_ladder(ladder).text);
    *plan = (mb_plan){.work = *work, .wanted = variant, .variant = variant};
    if (!on_host)
        return plan_gpu(device, plan);
    plan_host(device, plan);
    return MB_OK;
}
