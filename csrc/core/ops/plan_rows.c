/* Launch shapes for the ops that work on rows. */
#include <inttypes.h>

#include "core/base/dtype.h"
#include "core/ops/shapes.h"
#include "core/ops/table.h"

enum { WARP = 32, LINE_BYTES = 128, SMALLEST_TEAM = 4, NARROW_BLOCK = 128, LARGEST_BLOCK = 1024 };

/* The sooner a block's writes follow its reads, the better DRAM does. So slices are short, and a
 * thread takes as few packs as will cover the fixed cost of the op's reductions. */
typedef struct {
    int64_t slice_bytes, packs_per_thread;
} grain;

/* At two packs a thread, such a row would get a block to itself, too small to be worth starting. */
static bool is_just_past_a_warp(int64_t row_bytes) {
    return row_bytes > 1280 && row_bytes < 2048;
}

static grain grain_of(mb_op_id op, int64_t row_bytes, bool ragged) {
    const bool is_loss = mb_ops[op].family == MB_CLASSIFYING;
    const bool centres = op == MB_LAYER_NORM || op == MB_ADD_LAYER_NORM;
    if (mb_ops[op].has_independent_columns)
        return (grain){8192, ragged || is_just_past_a_warp(row_bytes) || row_bytes > 8192 ? 4 : 2};
    if (row_bytes <= 17 * 1024)
        return (grain){row_bytes, 4};
    if (row_bytes <= 32 * 1024)
        return (grain){row_bytes, op == MB_SOFTMAX || is_loss || centres ? 8 : 4};
    if (is_loss) /* going forward, it has only the time of a read */
        return (grain){57344, 16};
    const bool is_long = row_bytes > 128 * 1024;
    /* A cluster has a fixed cost, which a slice of under 16 KiB does not repay. Slices are a byte
     * short of 32 KiB so that a row of just 64 or 128 KiB gets twice as many. */
    const int64_t slice_bytes = row_bytes <= 52 * 1024 ? row_bytes : 32 * 1024 - !is_long;
    if (centres) /* its fixed cost is the highest, so it wants the most work a thread */
        return (grain){slice_bytes, is_long ? 13 : 12};
    return (grain){slice_bytes, op == MB_SOFTMAX ? 12 : 6};
}

static int64_t whole_inputs_of(mb_op_id op) {
    int64_t count = 1; /* x */
    for (int k = 1; k < mb_ops[op].input_count; k++)
        count += mb_ops[op].inputs[k].role == MB_ARRAY;
    return count;
}

/* A block with several whole inputs takes as many bytes in all as it would with one. */
static grain grain_of_each(mb_op_id op, int64_t row_bytes, bool ragged, int64_t inputs) {
    const grain all = grain_of(op, inputs * row_bytes, ragged);
    return (grain){all.slice_bytes / inputs, is_just_past_a_warp(row_bytes)
                                                 ? all.packs_per_thread
                                                 : divide_up(all.packs_per_thread, inputs)};
}

static bool goes_by_packs(mb_role role) {
    return role == MB_ARRAY || mb_is_one_row(role);
}

bool mb_is_ragged(const mb_work *work, int64_t length) {
    const mb_op *op = &mb_ops[work->op];
    uintptr_t starts = 0;
    for (int k = 0; k < op->input_count; k++)
        starts |= goes_by_packs(op->inputs[k].role) ? (uintptr_t)work->in[k] : 0;
    for (int k = 0; k < op->output_count; k++)
        starts |= op->outputs[k].role == MB_ARRAY ? (uintptr_t)work->out[k] : 0;
    for (int k = 0; work->rowwise.strided && k < MB_WHOLE_INPUTS; k++) {
        const int64_t *strides = work->rowwise.rows[k].strides;
        length |= strides[0] | strides[1] | strides[2];
    }
    return (starts | (uintptr_t)(length * mb_dtypes[work->dtype].size)) % MB_PACK_BYTES != 0;
}

