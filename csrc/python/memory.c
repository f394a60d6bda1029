#include "python/memory.h"

#include <malloc.h>

#include "core/ops/audit.h"
#include "python/arguments.h"
#include "python/errors.h"
#include "python/view.h"

#define WITHOUT_GIL(status, call)                                                                  \
    PyThreadState *thread = PyEval_SaveThread();                                                   \
    const mb_status status = (call);                                                               \
    PyEval_RestoreThread(thread)

static PyObject *none_unless(mb_status status) {
    return status ? mb_raise(status, NULL) : Py_NewRef(Py_None);
}

static int to_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *fill(PyObject *module, PyObject *args) {
    mb_array array;
    uint64_t seed;
    (void)module;
    if (!PyArg_ParseTuple(args, "O&K", mb_to_array, &array, &seed))
        return NULL;
    return none_unless(
        mb_backend_of(array.device)->fill((mb_queue){array.device, NULL}, &array, seed));
}

static PyObject *set_bytes(PyObject *module, PyObject *args) {
    mb_queue queue;
    void *data;
    int value;
    long long count;
    (void)module;
    if (!PyArg_ParseTuple(args, "O&O&iL", mb_to_queue, &queue, to_address, &data, &value, &count))
        return NULL;
    return none_unless(mb_backend_of(queue.device)->set_bytes(queue, data, value, count));
}

static PyObject *copy_bytes(PyObject *module, PyObject *args) {
    mb_queue queue;
    void *to, *from;
    long long count;
    (void)module;
    if (!PyArg_ParseTuple(args, "O&O&O&L", mb_to_queue, &queue, to_address, &to, to_address, &from,
                          &count))
        return NULL;
    /* With the GIL held, the copy shows what a candidate's own threads have done so far. */
    if (queue.device == MB_HOST)
        return none_unless(mb_backend_of(MB_HOST)->copy(queue, to, from, count));
    WITHOUT_GIL(status, mb_backend_of(queue.device)->copy(queue, to, from, count));
    return none_unless(status);
}

static PyObject *synchronize(PyObject *module, PyObject *pair) {
    mb_queue queue;
    (void)module;
    if (!mb_to_queue(pair, &queue))
        return NULL;
    WITHOUT_GIL(status, mb_backend_of(queue.device)->synchronize(queue));
    return none_unless(status);
}

static PyObject *drain(PyObject *module, PyObject *args) {
    int device;
    (void)module;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    WITHOUT_GIL(status, mb_backend_of(device)->drain(device));
    return none_unless(status);
}

static PyObject *cache_window(PyObject *module, PyObject *args) {
    mb_queue queue;
    int clear;
    int64_t bytes;
    (void)module;
    if (!PyArg_ParseTuple(args, "O&p", mb_to_queue, &queue, &clear))
        return NULL;
    const mb_status status = mb_backend_of(queue.device)->cache_window(queue, clear, &bytes);
    return status ? mb_raise(status, NULL) : PyLong_FromLongLong(bytes);
}

/* While it is on, glibc's malloc fills what it gives out with 0xFE, which is no plausible number.
 */
static PyObject *dirty_heap(PyObject *module, PyObject *on) {
    (void)module;
    (void)mallopt(M_PERTURB, on == Py_True);
    Py_RETURN_NONE;
}

static PyObject *run_probe(PyObject *args, bool chasing) {
    mb_array zeros;
    mb_probe probe = {0};
    if (!PyArg_ParseTuple(args, "O&L|K", mb_to_array, &zeros, &probe.repeats, &probe.seed))
        return NULL;
    probe.data = zeros.data;
    probe.bytes = mb_array_bytes(&zeros);
    if (probe.bytes < MB_CHASE_LINE_BYTES || (chasing && probe.bytes & (probe.bytes - 1)))
        return PyErr_Format(PyExc_ValueError,
                            "a probe needs a line or more; a chase, a power of two");
    const mb_backend *backend = mb_backend_of(zeros.device);
    return none_unless(
        (chasing ? backend->chase : backend->reread)((mb_queue){zeros.device, NULL}, &probe));
}

static PyObject *reread(PyObject *module, PyObject *args) {
    (void)module;
    return run_probe(args, false);
}

static PyObject *chase(PyObject *module, PyObject *args) {
    (void)module;
    return run_probe(args, true);
}

/* Gives how many there were, or -1. */
static int read_numbers(PyObject *sequence, int64_t numbers[MB_STRIDED_DIMS]) {
    const Py_ssize_t count = PySequence_Size(sequence);
    if (count > MB_STRIDED_DIMS)
        PyErr_Format(PyExc_ValueError, "arrays of over %d strided axes cannot be compared",
                     MB_STRIDED_DIMS);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        numbers[i] = item ? PyLong_AsLongLong(item) : -1;
        Py_XDECREF(item);
    }
    return PyErr_Occurred() ? -1 : (int)count;
}

