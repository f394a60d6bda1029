#include "python/operand.h"

#include "backend/locate.h"
#include "core/base/dtype.h"
#include "core/ops/validate.h"
#include "python/arguments.h"
#include "python/dlpack.h"
#include "python/interop.h"
#include "python/numpy.h"
#include "python/torch.h"
#include "python/view.h"

void mb_start_operands(mb_operands *operands, bool describes) {
    operands->describes = describes;
    operands->must_wait = false;
    operands->kept = operands->written = NULL;
}

/* A producer's deleter may be Python code, which would lose a pending exception. */
void mb_release_operands(mb_operands *operands) {
    PyObject *kind, *value, *traceback;
    Py_XDECREF(operands->written);
    if (!operands->kept)
        return;
    PyErr_Fetch(&kind, &value, &traceback);
    Py_DECREF(operands->kept);
    PyErr_Restore(kind, value, traceback);
}

static mb_status add_to_list(PyObject **list, PyObject *object) {
    if (!*list)
        *list = PyList_New(0);
    return *list && PyList_Append(*list, object) == 0 ? MB_OK : MB_CALLBACK_FAILED;
}

mb_status mb_keep(mb_operands *operands, PyObject *object) {
    const mb_status status = object ? add_to_list(&operands->kept, object) : MB_CALLBACK_FAILED;
    Py_XDECREF(object);
    return status;
}

static mb_kind kind_of(PyObject *object, bool describes) {
    if (!object)
        return MB_ABSENT;
    if (describes && PyTuple_Check(object))
        return MB_SPEC;
    if (PyLong_Check(object))
        return MB_RAW;
    if (mb_is_view(object))
        return MB_VIEW;
    if (mb_is_numpy(object))
        return MB_NUMPY;
    return mb_is_torch(object) ? MB_TORCH : MB_FOREIGN;
}

static int append(mb_operands *operands, PyObject *object, const char *name) {
    const int index = operands->count++;
    mb_array *array = &operands->arrays[index];
    operands->objects[index] = object;
    operands->kinds[index] = kind_of(object, operands->describes);
    array->name = name;
    array->device = MB_ANY_DEVICE;
    array->read_only = array->shapeless = false;
    array->absent = !object;
    array->data = NULL;
    array->numel = array->ndim = 0;
    array->contiguous = true; /* so that one that is absent reads as an empty array */
    return index;
}

static mb_status read_raw(PyObject *address, mb_operand_options options, bool holds_sum,
                          mb_array *array) {
    int64_t numel;
    if (!options.numel || !options.dtype)
        return MB_FAIL(
            MB_BAD_TYPE,
            "%s is an integer, so a raw pointer, and needs numel= and dtype=", array->name);
    MB_TRY(mb_parse_address(address, array->name, &array->data));
    MB_TRY(mb_parse_length(options.numel, "numel", &numel));
    MB_TRY(mb_parse_dtype(options.dtype, &array->dtype));
    if (holds_sum)
        array->dtype = mb_dtypes[array->dtype].real;
    MB_TRY(mb_set_layout(array, holds_sum ? 0 : 1, &numel, NULL, 1));
    array->shapeless = true;
    return mb_locate(array);
}

/* A spec lives nowhere. Its address is aligned, and further from the others than any array is long.
 */
static void imagine(mb_array *array, int index) {
    array->device = MB_ANY_DEVICE;
    array->read_only = false;
    array->data = (void *)((uintptr_t)(index + 1) * MB_MAX_NUMEL * sizeof(double));
}

static mb_status read_spec(PyObject *spec, int index, mb_array *array) {
    int ndim;
    int64_t lengths[MB_MAX_DIMS];
    const char *dtype;
    if (PyTuple_GET_SIZE(spec) != 2)
        return MB_FAIL(MB_BAD_TYPE, "%s must be an array or (shape, dtype)", array->name);
    MB_TRY(mb_parse_lengths(PyTuple_GET_ITEM(spec, 0), "shape", &ndim, lengths));
    MB_TRY(mb_parse_text(PyTuple_GET_ITEM(spec, 1), "dtype", &dtype));
    MB_TRY(mb_find_dtype(dtype, true, &array->dtype));
    imagine(array, index);
    return mb_set_layout(array, ndim, lengths, NULL, 1);
}

/* Foreign arrays are left for later: exporting one needs the stream. */
static mb_status read_native(mb_operands *operands, int index) {
    PyObject *object = operands->objects[index];
    mb_array *array = &operands->arrays[index];
    const char *name = array->name;
    if (operands->kinds[index] == MB_TORCH)
        return mb_read_torch(object, array);
    if (operands->kinds[index] == MB_NUMPY)
        return mb_read_numpy(object, array);
    if (operands->kinds[index] == MB_SPEC)
        return read_spec(object, index, array);
    if (operands->kinds[index] == MB_VIEW) {
        *array = *mb_view_array(object);
        array->name = name;
    }
    return MB_OK;
}

