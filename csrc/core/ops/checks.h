/* The checks on arrays that the families share. */
#ifndef MB_CHECKS_H
#define MB_CHECKS_H

#include "core/base/array.h"
#include "core/ops/table.h"

/* One array alone. */
mb_status mb_validate_array(const mb_array *array);

/* An array that must have the model's device, dtype and shape. */
mb_status mb_validate_twin(const mb_array *model, const mb_array *array);
/* For the kernels that have no float64, and no twin on the host. */
mb_status mb_require_narrow(const mb_array *array);
mb_status mb_require_gpu(const mb_array *array);

/* Floats, or for indices integers. */
mb_status mb_require_elements(mb_role role, const mb_array *array);

/* One array of at most MB_STRIDED_AXES axes, which need not be contiguous. */
mb_status mb_validate_strided(const mb_array *array);

/* The same, with a contiguous last axis. */
mb_status mb_validate_rows(const mb_array *array);
/* Of such an array that will be written. */
mb_status mb_require_distinct_elements(const mb_array *array);
mb_status mb_require_axes(const mb_array *array, int least);

mb_status mb_same_device(const mb_array *a, const mb_array *b);
mb_status mb_same_dtype(const mb_array *a, const mb_array *b);
/* The same dtype and shape. */
mb_status mb_alike(const mb_array *a, const mb_array *b);
/* Of the spans. Arrays that interleave count as apart only if they lie side by side, as slices of
 * one array's columns do. */
bool mb_overlap(const mb_array *a, const mb_array *b);
mb_status mb_require_own_place(const mb_array *input, const mb_array *out);
mb_status mb_require_same_or_apart(const mb_array *input, const mb_array *out);
mb_status mb_require_length(const char *what, int64_t length);
/* A pair of int32 for each of q's batch, if it is given. */
mb_status mb_validate_key_range(const mb_array *q, const mb_array *range);

enum { MB_PACK_HALVES = MB_PACK_BYTES / 2 }; /* 16-bit elements in a pack */

static inline bool mb_starts_on_pack(const mb_array *array) {
    return (uintptr_t)array->data % MB_PACK_BYTES == 0;
}

#endif
