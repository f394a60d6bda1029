#include "core/ops/validate.h"

static const mb_rules *rules_of(const mb_call *call) {
    static const mb_rules *const of_family[] = {
        [MB_ELEMENTWISE] = &mb_flat_rules,
        [MB_REDUCTION] = &mb_flat_rules,
        [MB_ROWWISE] = &mb_row_rules,
        [MB_ROW_GRADIENT] = &mb_row_rules,
        [MB_POINTWISE] = &mb_row_rules,
        [MB_CLASSIFYING] = &mb_row_rules,
        [MB_ROTARY] = &mb_rotary_rules,
        [MB_TRANSPOSING] = &mb_flat_rules,
        [MB_PRODUCT] = &mb_product_rules,
        [MB_PROJECTING] = &mb_projection_rules,
        [MB_ATTENDING] = &mb_attention_rules,
        [MB_UPDATING] = &mb_adam_rules,
        [MB_CACHING] = &mb_cache_rules,
        [MB_ATTENTION_GRADIENT] = &mb_attention_gradient_rules};
    return of_family[mb_ops[call->op].family];
}

bool mb_writes_input(const mb_call *call, int input) {
    const mb_role role = mb_ops[call->op].inputs[input].role;
    const mb_rules *rules = rules_of(call);
    return role == MB_UPDATED || role == MB_COUNTER ||
           (rules->also_writes && rules->also_writes(call, input));
}

mb_status mb_validate_inputs(const mb_call *call) {
    const mb_op *op = &mb_ops[call->op];
    for (int k = 0; k < op->input_count; k++) {
        const mb_array *input = call->inputs + k;
        MB_TRY(mb_require_elements(op->inputs[k].role, input));
        if (input->read_only && mb_writes_input(call, k))
            return MB_FAIL(MB_BAD_VALUE, "%s is read-only", input->name);
    }
    return rules_of(call)->check_inputs(call);
}

void mb_describe_output(const mb_call *call, int index, mb_array *out) {
    rules_of(call)->describe_output(call, index, out);
}

mb_status mb_validate_outputs(const mb_call *call) {
    const mb_op *op = &mb_ops[call->op];
    for (int index = 0; index < op->output_count; index++) {
        const mb_array *out = call->outputs + index;
        MB_TRY(mb_require_elements(op->outputs[index].role, out));
        if (out->read_only)
            return MB_FAIL(MB_BAD_VALUE, "%s is read-only", out->name);
        for (int k = 0; k < op->input_count; k++)
            MB_TRY(mb_same_device(call->inputs + k, out));
        MB_TRY(rules_of(call)->check_output(call, out));
        for (const mb_array *earlier = call->outputs; earlier < out; earlier++)
            MB_TRY(mb_require_own_place(earlier, out));
    }
    return MB_OK;
}

mb_status mb_validate_device(const mb_call *call) {
    return mb_runs_on_host(call->op) ? MB_OK : mb_require_gpu(call->inputs);
}

void mb_describe_work(const mb_call *call, mb_work *work) {
    const mb_op *op = &mb_ops[call->op];
    const mb_array *first = call->inputs;
    *work = (mb_work){.op = call->op,
                      .dtype = first->dtype,
                      .numel = mb_multiplies(call->op) ? call->outputs->numel : first->numel,
                      .in = {first->data, first->data},
                      .scalar = call->settings.scalar,
                      .width = mb_width_of(first),
                      .list = work,
                      .list_length = 1};
    for (int k = 1; k < op->input_count; k++) {
        work->in[k] = call->inputs[k].data;
        if (op->inputs[k].role == MB_WEIGHT)
            work->weight = work->in[k];
        if (op->inputs[k].role == MB_BIAS)
            work->bias = work->in[k];
    }
    for (int k = 0; k < op->output_count; k++)
        work->out[k] = call->outputs[k].data;
    if (rules_of(call)->describe_work)
        rules_of(call)->describe_work(call, work);
}
