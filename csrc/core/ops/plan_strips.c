/* Launch shapes for the kernels whose threads hold their elements in registers. */
#include <inttypes.h>

#include "core/base/dtype.h"
#include "core/ops/shapes.h"
#include "core/ops/table.h"

enum { WARP = 32, SMALLEST_TEAM = 4, MAP_THREADS = 256, ROTARY_THREADS = 128 };

static int64_t per_pack_of(const mb_work *work) {
    return MB_PACK_BYTES / mb_dtypes[work->dtype].size;
}

/* For each element that is held, one of a third input and any second sum; and a team's weights. */
static int64_t gradient_shared_bytes(const mb_work *work, int64_t threads, int64_t team,
                                     int64_t held) {
    const int64_t second_sums = (mb_ops[work->op].output_count - 2) * threads;
    return held *
           (threads * mb_dtypes[work->dtype].size + (second_sums + team) * (int64_t)sizeof(float));
}

static int64_t gradient_team(int64_t threads_needed) {
    return threads_needed > WARP ? divide_up(threads_needed, WARP) * WARP
                                 : larger(power_of_two_above(threads_needed), SMALLEST_TEAM);
}

/* One block stays on each SM, since each leaves a row of sums for a second kernel to add. */
mb_status mb_shape_row_gradient(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_work *work = &plan->work;
    const int64_t rows = work->numel / work->width, per_pack = per_pack_of(work);
    const bool ragged = mb_is_ragged(work, work->width);
    const int64_t held = per_pack * (ragged ? MB_HELD_RAGGED_PACKS : MB_HELD_PACKS);
    int64_t most = MB_GRADIENT_THREADS;
    while (gradient_shared_bytes(work, most, most, held) > plan->shared_limit)
        most /= 2;
    const int64_t slices = divide_up(work->width, most * held);
    const int64_t slice_width = divide_up(divide_up(work->width, slices), per_pack) * per_pack;
    const int64_t team = gradient_team(divide_up(slice_width, held)), teams = most / team;
    const int64_t groups = larger(smaller(gpu->processors / slices, divide_up(rows, teams)), 1);
    const bool rereads = slices > 1 && !mb_ops[work->op].has_independent_columns;
    if (rereads && plan->variant == MB_ON_CHIP)
        return MB_FAIL(MB_BAD_VALUE,
                       "variant 'on_chip' cannot hold a row of %" PRId64 " elements; 'reread' can",
                       work->width);
    plan->variant = rereads ? MB_REREAD : MB_ON_CHIP;
    plan->rows = (mb_row_split){(uint32_t)team, (uint32_t)slices, slice_width, false, ragged};
    plan->threads = (uint32_t)(teams * team);
    plan->shared_bytes = (uint32_t)gradient_shared_bytes(work, plan->threads, team, held);
    const int64_t sums = work->rowwise.column_sums * (mb_ops[work->op].output_count - 1) * groups;
    plan->workspace_bytes = (size_t)(MB_MAILBOX_BYTES + rereads * rows * MB_ROW_TERMS_BYTES +
                                     sums * work->width * (int64_t)sizeof(float));
    *blocks = groups * slices;
    return MB_OK;
}

/* A team takes a pack a thread. Rows that lie back to back count as one. */
mb_status mb_shape_pointwise(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    mb_work *work = &plan->work;
    (void)gpu;
    if (!work->rowwise.strided)
        work->width = work->numel;
    const int64_t packs = divide_up(work->width, per_pack_of(work));
    const int64_t team = power_of_two_above(smaller(packs, WARP));
    plan->variant = MB_VECTOR;
    plan->rows = (mb_row_split){.team = (uint32_t)team, .ragged = mb_is_ragged(work, work->width)};
    plan->threads = MAP_THREADS;
    *blocks = divide_up(work->numel / work->width * divide_up(packs, team), plan->threads / team);
    return MB_OK;
}

/* A team takes one head of one token. */
mb_status mb_shape_rotary(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_work *work = &plan->work;
    const int64_t packs = divide_up(work->width / 2, per_pack_of(work));
    (void)gpu;
    plan->variant = MB_VECTOR;
    plan->rows = (mb_row_split){.team = (uint32_t)power_of_two_above(packs),
                                .ragged = !work->rotary.in_packs};
    plan->threads = (uint32_t)larger(ROTARY_THREADS, plan->rows.team);
    const int64_t heads = (int64_t)work->rotary.heads[0] + work->rotary.heads[1];
    *blocks =
        divide_up(heads * work->rotary.batch * work->rotary.seq, plan->threads / plan->rows.team);
    return MB_OK;
}
