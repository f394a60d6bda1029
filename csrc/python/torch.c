#include "python/torch.h"

#include "core/base/dtype.h"
#include "python/arguments.h"
#include "python/dlpack.h"
#include "python/errors.h"
#include "python/interop.h"

/* An attribute or method of tensors. A plain tensor's is looked up only once. */
typedef struct {
    PyObject *name, *descriptor;
} member;

static struct {
    PyTypeObject *tensor_type;
    const dl_exchange *exchange;
    PyObject *is_grad_enabled, *increment_version, *empty_like, *dtypes[MB_DTYPE_COUNT];
    PyObject *is_inference_mode, *new_empty, *dtype_keyword;
    member requires_grad, version, is_neg, numel, is_inference, storage_offset;
    PyObject *forward_ad, *dual_level, *dispatch,
        *in_dispatch_mode; /* two namespaces, and a key of each */
} torch;

/* No GPU's memory lies below this, and no offset into a tensor reaches it. */
#define LOW_ADDRESSES (UINT64_C(1) << 46)

static bool keep(PyObject **place, PyObject *owner, const char *attribute) {
    Py_XSETREF(*place, owner ? PyObject_GetAttrString(owner, attribute)
                             : PyUnicode_InternFromString(attribute));
    return *place != NULL;
}

static bool keep_member(member *place, PyObject *type, const char *name) {
    return keep(&place->name, NULL, name) && keep(&place->descriptor, type, name) &&
           Py_TYPE(place->descriptor)->tp_descr_get;
}

static PyObject *get(PyObject *tensor, member attribute) {
    if (!Py_IS_TYPE(tensor, torch.tensor_type))
        return PyObject_GetAttr(tensor, attribute.name);
    return Py_TYPE(attribute.descriptor)
        ->tp_descr_get(attribute.descriptor, tensor, (PyObject *)torch.tensor_type);
}

static PyObject *ask(PyObject *tensor, member method) {
    return Py_IS_TYPE(tensor, torch.tensor_type)
               ? PyObject_Vectorcall(method.descriptor, &tensor, 1, NULL)
               : PyObject_CallMethodNoArgs(tensor, method.name);
}

static bool keep_namespace(PyObject **place, const char *name) {
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
    return module && keep(place, module, "__dict__");
}

static bool learn_modes(PyObject *module, PyObject *type) {
    return keep_member(&torch.numel, type, "numel") &&
           keep_member(&torch.version, type, "_version") &&
           keep(&torch.is_inference_mode, module, "is_inference_mode_enabled") &&
           keep_member(&torch.is_inference, type, "is_inference") &&
           keep_member(&torch.storage_offset, type, "storage_offset") &&
           keep_namespace(&torch.forward_ad, "torch.autograd.forward_ad") &&
           keep(&torch.dual_level, NULL, "_current_level") &&
           keep_namespace(&torch.dispatch, "torch.utils._python_dispatch") &&
           keep(&torch.in_dispatch_mode, NULL, "_is_in_torch_dispatch_mode");
}

static bool learn(PyObject *module) {
    static PyObject *type, *capsule, *internals;
    if (!keep(&type, module, "Tensor") || !PyType_Check(type) ||
        !keep(&capsule, type, "__dlpack_c_exchange_api__") || !keep(&internals, module, "_C") ||
        !keep(&torch.increment_version, internals, "_increment_version") ||
        !keep(&torch.is_grad_enabled, module, "is_grad_enabled") ||
        !keep(&torch.empty_like, module, "empty_like") ||
        !keep_member(&torch.requires_grad, type, "requires_grad") ||
        !keep_member(&torch.is_neg, type, "is_neg") || !keep(&torch.new_empty, NULL, "new_empty") ||
        !learn_modes(module, type))
        return false;
    for (int i = 0; i < MB_DTYPE_COUNT; i++)
        if (!keep(&torch.dtypes[i], module, mb_dtypes[i].name))
            return false;
    torch.exchange = PyCapsule_GetPointer(capsule, DL_EXCHANGE_CAPSULE);
    while (torch.exchange && torch.exchange->version.major != 1)
        torch.exchange = torch.exchange->older;
    if (!torch.exchange || !torch.exchange->describe)
        return false;
    torch.dtype_keyword = Py_BuildValue("(s)", "dtype");
    if (!torch.dtype_keyword)
        return false;
    torch.tensor_type = (PyTypeObject *)type;
    return true;
}

bool mb_is_torch(PyObject *object) {
    if (!torch.tensor_type) {
        PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
        if (!module || !learn(module)) {
            PyErr_Clear();
            return false;
        }
    }
    return PyObject_TypeCheck(object, torch.tensor_type);
}

static mb_status truth_of(PyObject *answer, bool *truth) {
    *truth = answer == Py_True;
    Py_XDECREF(answer);
    return answer ? MB_OK : MB_CALLBACK_FAILED;
}

/* A flag that this torch lacks counts as set, which is only slower. */
mb_status mb_torch_may_be_watched(PyObject *tensor, bool *watched) {
    PyObject *level = PyDict_GetItem(torch.forward_ad, torch.dual_level);
    *watched = !level || !PyLong_Check(level) || PyLong_AsLong(level) >= 0 ||
               PyDict_GetItem(torch.dispatch, torch.in_dispatch_mode) != Py_False;
    if (*watched)
        return MB_OK;
    /* Under jit.trace a length is a tensor. Asking so takes a fraction of the direct question. */
    PyObject *length = ask(tensor, torch.numel);
    *watched = length && !PyLong_Check(length);
    Py_XDECREF(length);
    return length ? MB_OK : MB_CALLBACK_FAILED;
}

