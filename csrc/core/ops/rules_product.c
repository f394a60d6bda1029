/* Products. In a projection, b is a Linear weight, so transposed, and the result lies by heads. */
#include "core/ops/rules.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/integers.h"
#include "core/ops/factors.h"

enum { A, B, BIAS, NORM_WEIGHT, SECOND_B, THIRD_B };

/* b's axis for K, counted from the last. */
static int k_back_of(const mb_call *call) {
    return call->op != MB_QKV;
}

static int64_t more_columns(const mb_call *call, int input) {
    const bool is_given = call->op == MB_NORMED_MATMUL && !call->inputs[input].absent;
    return is_given ? mb_width_of(call->inputs + input) : 0;
}

static int64_t columns_of(const mb_call *call) {
    return mb_length_at(call->inputs + B, 1 - k_back_of(call)) + more_columns(call, SECOND_B) +
           more_columns(call, THIRD_B);
}

static mb_status refuse_shape(const mb_array *array, const char *wanted) {
    return MB_FAIL(MB_BAD_VALUE, "%s has shape %s; it must be %s", array->name,
                   mb_describe_shape(array).text, wanted);
}

static mb_status check_dtypes(const mb_array *a, const mb_array *b) {
    MB_TRY(mb_require_narrow(a));
    MB_TRY(mb_same_device(a, b));
    return mb_same_dtype(a, b);
}

static mb_status check_row(const mb_array *a, const mb_array *row, const mb_array *source,
                           int64_t length) {
    if (row->absent)
        return MB_OK;
    MB_TRY(mb_validate_array(row));
    MB_TRY(check_dtypes(a, row));
    if (row->ndim != 1 || row->numel != length)
        return MB_FAIL(MB_BAD_VALUE, "%s has shape %s, but %s has %s, so it must be (%" PRId64 ",)",
                       row->name, mb_describe_shape(row).text, source->name,
                       mb_describe_shape(source).text, length);
    return MB_OK;
}

static mb_status check_factors(const mb_call *call) {
    const mb_array *a = call->inputs, *b = a + B;
    if (mb_length_at(b, k_back_of(call)) != mb_width_of(a))
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s but %s has %s, so its %s axis must be %" PRId64, b->name,
                       mb_describe_shape(b).text, a->name, mb_describe_shape(a).text,
                       !k_back_of(call) ? "last"
                       : b->ndim == 2   ? "first"
                                        : "second last",
                       mb_width_of(a));
    MB_TRY(mb_require_length("M", mb_row_count(a)));
    MB_TRY(mb_require_length("N", columns_of(call)));
    MB_TRY(mb_require_length("K", mb_width_of(a)));
    MB_TRY(mb_validate_factor(a));
    MB_TRY(mb_validate_factor(b));
    return mb_ops[call->op].maps_product ? MB_OK : check_row(a, a + BIAS, b, columns_of(call));
}

static mb_status check_batches(const mb_array *a, const mb_array *b) {
    if (a->ndim < 2 || a->ndim > MB_STRIDED_AXES)
        return refuse_shape(a, "(..., M, K), with 2 to 4 axes, since b is a batch");
    int64_t count = 1;
    for (int back = 2; back < MB_STRIDED_AXES; back++) {
        const int64_t own = mb_length_at(a, back), other = mb_length_at(b, back);
        if (own != other && own != 1 && other != 1)
            return MB_FAIL(MB_BAD_VALUE,
                           "b has shape %s but a has %s; the batches do not broadcast",
                           mb_describe_shape(b).text, mb_describe_shape(a).text);
        MB_TRY(mb_require_length("a batch", larger(own, other)));
        count *= own == 1 ? other : own;
    }
    return mb_require_length("the batch", count);
}

static mb_status check_more_of_b(const mb_array *b, const mb_array *more) {
    if (more->absent)
        return MB_OK;
    MB_TRY(check_dtypes(b, more));
    if (b->ndim != 2 || more->ndim != 2 || more->shape[0] != b->shape[0] ||
        (b->shape[1] | more->shape[1]) % MB_STREAMED_ROWS)
        return refuse_shape(more, "(K, N), with b's K, and an N that is a multiple of 16, as b's");
    if (more->strides[0] != b->strides[0] || more->strides[1] != b->strides[1] ||
        !mb_starts_on_pack(more))
        return MB_FAIL(MB_BAD_VALUE, "%s must have b's strides, and start on 16 bytes", more->name);
    return MB_OK;
}

/* What only the streamed kernel can do. */
static mb_status check_normed(const mb_call *call) {
    const mb_array *a = call->inputs, *weight = a + NORM_WEIGHT;
    if (a->dtype != MB_BFLOAT16) /* the rows are weighted before they are scaled down */
        return MB_FAIL(MB_BAD_TYPE, "a must be bfloat16");
    if (weight->absent || !mb_starts_on_pack(weight))
        return MB_FAIL(MB_BAD_VALUE, "weight must be given, and start on 16 bytes");
    if (call->settings.gated && columns_of(call) % 2)
        return refuse_shape(a + B, "(K, 2 N), to be gated");
    MB_TRY(check_more_of_b(a + B, a + SECOND_B));
    MB_TRY(check_more_of_b(a + B, a + THIRD_B));
    return check_row(a, weight, a, mb_width_of(a));
}

