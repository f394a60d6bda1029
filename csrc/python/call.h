/* One call of an op: from its bound arguments to valid work, and from that to a launch. */
#ifndef MB_PYTHON_CALL_H
#define MB_PYTHON_CALL_H

#include "python/operand.h"
#include "python/signature.h"

typedef struct {
    mb_operands operands;
    mb_call call;
    mb_variant variant;
    PyObject *results[MB_MAX_OUTPUTS]; /* owned */
} mb_request;

/* Call mb_end_request afterwards, even on failure. `variant` counts if the arguments name none. */
void mb_begin_request(mb_request *request, const mb_signature *signature, mb_variant variant);
void mb_end_request(mb_request *request);

/* Reads and validates the arguments, and makes the outputs that they do not give. */
mb_status mb_prepare(mb_request *request, const mb_signature *signature, PyObject *const *slots,
                     mb_work *work);
mb_status mb_plan_on(int device, const mb_work *work, mb_variant variant, mb_plan *plan);
/* The work and the rest of its list. It needs no GIL. */
mb_status mb_launch(mb_queue queue, const mb_work *work, mb_variant variant, bool wait);
/* With no elements there is nothing to do, but for sums to be zeroed or a step to be counted. */
static inline bool mb_is_idle(const mb_work *work) {
    const mb_family family = mb_ops[work->op].family;
    const bool sums = family == MB_REDUCTION || work->op == MB_CROSS_ENTROPY ||
                      (family == MB_ROW_GRADIENT && work->width);
    return work->numel == 0 && !sums && !mb_ops[work->op].takes_lists;
}

#endif
