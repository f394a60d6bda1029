#include "core/ops/checks.h"

#include <inttypes.h>

#include "core/base/device.h"
#include "core/base/dtype.h"

static mb_status validate_address(const mb_array *array) {
    const mb_dtype_facts *dtype = &mb_dtypes[array->dtype];
    if (array->numel == 0)
        return MB_OK;
    if (!array->data)
        return MB_FAIL(MB_BAD_VALUE, "%s is a null pointer", array->name);
    if ((uintptr_t)array->data % (uintptr_t)dtype->size)
        return MB_FAIL(MB_BAD_VALUE, "%s at %p is not aligned to the %" PRId64 " bytes of a %s",
                       array->name, array->data, dtype->size, dtype->name);
    return MB_OK;
}

mb_status mb_validate_array(const mb_array *array) {
    if (!array->contiguous)
        return MB_FAIL(MB_BAD_VALUE,
                       "%s is not contiguous (it is transposed, strided or broadcast); pass a "
                       "row-major array",
                       array->name);
    return validate_address(array);
}

mb_status mb_validate_strided(const mb_array *array) {
    for (int back = 0; !array->contiguous && back < array->ndim; back++) {
        const int64_t length = array->shape[array->ndim - 1 - back];
        if (array->strides[back] < 0 || array->strides[back] > MB_MAX_NUMEL / length)
            return MB_FAIL(MB_BAD_VALUE,
                           "%s has a stride of %" PRId64 ", which is negative or too large",
                           array->name, array->strides[back]);
    }
    return validate_address(array);
}

mb_status mb_validate_rows(const mb_array *array) {
    if (!array->contiguous && array->strides[0] != 1)
        return MB_FAIL(MB_BAD_VALUE, "%s is not contiguous along its last axis", array->name);
    return mb_validate_strided(array);
}

/* Each axis must step over all that the finer ones cover. */
mb_status mb_require_distinct_elements(const mb_array *array) {
    const int64_t *last = array->shape + array->ndim - 1, *strides = array->strides;
    for (int back = 1; !array->contiguous && back < array->ndim; back++) {
        int64_t covered = 1;
        for (int other = 0; other < array->ndim; other++)
            if (other != back && strides[other] <= strides[back])
                covered += (last[-other] - 1) * strides[other];
        if (last[-back] > 1 && strides[back] < covered)
            return MB_FAIL(MB_BAD_VALUE,
                           "%s overlaps itself: it is broadcast, or its strides are too short",
                           array->name);
    }
    return MB_OK;
}

mb_status mb_require_axes(const mb_array *array, int least) {
    if (array->ndim < least)
        return MB_FAIL(MB_BAD_VALUE, "%s has shape %s; it needs %d or more axes", array->name,
                       mb_describe_shape(array).text, least);
    return MB_OK;
}

mb_status mb_same_device(const mb_array *a, const mb_array *b) {
    if (a->device == b->device || a->device == MB_ANY_DEVICE || b->device == MB_ANY_DEVICE)
        return MB_OK;
    return MB_FAIL(MB_BAD_VALUE, "%s is on device %s but %s is on %s", b->name,
                   mb_describe_device(b->device).text, a->name, mb_describe_device(a->device).text);
}

mb_status mb_same_dtype(const mb_array *a, const mb_array *b) {
    if (a->dtype != b->dtype)
        return MB_FAIL(MB_BAD_TYPE, "%s has dtype %s but %s has %s", b->name,
                       mb_dtypes[b->dtype].name, a->name, mb_dtypes[a->dtype].name);
    return MB_OK;
}

mb_status mb_alike(const mb_array *a, const mb_array *b) {
    MB_TRY(mb_same_dtype(a, b));
    bool same = a->numel == b->numel;
    if (same && !a->shapeless && !b->shapeless)
        same = a->ndim == b->ndim && !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof(int64_t));
    if (!same)
        return MB_FAIL(MB_BAD_VALUE, "%s has shape %s but %s has %s", b->name,
                       mb_describe_shape(b).text, a->name, mb_describe_shape(a).text);
    return MB_OK;
}

/* The bytes that an array spans, without the axes that step by whole periods. */
static int64_t span_within(const mb_array *array, int64_t period) {
    const int64_t size = mb_dtypes[array->dtype].size;
    int64_t span = size;
    for (int back = 0; back < array->ndim && back < MB_STRIDED_AXES; back++)
        if (array->strides[back] * size % period)
            span += (array->shape[array->ndim - 1 - back] - 1) * array->strides[back] * size;
    return span;
}