mb_status mb_refuse_watched(PyObject *tensor, const char *name) {
    PyObject *reason = mb_call_interop("why_watched", "(O)", tensor);
    const char *text = reason ? PyUnicode_AsUTF8(reason) : NULL;
    const mb_status status = !text   ? MB_CALLBACK_FAILED
                             : *text ? MB_FAIL(MB_WATCHED, "%s %s", name, text)
                                     : MB_OK;
    Py_XDECREF(reason);
    return status;
}

/* A wrapper has a null storage, so the address of a slice of one is just its offset. */
static mb_status require_storage(PyObject *object, const mb_array *array) {
    if ((uintptr_t)array->data >= LOW_ADDRESSES || array->numel == 0)
        return MB_OK;
    PyObject *answer = ask(object, torch.storage_offset);
    const long long offset = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    if (offset < 0)
        return MB_CALLBACK_FAILED;
    if ((uintptr_t)array->data != (uintptr_t)offset * (uintptr_t)mb_dtypes[array->dtype].size)
        return MB_OK;
    return MB_FAIL(
        MB_BAD_VALUE,
        "%s is a %.60s with no memory of its own (a null pointer); pass the plain tensor "
        "that holds its data",
        array->name, Py_TYPE(object)->tp_name);
}

/* An inference tensor has no version. That is the quicker test, but slow when it fails, so it is
 * given up after the first such tensor. */
static bool surely_has_version(PyObject *tensor) {
    static bool has_failed;
    if (has_failed)
        return false;
    PyObject *version = get(tensor, torch.version);
    has_failed = !version;
    if (has_failed)
        PyErr_Clear();
    Py_XDECREF(version);
    return !has_failed;
}

mb_status mb_require_writable_torch(PyObject *tensor, const char *name) {
    bool is_inference, allowed;
    if (surely_has_version(tensor))
        return MB_OK;
    MB_TRY(truth_of(ask(tensor, torch.is_inference), &is_inference));
    if (!is_inference)
        return MB_OK;
    MB_TRY(truth_of(PyObject_CallNoArgs(torch.is_inference_mode), &allowed));
    if (allowed)
        return MB_OK;
    PyErr_Format(PyExc_RuntimeError,
                 "%s is an inference tensor, which torch lets be written only in inference mode; "
                 "clone it",
                 name);
    return MB_CALLBACK_FAILED;
}

mb_status mb_read_new_torch(PyObject *object, mb_array *array) {
    dl_tensor tensor;
    if (torch.exchange->describe(object, &tensor))
        return MB_FAIL(MB_BAD_TYPE, "%s is not a dense cpu or cuda tensor: %s", array->name,
                       mb_take_exception().text);
    MB_TRY(mb_read_dl_tensor(&tensor, array));
    return require_storage(object, array);
}

static mb_status refuse_tracked(PyObject *object, const char *name) {
    bool tracked;
    MB_TRY(truth_of(get(object, torch.requires_grad), &tracked));
    if (tracked)
        MB_TRY(truth_of(PyObject_CallNoArgs(torch.is_grad_enabled), &tracked));
    if (tracked)
        return MB_FAIL(MB_WATCHED,
                       "%s requires grad, which this call cannot give it; detach it or use "
                       "torch.no_grad()",
                       name);
    return MB_OK;
}

mb_status mb_require_constant(PyObject *setting, const char *name) {
    bool watched;
    if (PyFloat_CheckExact(setting) || PyLong_CheckExact(setting) || !mb_is_torch(setting))
        return MB_OK;
    mb_status status = refuse_tracked(setting, name);
    if (!status)
        status = mb_torch_may_be_watched(setting, &watched);
    if (!status && watched)
        status = mb_refuse_watched(setting, name);
    return status == MB_WATCHED ? MB_BAD_VALUE : status; /* an operator takes only a number too */
}

mb_status mb_read_torch(PyObject *object, mb_array *array) {
    bool negated;
    MB_TRY(refuse_tracked(object, array->name));
    MB_TRY(truth_of(ask(object, torch.is_neg), &negated));
    if (negated)
        return MB_FAIL(MB_BAD_VALUE, "%s is a lazily negated view; call resolve_neg() on it",
                       array->name);
    return mb_read_new_torch(object, array);
}

mb_status mb_torch_stream(int device, void **stream) {
    return torch.exchange->current_stream(DL_CUDA, device, stream) ? MB_CALLBACK_FAILED : MB_OK;
}

PyObject *mb_new_torch(PyObject *like, const mb_array *model, const mb_array *wanted,
                       bool keeps_layout) {
    if ((model->contiguous || keeps_layout) && wanted->dtype == model->dtype &&
        wanted->ndim == model->ndim &&
        !memcmp(wanted->shape, model->shape, (size_t)model->ndim * sizeof(int64_t)))
        return PyObject_CallOneArg(torch.empty_like, like); /* the quicker call */
    PyObject *arguments[] = {like, mb_shape_tuple(wanted), torch.dtypes[wanted->dtype]};
    PyObject *tensor =
        arguments[1] ? PyObject_VectorcallMethod(torch.new_empty, arguments, 2, torch.dtype_keyword)
                     : NULL;
    Py_XDECREF(arguments[1]);
    return tensor;
}

mb_status mb_mark_torch_written(PyObject *tensors) {
    bool unused;
    return truth_of(PyObject_CallOneArg(torch.increment_version, tensors), &unused);
}
