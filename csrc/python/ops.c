#include "python/ops.h"

#include "python/call.h"
#include "python/errors.h"
#include "python/interop.h"
#include "python/lists.h"

typedef struct {
    mb_signature signature;
    mb_variant variant; /* MB_CUB, in a primitive's private twin */
    bool is_kernel;     /* of a torch operator: it is never diverted, and cuts no slices */
    PyMethodDef method;
    char name[32], doc[2048];
} entry;

/* For each op, NULL or what takes the calls that torch must see. */
static PyObject *diversions[MB_OP_COUNT];

static mb_status run_one(mb_request *request, const mb_signature *signature,
                         PyObject *const *slots) {
    mb_work work;
    MB_TRY(mb_prepare(request, signature, slots, &work));
    /* A launch blocks when its queue is full, and on the host it does the whole job. */
    PyThreadState *thread = PyEval_SaveThread();
    const mb_status status =
        mb_launch(request->operands.queue, &work, request->variant, request->operands.must_wait);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *gather(const entry *self, const mb_request *request) {
    PyObject *const *results = request->results;
    const mb_settings *settings = &request->call.settings;
    const mb_op *op = &mb_ops[self->signature.op];
    if (op->output_count == 0)
        Py_RETURN_NONE;
    if (op->returns_slices && !self->is_kernel)
        return mb_call_interop("slices", "(OLL)", results[0], (long long)settings->heads,
                               (long long)settings->key_heads);
    if (op->output_count == 1)
        return Py_NewRef(results[0]);
    PyObject *all = PyTuple_New(op->output_count);
    for (int k = 0; all && k < op->output_count; k++)
        PyTuple_SET_ITEM(all, k, Py_NewRef(results[k]));
    return all;
}

static PyObject *call(PyObject *holder, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords) {
    const entry *self = PyModule_GetState(holder);
    const mb_signature *signature = &self->signature;
    const mb_op *op = &mb_ops[signature->op];
    PyObject *slots[MB_MAX_SLOTS] = {0};
    mb_request request;
    mb_begin_request(&request, signature, self->variant);
    mb_status status = mb_bind(signature, args, count, keywords, slots);
    if (!status)
        status = (op->takes_lists ? mb_run_lists : run_one)(&request, signature, slots);
    if (!status)
        status = mb_publish(&request.operands, signature->op, request.results);
    PyObject *diversion = status == MB_WATCHED && !self->is_kernel && self->variant != MB_CUB
                              ? diversions[signature->op]
                              : NULL;
    Py_XINCREF(diversion); /* it may be replaced while it runs */
    PyObject *result = diversion ? PyObject_Vectorcall(diversion, args, (size_t)count, keywords)
                       : status  ? mb_raise(status, self->name)
                                 : gather(self, &request);
    Py_XDECREF(diversion);
    mb_end_request(&request);
    return result;
}

/* The entry lives in a module object of its own, which Python passes to call(). A function bound to
 * a module prints and pickles as a plain function. */
static PyObject *new_function(PyObject *module, mb_op_id op, mb_variant variant, bool is_kernel) {
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT, .m_name = "membench._core.op", .m_size = sizeof(entry)};
    PyObject *holder = PyModule_Create(&definition);
    if (!holder)
        return NULL;
    entry *self = PyModule_GetState(holder);
    self->variant = variant;
    self->is_kernel = is_kernel;
    self->method =
        (PyMethodDef){self->name, MB_METHOD(call), METH_FASTCALL | METH_KEYWORDS, self->doc};
    snprintf(self->name, sizeof self->name, "%s%s", variant == MB_CUB ? "cub_" : "",
             mb_ops[op].name);
    const mb_purpose purpose = is_kernel ? MB_OPERATOR_KERNEL : MB_FUNCTION;
    const bool named = mb_make_signature(op, purpose, &self->signature) == MB_OK;
    if (named)
        mb_write_doc(&self->signature, self->name, self->doc, sizeof self->doc);
    PyObject *home = named ? PyModule_GetNameObject(module) : NULL;
    PyObject *function = home ? PyCFunction_NewEx(&self->method, holder, home) : NULL;
    Py_XDECREF(home);
    Py_DECREF(holder);
    return function;
}

static int add_function(PyObject *module, mb_op_id op, mb_variant variant) {
    PyObject *function = new_function(module, op, variant, false);
    if (!function)
        return -1;
    const entry *self = PyModule_GetState(PyCFunction_GetSelf(function));
    const int added = PyModule_AddObjectRef(module, self->name, function);
    Py_DECREF(function);
    return added;
}

static PyObject *kernel_of(PyObject *module, PyObject *args) {
    const char *name;
    mb_op_id op;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    const mb_status status = mb_find_op(name, &op);
    return status ? mb_raise(status, NULL) : new_function(module, op, MB_FASTEST, true);
}

static PyObject *divert(PyObject *module, PyObject *args) {
    const char *name;
    PyObject *function;
    mb_op_id op;
    (void)module;
    if (!PyArg_ParseTuple(args, "sO", &name, &function))
        return NULL;
    const mb_status status = mb_find_op(name, &op);
    if (status)
        return mb_raise(status, NULL);
    Py_XSETREF(diversions[op], Py_NewRef(function));
    Py_RETURN_NONE;
}

int mb_add_ops(PyObject *module) {
    static PyMethodDef functions[] = {
        {"kernel_of", kernel_of, METH_VARARGS, NULL}, {"divert", divert, METH_VARARGS, NULL}, {0}};
    for (mb_op_id op = 0; op < MB_OP_COUNT; op++)
        if (add_function(module, op, MB_FASTEST) ||
            (mb_is_primitive(op) && add_function(module, op, MB_CUB)))
            return -1;
    return PyModule_AddFunctions(module, functions);
}