/* An export is a DLPack capsule or, from __cuda_array_interface__, a view. */
static mb_status read_foreign(mb_operands *operands, int index, bool is_output) {
    mb_array *array = &operands->arrays[index];
    const char *name = array->name;
    PyObject *exported;
    int read_only, must_wait;
    bool is_copy = false;
    PyObject *answer = mb_call_interop("export", "(OsN)", operands->objects[index], name,
                                       PyLong_FromVoidPtr(operands->queue.stream));
    MB_TRY(mb_keep(operands, answer));
    if (!PyArg_ParseTuple(answer, "Opp", &exported, &read_only, &must_wait))
        return MB_CALLBACK_FAILED;
    if (mb_is_view(exported))
        *array = *mb_view_array(exported);
    else
        MB_TRY(mb_read_capsule(exported, array, &is_copy));
    array->name = name;
    array->read_only |= read_only;
    operands->must_wait |= must_wait || is_copy;
    if (is_copy && is_output)
        return MB_FAIL(MB_BAD_VALUE, "%s exports only a copy of itself, so it cannot be written",
                       name);
    return MB_OK;
}

static int device_of(const mb_operands *operands) {
    for (int i = 0; i < operands->count; i++)
        if (operands->arrays[i].device != MB_ANY_DEVICE)
            return operands->arrays[i].device;
    return operands->describes ? MB_ANY_DEVICE : MB_HOST;
}

static PyObject *foreign_arrays(const mb_operands *operands) {
    PyObject *arrays = PyList_New(0);
    for (int i = 0; arrays && i < operands->count; i++)
        if (operands->kinds[i] == MB_FOREIGN && PyList_Append(arrays, operands->objects[i]))
            Py_CLEAR(arrays);
    return arrays;
}

static mb_status find_current_stream(mb_operands *operands) {
    bool any_foreign = false;
    for (int i = 0; i < operands->count; i++) {
        if (operands->kinds[i] == MB_TORCH && operands->arrays[i].device >= 0)
            return mb_torch_stream(operands->arrays[i].device, &operands->queue.stream);
        any_foreign |= operands->kinds[i] == MB_FOREIGN;
    }
    const int device = device_of(operands);
    if (device < 0 && !any_foreign)
        return MB_OK;
    PyObject *handle = mb_call_interop("current_stream", "(iN)", device, foreign_arrays(operands));
    const mb_status status =
        handle ? mb_parse_stream(handle, &operands->queue.stream) : MB_CALLBACK_FAILED;
    Py_XDECREF(handle);
    return status;
}

static mb_status append_outputs(mb_operands *operands, const mb_op *row, PyObject *out) {
    if (row->output_count == 1) {
        append(operands, out, row->outputs->name);
        return MB_OK;
    }
    if ((!PyTuple_Check(out) && !PyList_Check(out)) ||
        PySequence_Fast_GET_SIZE(out) != row->output_count)
        return MB_FAIL(MB_BAD_TYPE, "out must be a tuple of %d arrays", row->output_count);
    PyObject *all = PyList_Check(out) ? PyList_AsTuple(out) : Py_NewRef(out);
    MB_TRY(mb_keep(operands, all));
    for (int k = 0; k < row->output_count; k++)
        append(operands, PyTuple_GET_ITEM(all, k), row->outputs[k].name);
    return MB_OK;
}

static mb_status refuse_watched(const mb_operands *operands) {
    bool asked = false, watched = false;
    for (int i = 0; i < operands->count; i++) {
        if (operands->kinds[i] != MB_TORCH)
            continue;
        if (!asked)
            MB_TRY(mb_torch_may_be_watched(operands->objects[i], &watched));
        asked = true;
        if (watched)
            MB_TRY(mb_refuse_watched(operands->objects[i], operands->arrays[i].name));
    }
    return MB_OK;
}

mb_status mb_read_operands(mb_operands *operands, mb_op_id op, PyObject *const *inputs,
                           PyObject *out, mb_operand_options options) {
    const mb_op *row = &mb_ops[op];
    bool any_raw = false;
    operands->count = 0;
    operands->queue.stream = NULL;
    operands->stream_given = options.stream != NULL;
    operands->outputs_given = out != NULL;
    for (int k = 0; k < row->input_count; k++)
        append(operands, inputs[k], row->inputs[k].name);
    if (out)
        MB_TRY(append_outputs(operands, row, out));
    MB_TRY(refuse_watched(operands));

    for (int i = 0; i < operands->count; i++) {
        any_raw |= operands->kinds[i] == MB_RAW;
        if (any_raw && !mb_is_primitive(op))
            return MB_FAIL(
                MB_BAD_TYPE,
                "%s is an integer; pass a raw pointer as membench.view(address, shape, dtype)",
                operands->arrays[i].name);
        MB_TRY(operands->kinds[i] == MB_RAW
                   ? read_raw(operands->objects[i], options,
                              mb_reduces(op) && i == row->input_count, &operands->arrays[i])
                   : read_native(operands, i));
    }
    MB_TRY(options.stream ? mb_parse_stream(options.stream, &operands->queue.stream)
                          : find_current_stream(operands));
    for (int i = 0; i < operands->count; i++)
        if (operands->kinds[i] == MB_FOREIGN)
            MB_TRY(read_foreign(operands, i,
                                i >= row->input_count || row->inputs[i].role == MB_UPDATED));
    if (!any_raw && (options.numel || options.dtype))
        return MB_FAIL(MB_BAD_TYPE,
                       "numel= and dtype= describe raw pointers, and no operand is one");

    operands->queue.device = device_of(operands);
    for (int i = 0; options.stream && i < operands->count; i++)
        if (operands->arrays[i].device == MB_HOST)
            return MB_FAIL(MB_BAD_VALUE, "%s is in host memory, so it cannot use a CUDA stream",
                           operands->arrays[i].name);
    return MB_OK;
}

