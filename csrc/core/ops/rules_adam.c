/* One parameter's step. lists.h keeps the parameters of a call apart. */
#include "core/ops/rules.h"

/* So that one tensor's blocks always fit in a grid. */
#define MAX_ADAM_NUMEL (INT64_C(1) << 40)

static mb_status check_scalar(const mb_array *param, const mb_array *scalar) {
    MB_TRY(mb_validate_array(scalar));
    if (scalar->dtype != MB_FLOAT32 || scalar->numel != 1)
        return MB_FAIL(MB_BAD_VALUE, "%s must be one float32", scalar->name);
    return mb_same_device(param, scalar);
}

static mb_status check_inputs(const mb_call *call) {
    const mb_array *param = call->inputs;
    MB_TRY(mb_validate_array(param));
    MB_TRY(mb_require_narrow(param));
    if (param->numel > MAX_ADAM_NUMEL)
        return MB_FAIL(MB_BAD_VALUE, "%s has more than 2**40 elements", param->name);
    for (int k = MB_GRAD; k <= MB_EXP_AVG_SQ; k++)
        MB_TRY(mb_validate_twin(param, param + k));
    if (!param[MB_MAX_EXP_AVG_SQ].absent)
        MB_TRY(mb_validate_twin(param, param + MB_MAX_EXP_AVG_SQ));
    for (int k = MB_STEP; k <= MB_LR_FACTOR; k++)
        if (!param[k].absent)
            MB_TRY(check_scalar(param, param + k));
    return MB_OK;
}

static void describe_work(const mb_call *call, mb_work *work) {
    work->adam = call->settings.adam;
    work->adam.eps = call->settings.scalar;
}

/* A GradScaler expects to find the gradient unscaled. */
static bool also_writes(const mb_call *call, int input) {
    return input == MB_GRAD && !call->inputs[MB_GRAD_SCALE].absent;
}

const mb_rules mb_adam_rules = {
    .check_inputs = check_inputs, .describe_work = describe_work, .also_writes = also_writes};