/* A forward pass keeps each row's loss until they are added; a backward one, how many count. */
static size_t loss_workspace_bytes(const mb_work *work) {
    const mb_reduction reduction = work->rowwise.loss.reduction;
    const int64_t floats = work->op == MB_CROSS_ENTROPY ? work->numel / work->width : 1;
    if (work->op == MB_CROSS_ENTROPY ? reduction == MB_EACH : reduction != MB_MEAN)
        return 0;
    return MB_MAILBOX_BYTES + (size_t)floats * sizeof(float);
}

mb_status mb_shape_rows(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_work *work = &plan->work;
    mb_row_split *split = &plan->rows;
    const int64_t size = mb_dtypes[work->dtype].size, row_bytes = work->width * size;
    const bool independent = mb_ops[work->op].has_independent_columns;
    const bool ragged = work->rowwise.strided || mb_is_ragged(work, work->width);
    const int64_t inputs = whole_inputs_of(work->op);
    const grain wanted = grain_of_each(work->op, row_bytes, ragged, inputs);

    int64_t slices = divide_up(row_bytes, wanted.slice_bytes);
    if (!independent)
        slices = smaller(power_of_two_above(slices), mb_largest_cluster(gpu));
    const int64_t slice_bytes =
        slices == 1 ? row_bytes : divide_up(divide_up(row_bytes, slices), LINE_BYTES) * LINE_BYTES;
    const int64_t packs = divide_up(slice_bytes, MB_PACK_BYTES);
    /* A quarter over is allowed, so that one more column does not double the team. */
    int64_t team = power_of_two_above(divide_up(4 * packs, 5 * wanted.packs_per_thread));
    team = smaller(larger(team, smaller(power_of_two_above(packs), SMALLEST_TEAM)), LARGEST_BLOCK);
    *split = (mb_row_split){(uint32_t)team, (uint32_t)slices, slice_bytes / size,
                            slices > 1 && !independent, ragged};
    plan->cluster = split->clustered ? split->slices : 1;
    plan->threads = (uint32_t)(team > WARP || slices > 1 ? team : NARROW_BLOCK);
    const int64_t rows_per_block = plan->threads / team;
    *blocks = divide_up(work->numel / work->width, rows_per_block) * slices;

    /* Each input's tile keeps its distance from a pack boundary. */
    const int64_t tile_bytes =
        inputs * MB_PACK_BYTES *
        (divide_up(rows_per_block * slice_bytes, MB_PACK_BYTES) + split->ragged);
    if (mb_ops[work->op].family == MB_CLASSIFYING)
        plan->workspace_bytes = loss_workspace_bytes(work);
    /* A tile must be contiguous, and the rare ragged rows beside wide weights have one kernel. */
    if ((work->rowwise.strided && (rows_per_block > 1 || independent)) ||
        (ragged && work->rowwise.wide_weights))
        plan->variant = MB_REREAD;
    if (plan->variant == MB_FASTEST)
        plan->variant = tile_bytes <= plan->shared_limit ? MB_ON_CHIP : MB_REREAD;
    if (plan->variant == MB_REREAD)
        return MB_OK;
    if (tile_bytes > plan->shared_limit)
        return MB_FAIL(MB_BAD_VALUE,
                       "variant 'on_chip' cannot hold a row of %" PRId64
                       " bytes on %s; 'reread' can",
                       row_bytes, gpu->name);
    plan->shared_bytes = (uint32_t)tile_bytes;
    return MB_OK;
}

mb_status mb_shape_transpose(const mb_device_facts *gpu, mb_plan *plan, int64_t *blocks) {
    const mb_work *work = &plan->work;
    const int64_t rows = work->numel / work->width;
    (void)gpu;
    plan->rows.ragged = mb_is_ragged(work, work->width | rows);
    if (plan->variant == MB_FASTEST)
        plan->variant = plan->rows.ragged ? MB_SWIZZLED : MB_VECTOR;
    const int64_t side = plan->variant == MB_VECTOR
                             ? MB_TILE_PACKS * MB_PACK_BYTES / mb_dtypes[work->dtype].size
                             : MB_TILE_SIDE;
    plan->threads = MB_TILE_THREADS;
    *blocks = divide_up(rows, side) * divide_up(work->width, side);
    return MB_OK;
}
