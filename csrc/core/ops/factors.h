/* How the arrays of a product are read as batches of matrices. */
#ifndef MB_FACTORS_H
#define MB_FACTORS_H

#include "core/base/array.h"

/* The length of an axis, counted from the last; 1 if there is no such axis. */
static inline int64_t mb_length_at(const mb_array *array, int back) {
    return back < array->ndim ? array->shape[array->ndim - 1 - back] : 1;
}

/* The product of all lengths but the last. */
int64_t mb_row_count(const mb_array *array);

/* Whether its last two axes, or its only one, can be read as a matrix. */
mb_status mb_validate_factor(const mb_array *array);

/* Sets the lengths, the batches and both factors, of valid operands. `k_back` is b's axis for K,
 * counted from the last. */
void mb_describe_factors(const mb_array *a, const mb_array *b, int k_back, mb_product *product);

#endif
