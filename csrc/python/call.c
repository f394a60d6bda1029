#include "python/call.h"

#include "core/ops/plan.h"
#include "core/ops/validate.h"
#include "core/ops/variants.h"
#include "python/arguments.h"
#include "python/settings.h"
#include "python/view.h"

void mb_begin_request(mb_request *request, const mb_signature *signature, mb_variant variant) {
    mb_start_operands(&request->operands, signature->describes);
    request->call.op = signature->op;
    request->call.inputs = request->operands.arrays;
    request->call.outputs = request->operands.arrays + mb_ops[signature->op].input_count;
    request->variant = variant;
    memset(request->results, 0, sizeof request->results);
}

void mb_end_request(mb_request *request) {
    for (int k = 0; k < MB_MAX_OUTPUTS; k++)
        Py_XDECREF(request->results[k]);
    mb_release_operands(&request->operands);
}

mb_status mb_prepare(mb_request *request, const mb_signature *signature, PyObject *const *slots,
                     mb_work *work) {
    const mb_op *op = &mb_ops[signature->op];
    PyObject *const *options = slots + signature->first_option, *out = options[MB_OUT];
    mb_call *call = &request->call;
    MB_TRY(mb_parse_settings(op, slots + op->input_count, &call->settings));
    if (options[MB_VARIANT]) {
        const char *name;
        MB_TRY(mb_parse_text(options[MB_VARIANT], "variant", &name));
        MB_TRY(mb_parse_variant(call->op, name, &request->variant, &call->settings.tiling));
    }
    MB_TRY(mb_read_operands(
        &request->operands, call->op, slots, out,
        (mb_operand_options){options[MB_STREAM], options[MB_NUMEL], options[MB_DTYPE]}));
    MB_TRY(mb_validate_inputs(call));
    if (op->returns_slices && out && !mb_is_view(out) && !PyMapping_Check(out))
        return MB_FAIL(MB_BAD_TYPE, "out cannot be indexed, so it cannot be cut into the results");
    if (call->settings.accumulates && !out)
        return MB_FAIL(MB_BAD_TYPE, "accumulate=True adds to out, so out must be given");
    if (call->settings.key_heads && out && mb_is_view(out))
        return MB_FAIL(MB_BAD_TYPE, "with key_heads the results have strides, which a view lacks");
    if (!out)
        MB_TRY(mb_add_outputs(&request->operands, call, request->results));
    MB_TRY(mb_validate_outputs(call));
    MB_TRY(mb_claim_written(&request->operands, call));
    if (!signature->describes) {
        MB_TRY(mb_validate_device(call));
        MB_TRY(mb_draw_seed(&call->settings));
    }
    mb_describe_work(call, work);
    return MB_OK;
}

mb_status mb_plan_on(int device, const mb_work *work, mb_variant variant, mb_plan *plan) {
    const mb_device_facts *facts;
    MB_TRY(mb_backend_of(device)->facts(device, &facts));
    return mb_make_plan(facts, work, variant, plan);
}

mb_status mb_launch(mb_queue queue, const mb_work *work, mb_variant variant, bool wait) {
    const mb_backend *backend = mb_backend_of(queue.device);
    mb_plan plan;
    if (mb_is_idle(work))
        return MB_OK;
    for (const mb_work *end = work + work->list_length; work < end; work += plan.work.list_length) {
        MB_TRY(mb_plan_on(queue.device, work, variant, &plan));
        MB_TRY(backend->run(queue, &plan));
    }
    return wait ? backend->synchronize(queue) : MB_OK;
}
