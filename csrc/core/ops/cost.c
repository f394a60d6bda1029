#include "core/ops/cost.h"

#include <math.h>

#include "core/base/dtype.h"
#include "core/ops/table.h"

/* In float64, so that a broadcast operand of absurd size cannot overflow it. */
static mb_cost rounded_cost(const mb_work *work, double elements, double flops) {
    return (mb_cost){(int64_t)fmin(elements * (double)mb_dtypes[work->dtype].size, 0x1p62),
                     (int64_t)fmin(flops, 0x1p62)};
}

/* How many different matrices a factor has. */
static double matrices_of(const mb_product *p, const mb_factor *factor) {
    return (factor->batch_strides[0] ? p->batches[0] : 1.0) *
           (factor->batch_strides[1] ? p->batches[1] : 1.0);
}

static mb_cost cost_of_product(const mb_work *work) {
    const mb_product *p = &work->product;
    const double m = p->m, n = p->n * (1.0 + p->gated), k = p->k, count = (double)mb_batch_count(p);
    const double factors = matrices_of(p, &p->a) * m * k + matrices_of(p, &p->b) * k * n;
    const double rows = (work->bias ? n : 0) + (work->weight ? k : 0);
    const mb_op *op = &mb_ops[work->op];
    const int results =
        op->output_count + (op->maps_product ? op->input_count - 2 : p->accumulates);
    return rounded_cost(work, factors + rows + results * count * m * p->n, 2 * count * m * n * k);
}

/* A causal mask leaves half of the square that it cuts, as the field counts it. A key range is on
 * the device, so all the keys count. The backward pass makes five products for the forward's two.
 */
static mb_cost cost_of_attention(const mb_work *work) {
    const mb_attention *p = &work->attention;
    const double square = p->causal ? fmin(p->keys, p->queries) : 0;
    const double queries = p->aligns_last ? square : p->queries;
    const double keys = p->causal && !p->aligns_last ? square : p->keys;
    const double scores = queries * keys - square * square / 2;
    const bool back = work->op == MB_ATTENTION_BACKWARD;
    return rounded_cost(work,
                        (back ? 4.0 : 2.0) * p->batch * p->dim *
                            ((double)p->heads * p->queries + p->key_heads * keys),
                        (back ? 10.0 : 4.0) * p->batch * p->heads * p->dim * scores);
}

/* A table that is shared by the batch is read once. */
static int64_t table_bytes(const mb_work *work, const mb_heads *table) {
    const mb_rotary *p = &work->rotary;
    return work->width * (table->batch_stride ? p->batch : 1) * p->seq *
           mb_dtypes[p->wide_tables ? MB_FLOAT32 : work->dtype].size;
}

static int64_t bytes_of_rotation(const mb_work *work) {
    return 2 * work->numel * mb_dtypes[work->dtype].size + table_bytes(work, &work->rotary.cos) +
           table_bytes(work, &work->rotary.sin);
}

static int64_t bytes_of(const mb_work *work, mb_role role) {
    const mb_rowwise *own = &work->rowwise;
    const int64_t size = mb_dtypes[work->dtype].size, single = mb_dtypes[MB_FLOAT32].size;
    const int64_t rows = work->width ? work->numel / work->width : 0;
    switch (role) {
    case MB_ARRAY:
        return work->numel * size;
    case MB_UPDATED:
        return 2 * work->numel * size;
    case MB_WEIGHT:
    case MB_BIAS:
        return work->width * (own->wide_weights ? single : size);
    case MB_INDICES:
        return rows * mb_dtypes[own->wide_targets ? MB_INT64 : MB_INT32].size;
    case MB_LOSS:
        return (own->loss.reduction == MB_EACH ? rows : 1) * single;
    default: /* scalars on the device, and what a backward pass gives beside gradients */
        return 0;
    }
}

static int64_t bytes_of_operands(const mb_work *work) {
    const mb_op *op = &mb_ops[work->op];
    int64_t bytes = 0;
    for (int k = 0; k < op->input_count; k++)
        if (work->in[k] || !op->inputs[k].optional)
            bytes += bytes_of(work, op->inputs[k].role);
    if (mb_reduces(work->op))
        return bytes + mb_dtypes[mb_result_dtype(work->op, work->dtype)].size;
    for (int k = 0; k < op->output_count; k++)
        if (!mb_is_one_row(op->outputs[k].role) || work->rowwise.column_sums)
            bytes += bytes_of(work, op->outputs[k].role);
    return bytes;
}

mb_cost mb_cost_of(const mb_work *work) {
    const mb_op *op = &mb_ops[work->op];
    if (mb_multiplies(work->op))
        return op->family >= MB_ATTENDING ? cost_of_attention(work) : cost_of_product(work);
    const bool rotates = op->family == MB_ROTARY || op->family == MB_CACHING;
    /* Adding up n terms takes n - 1 additions. */
    return (mb_cost){rotates ? bytes_of_rotation(work) : bytes_of_operands(work),
                     op->flops_per_element * work->numel -
                         (mb_reduces(work->op) && work->numel > 0)};
}
