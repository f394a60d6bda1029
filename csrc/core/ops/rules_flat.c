/* The families whose operands are all contiguous: elementwise, reduction and transposing. */
#include "core/ops/rules.h"

#include "core/base/dtype.h"

static mb_status holds_a_sum(const mb_array *input, const mb_array *out) {
    const mb_dtype real = mb_dtypes[input->dtype].real;
    if (out->dtype != real)
        return MB_FAIL(MB_BAD_TYPE, "out has dtype %s, but a sum of %s is a %s",
                       mb_dtypes[out->dtype].name, mb_dtypes[input->dtype].name,
                       mb_dtypes[real].name);
    if (out->numel != 1)
        return MB_FAIL(MB_BAD_VALUE, "out has shape %s, but a sum is one element",
                       mb_describe_shape(out).text);
    return MB_OK;
}

static mb_status check_inputs(const mb_call *call) {
    const mb_array *inputs = call->inputs;
    MB_TRY(mb_validate_array(inputs));
    if (mb_ops[call->op].family == MB_TRANSPOSING) {
        MB_TRY(mb_require_narrow(inputs));
        MB_TRY(mb_require_axes(inputs, 2));
    }
    for (int k = 1; k < mb_ops[call->op].input_count; k++)
        MB_TRY(mb_validate_twin(inputs, inputs + k));
    return MB_OK;
}

static void describe_output(const mb_call *call, int index, mb_array *out) {
    const mb_array *input = call->inputs;
    (void)index;
    if (input->shapeless && mb_ops[call->op].input_count > 1)
        input++;
    *out = *input;
    out->dtype = mb_result_dtype(call->op, input->dtype);
    if (mb_reduces(call->op)) {
        out->ndim = 0;
        out->numel = 1;
    } else if (mb_ops[call->op].family == MB_TRANSPOSING) {
        out->name = "x transposed";
        out->shape[0] = mb_width_of(input);
        memcpy(out->shape + 1, input->shape, (size_t)(input->ndim - 1) * sizeof(int64_t));
        (void)mb_set_layout(out, out->ndim, out->shape, NULL, 1);
    }
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    const mb_op *op = &mb_ops[call->op];
    const mb_array *inputs = call->inputs;
    MB_TRY(mb_validate_array(out));
    if (op->family == MB_TRANSPOSING) {
        mb_array turned;
        describe_output(call, 0, &turned);
        MB_TRY(mb_alike(&turned, out));
    }
    for (const mb_array *input = inputs; input < inputs + op->input_count; input++) {
        if (op->family == MB_REDUCTION)
            MB_TRY(holds_a_sum(input, out));
        MB_TRY(op->family == MB_ELEMENTWISE ? mb_alike(input, out)
                                            : mb_require_own_place(input, out));
        MB_TRY(mb_require_same_or_apart(input, out));
    }
    return MB_OK;
}

const mb_rules mb_flat_rules = {
    .check_inputs = check_inputs, .describe_output = describe_output, .check_output = check_output};