static void lay_out(const mb_call *call, mb_array *out, int ndim, const int64_t *shape) {
    *out = *call->inputs;
    out->name = "the product";
    memcpy(out->shape, shape, (size_t)ndim * sizeof *shape);
    out->ndim = ndim;
    /* One that is too large fails to be allocated, or to match out. */
    if (mb_set_layout(out, ndim, shape, NULL, 1))
        out->numel = MB_MAX_NUMEL;
}

static void product_output(const mb_call *call, int index, mb_array *out) {
    const mb_array *a = call->inputs, *b = a + B;
    const int ndim = b->ndim > 2 ? (int)larger(a->ndim, b->ndim) : a->ndim;
    int64_t shape[MB_MAX_DIMS];
    (void)index;
    for (int back = 1; back < ndim; back++) {
        const int64_t own = mb_length_at(a, back);
        shape[ndim - 1 - back] = back > 1 && own == 1 ? mb_length_at(b, back) : own;
    }
    shape[ndim - 1] = columns_of(call) / (1 + call->settings.gated);
    lay_out(call, out, ndim, shape);
}

static mb_status check_mapped(const mb_call *call) {
    mb_array product;
    product_output(call, 0, &product);
    for (int k = B + 1; k < mb_ops[call->op].input_count; k++)
        MB_TRY(mb_validate_twin(&product, call->inputs + k));
    return MB_OK;
}

static mb_status check_product(const mb_call *call) {
    const mb_array *a = call->inputs, *b = a + B;
    MB_TRY(check_dtypes(a, b));
    if (a->ndim < 1)
        return refuse_shape(a, "(..., K), with 1 or more axes");
    if (b->ndim < 2 || b->ndim > MB_STRIDED_AXES)
        return refuse_shape(b, "(K, N) or a batch of those, with 2 to 4 axes");
    if (b->ndim > 2)
        MB_TRY(check_batches(a, b));
    MB_TRY(check_factors(call));
    if (mb_ops[call->op].maps_product)
        return check_mapped(call);
    return call->op == MB_NORMED_MATMUL ? check_normed(call) : MB_OK;
}

static int64_t all_heads(const mb_settings *settings) {
    return settings->heads + 2 * (settings->key_heads ? settings->key_heads : settings->heads);
}

static mb_status check_projection(const mb_call *call) {
    const mb_array *x = call->inputs, *weight = x + B;
    const mb_settings *settings = &call->settings;
    MB_TRY(check_dtypes(x, weight));
    if (x->ndim != 3)
        return refuse_shape(x, "(batch, seq, d)");
    if (weight->ndim != 2)
        return refuse_shape(weight, "(3 * d, d), with 2 axes");
    if (columns_of(call) % all_heads(settings)) {
        mb_phrase heads = {""};
        if (settings->key_heads)
            mb_append(&heads, "%" PRId64 " heads and twice %" PRId64 " key", settings->heads,
                      settings->key_heads);
        else
            mb_append(&heads, "3 times %" PRId64, settings->heads);
        return MB_FAIL(MB_BAD_VALUE,
                       "weight has shape %s, and its rows do not divide into %s heads",
                       mb_describe_shape(weight).text, heads.text);
    }
    return check_factors(call);
}

static void projection_output(const mb_call *call, int index, mb_array *out) {
    const int64_t *x = call->inputs->shape, all = all_heads(&call->settings);
    const int64_t dim = columns_of(call) / all;
    (void)index;
    if (call->settings.key_heads)
        lay_out(call, out, 4, (int64_t[]){x[0], all, x[1], dim});
    else
        lay_out(call, out, 5, (int64_t[]){3, x[0], call->settings.heads, x[1], dim});
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    mb_array wanted;
    (call->op == MB_QKV ? projection_output : product_output)(call, 0, &wanted);
    MB_TRY(mb_validate_array(out));
    MB_TRY(mb_alike(&wanted, out));
    for (int k = 0; k < mb_ops[call->op].input_count; k++)
        MB_TRY(mb_require_own_place(call->inputs + k, out));
    return MB_OK;
}

static void product_work(const mb_call *call, mb_work *work) {
    const mb_settings *settings = &call->settings;
    mb_product *p = &work->product;
    *p = (mb_product){.activation = settings->activation,
                      .accumulates = settings->accumulates,
                      .tf32 = settings->tf32,
                      .constant_b = settings->constant_b,
                      .gated = settings->gated,
                      .heads = 1,
                      .wanted = settings->tiling};
    mb_describe_factors(call->inputs, call->inputs + B, k_back_of(call), p);
    p->b_ends[0] = p->n;
    p->b_ends[1] = p->n + (int)more_columns(call, SECOND_B);
    p->n = (int)columns_of(call) / (1 + p->gated);
    p->seq = p->m;
    p->dim = p->out_stride = (int)mb_width_of(call->outputs);
}

const mb_rules mb_product_rules = {check_product, product_output, check_output, product_work, NULL};

static void projection_work(const mb_call *call, mb_work *work) {
    const mb_settings *settings = &call->settings;
    product_work(call, work);
    work->product.seq = (int)call->inputs->shape[1];
    work->product.heads = (int)(settings->key_heads ? all_heads(settings) : settings->heads);
}

const mb_rules mb_projection_rules = {check_projection, projection_output, check_output,
                                      projection_work, NULL};
