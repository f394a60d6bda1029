#include "python/describe.h"

#include "core/base/dtype.h"
#include "core/ops/cost.h"
#include "core/ops/variants.h"
#include "python/arguments.h"
#include "python/call.h"
#include "python/errors.h"

static mb_signature signatures[MB_OP_COUNT];

typedef struct {
    mb_cost cost;
    size_t workspace_bytes;
    mb_phrase variant; /* empty when nothing would run, or there is no device to plan for */
} description;

static mb_status read_device(PyObject *given, int *device) {
    if (!PyArg_Parse(given, "i", device))
        return MB_CALLBACK_FAILED;
    return *device < MB_HOST ? MB_FAIL(MB_BAD_VALUE, "device must be a CUDA ordinal, or -1")
                             : MB_OK;
}

static mb_status work_out(mb_request *request, const mb_signature *signature, PyObject *const *args,
                          Py_ssize_t count, PyObject *keywords, description *found) {
    PyObject *slots[MB_MAX_SLOTS] = {0};
    mb_work work;
    mb_plan plan;
    MB_TRY(mb_bind(signature, args, count, keywords, slots));
    MB_TRY(mb_prepare(request, signature, slots, &work));
    int device = request->operands.queue.device;
    if (slots[signature->first_option + MB_DEVICE])
        MB_TRY(read_device(slots[signature->first_option + MB_DEVICE], &device));
    *found = (description){mb_cost_of(&work), mb_ops[work.op].workspace_bytes, {""}};
    if (device == MB_ANY_DEVICE || (device == MB_HOST && !mb_runs_on_host(work.op)) ||
        mb_is_idle(&work))
        return MB_OK;
    MB_TRY(mb_plan_on(device, &work, request->variant, &plan));
    found->workspace_bytes = plan.workspace_bytes;
    found->variant = mb_describe_plan(&plan);
    return MB_OK;
}

static PyObject *output_specs(const mb_call *call) {
    PyObject *specs = PyList_New(mb_ops[call->op].output_count);
    for (int k = 0; specs && k < mb_ops[call->op].output_count; k++) {
        const mb_array *out = call->outputs + k;
        PyObject *spec = Py_BuildValue("(Ns)", mb_shape_tuple(out), mb_dtypes[out->dtype].name);
        if (!spec || PyList_SetItem(specs, k, spec))
            Py_CLEAR(specs);
    }
    return specs;
}

static PyObject *describe(PyObject *module, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords) {
    const char *name;
    mb_op_id op;
    mb_request request;
    description found;
    (void)module;
    mb_status status =
        count ? mb_parse_text(args[0], "op", &name) : MB_FAIL(MB_BAD_TYPE, "missing argument 'op'");
    if (!status)
        status = mb_find_op(name, &op);
    if (status)
        return mb_raise(status, "describe");
    mb_begin_request(&request, &signatures[op], MB_FASTEST);
    status = work_out(&request, &signatures[op], args + 1, count - 1, keywords, &found);
    PyObject *result =
        status ? mb_raise(status, name)
               : Py_BuildValue("{sNsLsLsnsz}", "outputs", output_specs(&request.call), "bytes",
                               (long long)found.cost.bytes, "flops", (long long)found.cost.flops,
                               "workspace_bytes", (Py_ssize_t)found.workspace_bytes, "variant",
                               *found.variant.text ? found.variant.text : NULL);
    mb_end_request(&request);
    return result;
}

int mb_add_describe(PyObject *module) {
    static PyMethodDef functions[] = {
        {"describe", MB_METHOD(describe), METH_FASTCALL | METH_KEYWORDS, NULL}, {0}};
    for (mb_op_id op = 0; op < MB_OP_COUNT; op++)
        if (mb_make_signature(op, MB_DESCRIPTION, &signatures[op]))
            return -1;
    return PyModule_AddFunctions(module, functions);
}