/* The input whose library makes the output; -1 when all are bare addresses. */
static int model_input(const mb_operands *operands, int input_count) {
    for (int k = 0; k < input_count; k++)
        if (operands->kinds[k] >= MB_TORCH)
            return k;
    return -1;
}

static mb_status make_output(const mb_operands *operands, int model, const mb_array *wanted,
                             bool keeps_layout, PyObject **result) {
    PyObject *like = operands->objects[model];
    if (operands->kinds[model] == MB_NUMPY)
        *result = mb_new_numpy(like, wanted);
    else if (operands->kinds[model] == MB_TORCH && !operands->stream_given)
        *result = mb_new_torch(like, &operands->arrays[model], wanted, keeps_layout);
    else
        *result = mb_call_interop("new_output", "(ONsN)", like, mb_shape_tuple(wanted),
                                  mb_dtypes[wanted->dtype].name,
                                  PyLong_FromVoidPtr(operands->queue.stream));
    if (*result != Py_None)
        return *result ? MB_OK : MB_CALLBACK_FAILED;
    /* The library has no writable arrays, so it is handed our memory once that is filled. */
    Py_CLEAR(*result);
    return mb_new_view(wanted, result);
}

static mb_status add_output(mb_operands *operands, const mb_call *call, int which,
                            PyObject **result) {
    const mb_op *row = &mb_ops[call->op];
    const int model = model_input(operands, row->input_count);
    const bool keeps_layout = row->keeps_layouts && operands->kinds[which] == MB_TORCH &&
                              operands->kinds[model] == MB_TORCH;
    mb_array wanted;
    mb_describe_output(call, which, &wanted);
    if (operands->describes) {
        const int index = append(operands, NULL, NULL);
        operands->arrays[index] = wanted;
        operands->arrays[index].name = row->outputs[which].name;
        imagine(&operands->arrays[index], index);
        return MB_OK;
    }
    if (model < 0)
        return MB_FAIL(MB_BAD_TYPE, "out is needed when the inputs are raw pointers or views");
    if (wanted.device == MB_ANY_DEVICE)
        wanted.device = operands->queue.device;
    MB_TRY(make_output(operands, keeps_layout ? which : model, &wanted, keeps_layout, result));
    const int index = append(operands, *result, row->outputs[which].name);
    operands->must_wait |= operands->kinds[index] == MB_VIEW;
    if (operands->kinds[index] == MB_TORCH)
        return mb_read_new_torch(*result, &operands->arrays[index]);
    return operands->kinds[index] == MB_FOREIGN ? read_foreign(operands, index, true)
                                                : read_native(operands, index);
}

mb_status mb_add_outputs(mb_operands *operands, const mb_call *call, PyObject **results) {
    for (int which = 0; which < mb_ops[call->op].output_count; which++)
        MB_TRY(add_output(operands, call, which, results + which));
    return MB_OK;
}

mb_status mb_claim_written(mb_operands *operands, const mb_call *call) {
    const int inputs = mb_ops[call->op].input_count;
    for (int i = 0; i < operands->count; i++) {
        if (operands->kinds[i] != MB_TORCH ||
            !(i < inputs ? mb_writes_input(call, i) : operands->outputs_given))
            continue;
        MB_TRY(mb_require_writable_torch(operands->objects[i], operands->arrays[i].name));
        MB_TRY(add_to_list(&operands->written, operands->objects[i]));
    }
    return MB_OK;
}

mb_status mb_publish(const mb_operands *operands, mb_op_id op, PyObject **results) {
    const int inputs = mb_ops[op].input_count;
    for (int k = 0; k < mb_ops[op].output_count; k++) {
        if (operands->outputs_given) {
            results[k] = Py_NewRef(operands->objects[inputs + k]);
        } else if (operands->kinds[inputs + k] == MB_VIEW) {
            PyObject *like = operands->objects[model_input(operands, inputs)];
            Py_SETREF(results[k], mb_call_interop("adopt", "(OO)", like, results[k]));
        }
        if (!results[k])
            return MB_CALLBACK_FAILED;
    }
    return operands->written ? mb_mark_torch_written(operands->written) : MB_OK;
}
