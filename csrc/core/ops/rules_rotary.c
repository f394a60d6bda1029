/* Queries and keys, and the tables of their angles. All may have strides. */
#include "core/ops/rules.h"

#include "core/base/dtype.h"

enum { Q, K, COS, SIN, V, KEY_RANGE, KEY_CACHE, VALUE_CACHE };
enum { BATCH, HEADS, SEQ, DIM, AXES };
enum { LARGEST_HEAD = 4096, MOST_HEADS = 1 << 30 }; /* the second over all tokens */

static mb_status check_heads(const mb_array *q, const mb_array *array) {
    if (array->ndim != AXES || array->shape[DIM] % 2)
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s; it must be (batch, heads, seq, dim), with an even dim",
                       array->name, mb_describe_shape(array).text);
    for (int axis = BATCH; axis < AXES; axis++)
        if (axis != HEADS && array->shape[axis] != q->shape[axis])
            return MB_FAIL(MB_BAD_VALUE, "%s has shape %s but q has %s; only the heads may differ",
                           array->name, mb_describe_shape(array).text, mb_describe_shape(q).text);
    if (array->shape[DIM] > LARGEST_HEAD || array->numel > MOST_HEADS * array->shape[DIM])
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s; the limits are a dim of %d, and 2**30 heads in all",
                       array->name, mb_describe_shape(array).text, LARGEST_HEAD);
    return mb_same_dtype(q, array);
}

static mb_status check_table(const mb_array *q, const mb_array *table) {
    if (table->ndim != AXES - 1 || (table->shape[0] != 1 && table->shape[0] != q->shape[BATCH]) ||
        table->shape[1] != q->shape[SEQ] || table->shape[2] != q->shape[DIM])
        return MB_FAIL(MB_BAD_VALUE,
                       "%s has shape %s but q has %s; it must be (batch or 1, seq, dim)",
                       table->name, mb_describe_shape(table).text, mb_describe_shape(q).text);
    return table->dtype == MB_FLOAT32 ? MB_OK : mb_same_dtype(q, table);
}

static mb_status check_inputs(const mb_call *call) {
    const mb_array *inputs = call->inputs;
    MB_TRY(mb_require_narrow(inputs));
    for (int k = Q; k <= SIN; k++) {
        MB_TRY(mb_same_device(inputs, inputs + k));
        MB_TRY((k < COS ? check_heads : check_table)(inputs, inputs + k));
        MB_TRY(mb_validate_rows(inputs + k));
    }
    return mb_same_dtype(inputs + COS, inputs + SIN);
}

static void describe_output(const mb_call *call, int index, mb_array *out) {
    *out = call->inputs[index];
    (void)mb_set_layout(out, AXES, out->shape, NULL, 1);
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    const mb_array *own = call->inputs + (out - call->outputs);
    MB_TRY(mb_alike(own, out));
    MB_TRY(mb_validate_rows(out));
    MB_TRY(mb_require_distinct_elements(out));
    for (const mb_array *input = call->inputs; input <= call->inputs + SIN; input++)
        MB_TRY((input == own ? mb_require_same_or_apart : mb_require_own_place)(input, out));
    return MB_OK;
}

static mb_heads heads_of(const mb_array *array, bool *all_in_packs) {
    const int64_t per_pack = MB_PACK_BYTES / mb_dtypes[array->dtype].size;
    mb_heads heads = {array->data, array->shape[0] > 1 ? array->strides[array->ndim - 1] : 0,
                      array->ndim == AXES ? array->strides[2] : 0, array->strides[1], false};
    const int64_t steps = heads.batch_stride | heads.head_stride | heads.row_stride;
    heads.in_packs = mb_starts_on_pack(array) && (steps | mb_width_of(array) / 2) % per_pack == 0;
    *all_in_packs &= heads.in_packs;
    return heads;
}

static void describe_rotation(const mb_array *inputs, const mb_array *const outputs[2],
                              mb_work *work) {
    mb_rotary *own = &work->rotary;
    *own = (mb_rotary){.batch = (uint32_t)inputs->shape[BATCH],
                       .seq = (uint32_t)inputs->shape[SEQ],
                       .wide_tables = inputs[COS].dtype != work->dtype,
                       .in_packs = true};
    for (int k = Q; k <= K; k++) {
        own->in[k] = heads_of(inputs + k, &own->in_packs);
        own->out[k] = heads_of(outputs[k], &own->in_packs);
        own->heads[k] = (uint32_t)inputs[k].shape[HEADS];
    }
    own->cos = heads_of(inputs + COS, &own->in_packs);
    own->sin = heads_of(inputs + SIN, &own->in_packs);
    work->numel = inputs[Q].numel + inputs[K].numel;
}

static void describe_work(const mb_call *call, mb_work *work) {
    describe_rotation(call->inputs, (const mb_array *[]){call->outputs, call->outputs + 1}, work);
}

const mb_rules mb_rotary_rules = {check_inputs, describe_output, check_output, describe_work, NULL};

static mb_status check_cache(const mb_array *inputs, const mb_array *cache) {
    mb_array wanted = inputs[K];
    wanted.name = "a cache for k";
    wanted.shape[SEQ] = inputs[KEY_CACHE].ndim == AXES ? inputs[KEY_CACHE].shape[SEQ] : 0;
    MB_TRY(mb_require_length("a cache's length", wanted.shape[SEQ]));
    MB_TRY(mb_set_layout(&wanted, AXES, wanted.shape, NULL, 1));
    MB_TRY(mb_alike(&wanted, cache));
    MB_TRY(mb_same_device(inputs, cache));
    MB_TRY(mb_validate_rows(cache));
    for (const mb_array *other = inputs; other < cache; other++)
        MB_TRY(mb_require_own_place(other, cache));
    return mb_require_distinct_elements(cache);
}

static mb_status check_caching(const mb_call *call) {
    const mb_array *inputs = call->inputs;
    MB_TRY(check_inputs(call));
    MB_TRY(mb_require_distinct_elements(inputs + Q));
    MB_TRY(mb_alike(inputs + K, inputs + V));
    MB_TRY(mb_same_device(inputs, inputs + V));
    MB_TRY(mb_validate_rows(inputs + V));
    for (int k = K; k <= V; k++)
        MB_TRY(mb_require_own_place(inputs + k, inputs + Q));
    MB_TRY(mb_validate_key_range(inputs + Q, inputs + KEY_RANGE));
    MB_TRY(check_cache(inputs, inputs + KEY_CACHE));
    return check_cache(inputs, inputs + VALUE_CACHE);
}

static void describe_caching(const mb_call *call, mb_work *work) {
    const mb_array *inputs = call->inputs;
    mb_rotary *own = &work->rotary;
    describe_rotation(inputs, (const mb_array *[]){inputs + Q, inputs + KEY_CACHE}, work);
    own->key_range = inputs[KEY_RANGE].data;
    own->values = heads_of(inputs + V, &own->in_packs);
    own->value_cache = heads_of(inputs + VALUE_CACHE, &own->in_packs);
    own->cache_length = (int)inputs[KEY_CACHE].shape[SEQ];
    work->numel += inputs[V].numel;
}

const mb_rules mb_cache_rules = {check_caching, NULL, NULL, describe_caching, NULL};
