/* What the planners of the families share. */
#ifndef MB_SHAPES_H
#define MB_SHAPES_H

#include "core/base/device.h"
#include "core/base/integers.h"
#include "core/base/status.h"
#include "kernels.h"

/* Whether its code has bulk copies, clusters and dependent launch. */
static inline bool mb_is_hopper(const mb_device_facts *gpu) {
    return gpu->code_architecture >= 90;
}

/* Clusters of more than 8 are promised only where a whole data-centre GPU is at hand. */
static inline int mb_largest_cluster(const mb_device_facts *gpu) {
    if (!mb_is_hopper(gpu))
        return 1;
    if (gpu->cluster_limit)
        return gpu->cluster_limit;
    return gpu->capability < 110 && gpu->processors >= 100 ? MB_MAX_CLUSTER : 8;
}

/* Shared memory to ask for, so that an SM holds at most so many blocks. */
static inline uint32_t mb_shared_for_at_most(const mb_device_facts *gpu, int64_t blocks,
                                             int64_t needed) {
    const int64_t share = gpu->shared_bytes_per_processor / blocks - MB_STATIC_SHARED_BYTES -
                          MB_RESERVED_SHARED_BYTES;
    return (uint32_t)larger(needed, smaller(share, MB_PLAIN_SHARED_BYTES));
}

static inline bool mb_has_mma(const mb_device_facts *gpu) {
    return gpu->code_architecture >= 80;
}

/* Refuses a variant of a product or of attention that the GPU has no code for. */
static inline mb_status mb_require_code(const mb_device_facts *gpu, mb_variant variant,
                                        const char *name) {
    const bool hopper = variant >= MB_TMA && variant <= MB_SPLIT_K;
    if (hopper ? gpu->has_wgmma : variant < MB_WMMA || mb_has_mma(gpu))
        return MB_OK;
    return MB_FAIL(MB_BAD_VALUE, "variant '%s' needs code for %s, and %s runs code for sm_%d", name,
                   hopper ? "sm_90a (Hopper)" : "sm_80 or later", gpu->name,
                   gpu->code_architecture);
}

/* Whether some operand, or some row of this length, does not start on a pack. */
bool mb_is_ragged(const mb_work *work, int64_t length);

/* Chooses the variant, if that is left open, and the launch shape. */
typedef mb_status mb_shaper(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks);
mb_shaper mb_shape_rows, mb_shape_row_gradient, mb_shape_pointwise, mb_shape_rotary;
mb_shaper mb_shape_transpose, mb_shape_product, mb_shape_adam;
mb_shaper mb_shape_attention, mb_shape_attention_gradient;

#endif