/* From (address, strides, element), where the element is a dtype's name or an integer's bytes. */
static int to_strided(PyObject *triple, void *address) {
    mb_strided *array = address;
    PyObject *strides, *element;
    if (!PyArg_Parse(triple, "(O&OO)", to_address, &array->data, &strides, &element) ||
        read_numbers(strides, array->strides) < 0)
        return 0;
    if (PyLong_Check(element))
        return PyArg_Parse(element, "i", &array->integer_bytes);
    const mb_status status = mb_parse_dtype(element, &array->dtype);
    return status ? mb_raise(status, NULL) != NULL : 1;
}

/* Gives the tally's fields, in order. */
static PyObject *walk_pair(PyObject *module, PyObject *args) {
    mb_queue queue;
    PyObject *shape;
    mb_pairing pairing = {.numel = 1};
    mb_array scratch;
    mb_pair_tally total;
    int task;
    (void)module;
    if (!PyArg_ParseTuple(args, "O&iO(O&O&O&)(ddddK)O&", mb_to_queue, &queue, &task, &shape,
                          to_strided, &pairing.got, to_strided, &pairing.expected, to_strided,
                          &pairing.spread, &pairing.rtol, &pairing.atol, &pairing.gain,
                          &pairing.noise, &pairing.seed, mb_to_array, &scratch))
        return NULL;
    pairing.task = (mb_pair_task)task;
    pairing.ndim = read_numbers(shape, pairing.shape);
    if (pairing.ndim < 0)
        return NULL;
    for (int axis = 0; axis < pairing.ndim; axis++)
        pairing.numel *= pairing.shape[axis];
    WITHOUT_GIL(status,
                mb_walk_pair(mb_backend_of(queue.device), queue, &pairing, scratch.data, &total));
    if (status)
        return mb_raise(status, NULL);
    return Py_BuildValue("(ddddddddddddddddd)", total.max_abs_error, total.max_rel_error,
                         total.largest, total.finite, total.squares, total.squared_errors,
                         total.wrong, total.lost, total.shares, total.squared_shares,
                         total.agreement, total.weight, total.sum, total.nonzero, total.exponents,
                         total.fractions, total.descents);
}

/* Gives (wrong outputs, whether the inputs changed, largest error, largest relative error). */
static PyObject *audit(PyObject *module, PyObject *args) {
    const char *name;
    mb_queue queue;
    mb_array inputs[MB_PRIMITIVE_INPUTS], out;
    uint64_t seeds[MB_PRIMITIVE_INPUTS];
    mb_call call = {.inputs = inputs, .outputs = &out};
    mb_tally total;
    (void)module;
    if (!PyArg_ParseTuple(args, "sO&(O&O&)(KK)O&d", &name, mb_to_queue, &queue, mb_to_array,
                          &inputs[0], mb_to_array, &inputs[1], &seeds[0], &seeds[1], mb_to_array,
                          &out, &call.settings.scalar))
        return NULL;
    if (mb_find_op(name, &call.op))
        return mb_raise(MB_BAD_VALUE, NULL);
    WITHOUT_GIL(status, mb_audit_call(mb_backend_of(queue.device), queue, &call, seeds, &total));
    if (status)
        return mb_raise(status, NULL);
    return Py_BuildValue("(LNdd)", (long long)total.wrong_outputs,
                         PyBool_FromLong(total.changed_inputs > 0), total.max_abs_error,
                         total.max_rel_error);
}

int mb_add_memory(PyObject *module) {
    static PyMethodDef functions[] = {
        {"fill", fill, METH_VARARGS, NULL},
        {"set_bytes", set_bytes, METH_VARARGS, NULL},
        {"copy_bytes", copy_bytes, METH_VARARGS, NULL},
        {"synchronize", synchronize, METH_O, NULL},
        {"drain", drain, METH_VARARGS, NULL},
        {"reread", reread, METH_VARARGS, NULL},
        {"chase", chase, METH_VARARGS, NULL},
        {"cache_window", cache_window, METH_VARARGS, NULL},
        {"dirty_heap", dirty_heap, METH_O, NULL},
        {"walk_pair", walk_pair, METH_VARARGS, NULL},
        {"audit", audit, METH_VARARGS, NULL},
        {0},
    };
    if (PyModule_AddFunctions(module, functions))
        return -1;
    return PyModule_AddIntConstant(module, "TALLY_BYTES", MB_TALLY_COUNT * sizeof(mb_pair_tally));
}
