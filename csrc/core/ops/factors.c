#include "core/ops/factors.h"

#include "core/base/dtype.h"
#include "core/base/integers.h"
#include "core/ops/checks.h"

int64_t mb_row_count(const mb_array *array) {
    int64_t rows = 1;
    for (int back = 1; back < array->ndim; back++)
        rows *= mb_length_at(array, back);
    return rows;
}

static bool has_adjacent(const mb_array *array, int back) {
    return array->numel == 0 || (back < array->ndim && mb_length_at(array, back) == 1) ||
           (back < array->ndim && array->strides[back] == 1);
}

mb_status mb_validate_factor(const mb_array *array) {
    if (!array->contiguous && array->ndim > MB_STRIDED_AXES)
        return mb_validate_array(array);
    if (array->ndim > 1 && !has_adjacent(array, 0) && !has_adjacent(array, 1))
        return MB_FAIL(MB_BAD_VALUE,
                       "%s is not contiguous along either axis; pass a row-major array or the "
                       "transpose of one",
                       array->name);
    return mb_validate_strided(array);
}

/* Whether the leading axes number evenly spaced rows, as those of x[:, -1:] do. */
static bool find_row_stride(const mb_array *a, int64_t *stride) {
    int64_t rows = 1;
    *stride = mb_width_of(a);
    for (int back = 1; !a->contiguous && back < a->ndim; back++) {
        if (rows == 1)
            *stride = a->strides[back];
        else if (mb_length_at(a, back) > 1 &&
                 (a->strides[back] % rows || a->strides[back] / rows != *stride))
            return false;
        rows *= mb_length_at(a, back);
    }
    return true;
}

/* A lone line has no stride to speak of, so it gets an aligned one. */
static mb_factor factor_of(const mb_array *array, bool along_k, int64_t lines, int64_t length,
                           int64_t stride, bool is_batched) {
    const int64_t per_pack = MB_PACK_BYTES / mb_dtypes[array->dtype].size;
    mb_factor factor = {.stride = lines > 1 ? stride : divide_up(length, per_pack) * per_pack,
                        .along_k = along_k};
    for (int axis = 0; is_batched && axis < 2; axis++)
        factor.batch_strides[axis] =
            mb_length_at(array, 2 + axis) > 1 ? array->strides[2 + axis] : 0;
    const int64_t steps = factor.stride | factor.batch_strides[0] | factor.batch_strides[1];
    factor.in_packs = mb_starts_on_pack(array) && steps % per_pack == 0;
    factor.aligned = factor.in_packs && factor.stride >= length && steps < MB_MAX_TMA_STRIDE;
    return factor;
}

static mb_factor a_of(const mb_array *a, int64_t rows, int64_t row_stride, bool is_batched) {
    const int64_t k = mb_width_of(a);
    return has_adjacent(a, 0) ? factor_of(a, true, rows, k, row_stride, is_batched)
                              : factor_of(a, false, k, rows, a->strides[0], is_batched);
}

/* A lone column of adjacent elements is read as one long line. */
static mb_factor b_of(const mb_array *b, int k_back) {
    const int back = !has_adjacent(b, 0) || (mb_width_of(b) == 1 && b->strides[1] == 1);
    return factor_of(b, back == k_back, mb_length_at(b, 1 - back), mb_length_at(b, back),
                     b->strides[1 - back], true);
}

void mb_describe_factors(const mb_array *a, const mb_array *b, int k_back, mb_product *product) {
    int64_t rows = mb_row_count(a), row_stride;
    const bool is_one_matrix = b->ndim == 2 && find_row_stride(a, &row_stride) &&
                               (has_adjacent(a, 0) || rows == mb_length_at(a, 1));
    if (!is_one_matrix) {
        rows = mb_length_at(a, 1);
        row_stride = a->strides[1];
    }
    for (int axis = 0; axis < 2; axis++) {
        const int64_t own = is_one_matrix ? 1 : mb_length_at(a, 2 + axis);
        product->batches[axis] = (int)(own == 1 ? mb_length_at(b, 2 + axis) : own);
    }
    product->m = (int)rows;
    product->n = (int)mb_length_at(b, 1 - k_back);
    product->k = (int)mb_width_of(a);
    product->a = a_of(a, rows, row_stride, !is_one_matrix);
    product->b = b_of(b, k_back);
}
