#include "core/ops/rules.h"

#include <inttypes.h>

#include "core/base/dtype.h"

enum { BATCH, HEADS, SEQ, DIM, AXES };
enum { MOST_KEYS = 1 << 24 }; /* past it, float32 sums over the keys stop growing */

static int64_t stride_of(const mb_array *array, int axis) {
    return array->strides[DIM - axis];
}

static mb_status check_array(const mb_array *array) {
    static const char *const axes[] = {"the batch", "the number of heads", "a sequence's length"};
    if (array->ndim != AXES)
        return MB_FAIL(MB_BAD_VALUE, "%s has shape %s; it must be (batch, heads, seq, dim)",
                       array->name, mb_describe_shape(array).text);
    if (array->shape[DIM] != 64 && array->shape[DIM] != 128)
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s, so a head size of %" PRId64 "; it must be 64 or 128",
                       array->name, mb_describe_shape(array).text, array->shape[DIM]);
    for (int axis = BATCH; axis < DIM; axis++)
        MB_TRY(mb_require_length(axes[axis], array->shape[axis]));
    return mb_validate_rows(array);
}

static mb_status check_inputs(const mb_call *call) {
    const mb_array *q = call->inputs, *k = q + 1, *v = q + 2;
    if (mb_dtypes[q->dtype].size != 2)
        return MB_FAIL(MB_BAD_TYPE, "q has dtype %s; it must be float16 or bfloat16",
                       mb_dtypes[q->dtype].name);
    for (const mb_array *array = q; array <= v; array++) {
        MB_TRY(mb_same_device(q, array));
        MB_TRY(mb_same_dtype(q, array));
        MB_TRY(check_array(array));
    }
    MB_TRY(mb_alike(k, v));
    if (k->shape[SEQ] > MOST_KEYS)
        return MB_FAIL(MB_BAD_VALUE, "k has %" PRId64 " keys; the limit is 2**24", k->shape[SEQ]);
    if (k->shape[BATCH] != q->shape[BATCH] || k->shape[DIM] != q->shape[DIM])
        return MB_FAIL(MB_BAD_VALUE,
                       "k has shape %s but q has %s; the batch and the head size must agree",
                       mb_describe_shape(k).text, mb_describe_shape(q).text);
    if (k->shape[HEADS] ? q->shape[HEADS] % k->shape[HEADS] : q->shape[HEADS])
        return MB_FAIL(MB_BAD_VALUE,
                       "k has shape %s but q has %s; q's heads must be a multiple of k's",
                       mb_describe_shape(k).text, mb_describe_shape(q).text);
    return MB_OK;
}

static void describe_output(const mb_call *call, int index, mb_array *out) {
    (void)index;
    *out = *call->inputs;
    (void)mb_set_layout(out, AXES, out->shape, NULL, 1);
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    MB_TRY(mb_alike(call->inputs, out));
    MB_TRY(check_array(out));
    MB_TRY(mb_require_distinct_elements(out));
    for (int k = 0; k < mb_ops[call->op].input_count; k++)
        MB_TRY(mb_require_own_place(call->inputs + k, out));
    return MB_OK;
}

/* TMA takes a broadcast batch or head axis as one of length 1. */
static mb_heads heads_of(const mb_array *array, bool *aligned) {
    bool in_packs = mb_starts_on_pack(array);
    for (int axis = BATCH; axis < DIM; axis++) {
        const int64_t stride = stride_of(array, axis);
        in_packs &= stride % MB_PACK_HALVES == 0;
        *aligned &= (stride >= array->shape[DIM] || (stride == 0 && axis != SEQ)) &&
                    stride < MB_MAX_TMA_STRIDE;
    }
    *aligned &= in_packs;
    return (mb_heads){array->data, stride_of(array, BATCH), stride_of(array, HEADS),
                      stride_of(array, SEQ), in_packs};
}

static void describe_work(const mb_call *call, mb_work *work) {
    const mb_array *q = call->inputs, *k = q + 1;
    const mb_settings *settings = &call->settings;
    mb_attention *p = &work->attention;
    *p = (mb_attention){
        .batch = (int)q->shape[BATCH],
        .heads = (int)q->shape[HEADS],
        .key_heads = (int)k->shape[HEADS],
        .queries = (int)q->shape[SEQ],
        .keys = (int)k->shape[SEQ],
        .dim = (int)q->shape[DIM],
        .causal = settings->causal,
        .aligned = true,
        .scale = settings->scale_given ? settings->scale : 1 / sqrt((double)q->shape[DIM]),
        .dropout = settings->dropout,
        .seed = settings->seed,
    };
    p->q = heads_of(q, &p->aligned);
    p->k = heads_of(k, &p->aligned);
    p->v = heads_of(q + 2, &p->aligned);
    p->out = heads_of(call->outputs, &p->aligned);
}

const mb_rules mb_attention_rules = {check_inputs, describe_output, check_output, describe_work,
                                     NULL};