static bool lie_side_by_side(const mb_array *low, const mb_array *high) {
    const int64_t distance = (int64_t)((uintptr_t)high->data - (uintptr_t)low->data);
    if (low->contiguous || high->contiguous)
        return false;
    for (int back = 0; back < low->ndim && back < MB_STRIDED_AXES; back++) {
        const int64_t period = low->strides[back] * mb_dtypes[low->dtype].size;
        if (period > 0 && span_within(low, period) <= distance % period &&
            distance % period + span_within(high, period) <= period)
            return true;
    }
    return false;
}

bool mb_overlap(const mb_array *a, const mb_array *b) {
    const bool is_a_first = (uintptr_t)a->data < (uintptr_t)b->data;
    const mb_array *low = is_a_first ? a : b, *high = is_a_first ? b : a;
    return a->numel && b->numel &&
           (uintptr_t)high->data < (uintptr_t)low->data + (uintptr_t)mb_array_span(low) &&
           !lie_side_by_side(low, high);
}

mb_status mb_validate_twin(const mb_array *model, const mb_array *array) {
    MB_TRY(mb_validate_array(array));
    MB_TRY(mb_same_device(model, array));
    return mb_alike(model, array);
}

mb_status mb_require_narrow(const mb_array *array) {
    if (array->dtype == MB_FLOAT64)
        return MB_FAIL(MB_BAD_TYPE, "%s has dtype float64; it must be float32, float16 or bfloat16",
                       array->name);
    return MB_OK;
}

mb_status mb_require_gpu(const mb_array *array) {
    if (array->device == MB_HOST)
        return MB_FAIL(MB_DEVICE_FAILED, "this needs a CUDA GPU, and %s is on the cpu",
                       array->name);
    return MB_OK;
}

mb_status mb_require_own_place(const mb_array *input, const mb_array *out) {
    if (mb_overlap(input, out))
        return MB_FAIL(MB_BAD_VALUE, "%s overlaps %s%s; it needs a place of its own", out->name,
                       input->name,
                       input->contiguous && out->contiguous ? "" : ", or is interleaved with it");
    return MB_OK;
}

mb_status mb_require_same_or_apart(const mb_array *input, const mb_array *out) {
    const bool are_in_step = input->contiguous == out->contiguous &&
                             (input->contiguous || !memcmp(input->strides, out->strides,
                                                           (size_t)input->ndim * sizeof(int64_t)));
    if (mb_overlap(input, out) && !(input->data == out->data && are_in_step))
        return MB_FAIL(MB_BAD_VALUE, "%s partly overlaps %s; it must be %s itself, or apart",
                       out->name, input->name, input->name);
    return MB_OK;
}

mb_status mb_require_length(const char *what, int64_t length) {
    if (length > MB_MAX_LENGTH)
        return MB_FAIL(MB_BAD_VALUE, "%s is %" PRId64 "; the limit is 2**30", what, length);
    return MB_OK;
}

mb_status mb_require_elements(mb_role role, const mb_array *array) {
    if (array->absent || mb_is_integer(array->dtype) == (role == MB_INDICES))
        return MB_OK;
    if (role != MB_INDICES)
        return mb_refuse_dtype(array->name, mb_dtypes[array->dtype].name);
    return MB_FAIL(MB_BAD_TYPE, "%s has dtype %s; it must be int32 or int64", array->name,
                   mb_dtypes[array->dtype].name);
}

mb_status mb_validate_key_range(const mb_array *q, const mb_array *range) {
    if (range->absent)
        return MB_OK;
    if (range->dtype != MB_INT32)
        return MB_FAIL(MB_BAD_TYPE, "key_range has dtype %s; it must be int32",
                       mb_dtypes[range->dtype].name);
    if (range->ndim != 2 || range->shape[0] != q->shape[0] || range->shape[1] != 2)
        return MB_FAIL(MB_BAD_VALUE, "key_range has shape %s but q has %s; it must be (batch, 2)",
                       mb_describe_shape(range).text, mb_describe_shape(q).text);
    MB_TRY(mb_same_device(q, range));
    return mb_validate_array(range);
}
