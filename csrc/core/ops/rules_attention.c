#include "core/ops/rules.h"

#include <inttypes.h>

#include "core/base/dtype.h"
#include "core/base/integers.h"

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
    if (!array->shape[DIM] || array->shape[DIM] % 8 || array->shape[DIM] > MB_LARGEST_HEAD)
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s, so a head size of %" PRId64
                       "; it must be a multiple of 8, up to 256",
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
    return mb_validate_key_range(q, q + MB_KEY_RANGE);
}

static mb_array new_like(const mb_array *model, const char *name, mb_dtype dtype, int ndim,
                         const int64_t *shape) {
    mb_array array = {.name = name, .device = model->device, .dtype = dtype};
    /* One that is too large fails to be allocated, or to match. */
    if (mb_set_layout(&array, ndim, shape, NULL, 1))
        array.numel = MB_MAX_NUMEL;
    return array;
}

static mb_array statistics_of(const mb_array *q) {
    return new_like(q, "the statistics", MB_FLOAT32, DIM, q->shape);
}

static mb_array replay_of(const mb_array *q) {
    return new_like(q, "the count of replays", MB_INT32, 0, q->shape);
}

static void describe_output(const mb_call *call, int index, mb_array *out) {
    const mb_array *q = call->inputs;
    *out = index == 0   ? new_like(q, "q", q->dtype, AXES, q->shape)
           : index == 1 ? statistics_of(q)
                        : replay_of(q);
}

static mb_status check_against(const mb_call *call, const mb_array *wanted, const mb_array *out) {
    const bool has_heads = wanted->dtype == call->inputs->dtype;
    MB_TRY(mb_alike(wanted, out));
    MB_TRY(has_heads ? check_array(out) : mb_validate_array(out));
    MB_TRY(mb_require_distinct_elements(out));
    for (int k = 0; k < mb_ops[call->op].input_count; k++)
        MB_TRY(mb_require_own_place(call->inputs + k, out));
    return MB_OK;
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    mb_array wanted;
    describe_output(call, (int)(out - call->outputs), &wanted);
    return check_against(call, &wanted, out);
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

static void describe_attention(const mb_call *call, const mb_array *result, mb_attention *p) {
    const mb_array *q = call->inputs, *k = q + 1;
    const mb_settings *settings = &call->settings;
    *p = (mb_attention){
        .key_range = q[MB_KEY_RANGE].data,
        .batch = (int)q->shape[BATCH],
        .heads = (int)q->shape[HEADS],
        .key_heads = (int)k->shape[HEADS],
        .queries = (int)q->shape[SEQ],
        .keys = (int)k->shape[SEQ],
        .dim = (int)q->shape[DIM],
        .causal = settings->causal,
        .aligns_last = settings->causal && settings->aligns_last,
        .aligned = true,
        .fresh_seed = settings->seed_drawn && settings->dropout > 0,
        .scale = settings->scale_given ? settings->scale : 1 / sqrt((double)q->shape[DIM]),
        .dropout = settings->dropout,
        .seed = settings->seed,
    };
    p->q = heads_of(q, &p->aligned);
    p->k = heads_of(k, &p->aligned);
    p->v = heads_of(q + 2, &p->aligned);
    p->out = heads_of(result, &p->aligned);
}

static void describe_work(const mb_call *call, mb_work *work) {
    describe_attention(call, call->outputs, &work->attention);
    work->attention.statistics = work->out[1];
    work->attention.replay = work->out[2];
}

const mb_rules mb_attention_rules = {check_inputs, describe_output, check_output, describe_work,
                                     NULL};

static mb_status check_gradient_inputs(const mb_call *call) {
    const mb_array *q = call->inputs;
    MB_TRY(check_inputs(call));
    for (int k = MB_RESULT; k <= MB_REPLAY; k++)
        if (q[k].absent)
            return MB_FAIL(MB_BAD_TYPE, "missing argument '%s'", q[k].name);
    for (int k = MB_RESULT; k <= MB_RESULT_GRAD; k++) {
        MB_TRY(mb_same_device(q, q + k));
        MB_TRY(mb_alike(q, q + k));
        MB_TRY(check_array(q + k));
    }
    const mb_array statistics = statistics_of(q), replay = replay_of(q);
    MB_TRY(mb_validate_twin(&statistics, q + MB_STATISTICS));
    return mb_validate_twin(&replay, q + MB_REPLAY);
}

static void describe_gradient(const mb_call *call, int index, mb_array *out) {
    const mb_array *q = call->inputs, *own = q + index;
    const int64_t scratch[] = {q->shape[BATCH], q->shape[HEADS],
                               divide_up(q->shape[SEQ], MB_BLOCK_SIDE) * MB_BLOCK_SIDE,
                               mb_scratch_floats((int)q->shape[DIM])};
    *out = index <= MB_V ? new_like(q, own->name, q->dtype, AXES, own->shape)
                         : new_like(q, "the scratch", MB_FLOAT32, AXES, scratch);
}

static mb_status check_gradient(const mb_call *call, const mb_array *out) {
    mb_array wanted;
    describe_gradient(call, (int)(out - call->outputs), &wanted);
    if (wanted.dtype == MB_FLOAT32 && !mb_starts_on_pack(out))
        return MB_FAIL(MB_BAD_VALUE, "%s must start on 16 bytes", out->name);
    return check_against(call, &wanted, out);
}

static void describe_gradient_work(const mb_call *call, mb_work *work) {
    const mb_array *inputs = call->inputs, *outputs = call->outputs;
    mb_attention_gradient *p = &work->attention_gradient;
    bool unused = true; /* threads store the gradients, with any alignment */
    describe_attention(call, inputs + MB_RESULT, &p->forward);
    p->forward.statistics = inputs[MB_STATISTICS].data;
    p->forward.replay = inputs[MB_REPLAY].data;
    p->grad = heads_of(inputs + MB_RESULT_GRAD, &p->forward.aligned);
    p->of_q = heads_of(outputs + MB_Q, &unused);
    p->of_k = heads_of(outputs + MB_K, &unused);
    p->of_v = heads_of(outputs + MB_V, &unused);
    p->scratch = outputs[MB_V + 1].data;
    work->numel += outputs[MB_K].numel;
}

const mb_rules mb_attention_gradient_rules = {check_gradient_inputs, describe_gradient,
                                              check_gradient, describe_gradient_work, NULL};
