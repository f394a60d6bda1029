#include "python/facts.h"

#include "core/base/dtype.h"
#include "core/model/gpus.h"
#include "core/ops/table.h"
#include "core/timing/sampler.h"
#include "core/timing/stats.h"
#include "python/errors.h"
#include "python/settings.h"

static PyObject *names_tuple(const char *const *names, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *name = PyUnicode_FromString(names[i]);
        if (name)
            PyTuple_SET_ITEM(tuple, i, name);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *ladder_tuple(const mb_ladder *ladder) {
    const char *names[MB_MAX_RUNGS];
    int count = 0;
    for (; count < MB_MAX_RUNGS && ladder->rungs[count]; count++)
        names[count] = mb_variant_names[ladder->rungs[count]];
    return names_tuple(names, count);
}

static PyObject *roles_tuple(const mb_operand *operands, int count) {
    static const char *const words[] = {
        [MB_ARRAY] = "array",     [MB_UPDATED] = "updated", [MB_WEIGHT] = "weight",
        [MB_BIAS] = "bias",       [MB_INDICES] = "indices", [MB_ONE_FLOAT] = "scalar",
        [MB_COUNTER] = "counter", [MB_LOSS] = "loss",       [MB_ROW_LOSSES] = "losses"};
    const char *names[MB_MAX_INPUTS];
    for (int k = 0; k < count; k++)
        names[k] = words[operands[k].role];
    return names_tuple(names, count);
}

static PyObject *operand_names(const mb_operand *operands, int count) {
    const char *names[MB_MAX_INPUTS];
    for (int k = 0; k < count; k++)
        names[k] = operands[k].name;
    return names_tuple(names, count);
}

static PyObject *settings_tuple(const mb_op *op, const char *(*word_of)(mb_setting)) {
    const char *words[MB_MAX_SETTINGS];
    int count = 0;
    for (; count < MB_MAX_SETTINGS && op->settings[count]; count++)
        words[count] = word_of(op->settings[count]);
    return names_tuple(words, count);
}

static int put(PyObject *dictionary, const char *key, PyObject *value) {
    const int failed = value ? PyDict_SetItemString(dictionary, key, value) : -1;
    Py_XDECREF(value);
    return failed;
}

static bool is_fused(mb_op_id op) {
    const mb_family family = mb_ops[op].family;
    return !mb_is_private(op) &&
           (family == MB_ROWWISE || family == MB_TRANSPOSING || family == MB_UPDATING);
}

static bool is_product(mb_op_id op) {
    return !mb_is_private(op) && mb_multiplies(op);
}

static bool is_any(mb_op_id op) {
    (void)op;
    return true;
}

static PyObject *op_facts(const mb_op *op) {
    static const char *const families[] = {
        [MB_ELEMENTWISE] = "elementwise", [MB_REDUCTION] = "reduction",
        [MB_ROWWISE] = "rowwise",         [MB_ROW_GRADIENT] = "row gradient",
        [MB_POINTWISE] = "pointwise",     [MB_CLASSIFYING] = "classifying",
        [MB_ROTARY] = "rotary",           [MB_TRANSPOSING] = "transposing",
        [MB_PRODUCT] = "product",         [MB_PROJECTING] = "projecting",
        [MB_ATTENDING] = "attending",     [MB_UPDATING] = "updating",
        [MB_CACHING] = "caching",         [MB_ATTENTION_GRADIENT] = "attention gradient"};
    PyObject *facts = PyDict_New();
    if (facts && (put(facts, "family", PyUnicode_FromString(families[op->family])) ||
                  put(facts, "input_count", PyLong_FromLong(op->input_count)) ||
                  put(facts, "output_count", PyLong_FromLong(op->output_count)) ||
                  put(facts, "input_roles", roles_tuple(op->inputs, op->input_count)) ||
                  put(facts, "output_roles", roles_tuple(op->outputs, op->output_count)) ||
                  put(facts, "input_names", operand_names(op->inputs, op->input_count)) ||
                  put(facts, "output_names", operand_names(op->outputs, op->output_count)) ||
                  put(facts, "backward", Py_BuildValue("z", op->backward)) ||
                  put(facts, "setting_types", settings_tuple(op, mb_setting_type)) ||
                  put(facts, "setting_names", settings_tuple(op, mb_setting_name)) ||
                  put(facts, "takes_alpha", PyBool_FromLong(op->settings[0] == MB_ALPHA)) ||
                  put(facts, "reduces", PyBool_FromLong(op->family == MB_REDUCTION)) ||
                  put(facts, "returns_slices", PyBool_FromLong(op->returns_slices)) ||
                  put(facts, "autocasts_to_float32", PyBool_FromLong(op->autocasts_to_float32)) ||
                  put(facts, "gpu_variants", ladder_tuple(op->on_gpu)) ||
                  put(facts, "host_variants", ladder_tuple(op->on_host))))
        Py_CLEAR(facts);
    return facts;
}

static PyObject *op_table(bool (*belongs)(mb_op_id)) {
    PyObject *table = PyDict_New();
    for (const mb_op *op = mb_ops; table && op < mb_ops + MB_OP_COUNT; op++)
        if (belongs((mb_op_id)(op - mb_ops)) && put(table, op->name, op_facts(op)))
            Py_CLEAR(table);
    return table;
}

static PyObject *dtype_table(void) {
    PyObject *table = PyDict_New();
    for (const mb_dtype_facts *row = mb_dtypes; table && row < mb_dtypes + MB_FLOAT_COUNT; row++)
        if (put(table, row->name,
                Py_BuildValue("{sLss}", "size", (long long)row->size, "real",
                              mb_dtypes[row->real].name)))
            Py_CLEAR(table);
    return table;
}

static PyObject *gpu_count(PyObject *module, PyObject *unused) {
    int count;
    (void)module, (void)unused;
    const mb_status status = mb_count_gpus(&count);
    return status ? mb_raise(status, NULL) : PyLong_FromLong(count);
}

static PyObject *current_gpu(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLong(mb_current_gpu());
}

static mb_status read_device(int device, mb_device_facts *facts, mb_phrase *uuid) {
    const mb_device_facts *host;
    if (device >= 0) {
        MB_TRY(mb_read_gpu(device, facts));
        return mb_gpu_uuid(device, uuid);
    }
    MB_TRY(mb_host_backend.facts(device, &host));
    *facts = *host;
    return MB_OK;
}

static PyObject *device_facts(PyObject *module, PyObject *args) {
    int device;
    mb_device_facts facts;
    mb_phrase uuid = {""};
    (void)module;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    const mb_status status = read_device(device, &facts, &uuid);
    if (status)
        return mb_raise(status, NULL);
    return Py_BuildValue("{sisssLsLsisisdss}", "index", facts.index, "name", facts.name,
                         "cache_bytes", (long long)facts.cache_bytes, "memory_bytes",
                         (long long)facts.memory_bytes, "processors", facts.processors,
                         "capability", facts.capability, "pin_gbps", facts.pin_gbps, "uuid",
                         uuid.text);
}

/* Unlike the other facts, it takes a context. */
static PyObject *code_architecture(PyObject *module, PyObject *args) {
    int device;
    const mb_device_facts *facts;
    (void)module;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    const mb_status status = mb_backend_of(device)->facts(device, &facts);
    return status ? mb_raise(status, NULL) : PyLong_FromLong(facts->code_architecture);
}

static PyObject *gpu_peaks(PyObject *module, PyObject *args) {
    const char *name;
    int processors = MB_WHOLE_GPU;
    long long memory_bytes = 0;
    (void)module;
    if (!PyArg_ParseTuple(args, "s|iL", &name, &processors, &memory_bytes))
        return NULL;
    const mb_peaks peaks = mb_peaks_of(name, processors, memory_bytes);
    return Py_BuildValue("(ddd)", peaks.pin_gbps, peaks.tensor_tflops, peaks.float32_tflops);
}

static PyObject *known_gpus(void) {
    PyObject *names = PySet_New(NULL);
    for (int i = 0; names && mb_known_gpu(i); i++) {
        PyObject *name = PyUnicode_FromString(mb_known_gpu(i));
        if (!name || PySet_Add(names, name))
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *free_bytes(PyObject *module, PyObject *args) {
    int device;
    int64_t bytes;
    (void)module;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    const mb_status status = mb_backend_of(device)->free_bytes(device, &bytes);
    return status ? mb_raise(status, NULL) : PyLong_FromLongLong(bytes);
}

static PyObject *build_facts(PyObject *module, PyObject *unused) {
    int runtime, driver;
    (void)module, (void)unused;
    mb_cuda_versions(&runtime, &driver);
    return Py_BuildValue("{sisissss}", "cuda_runtime", runtime, "cuda_driver", driver,
                         "architectures", MB_CUDA_ARCHS, "host_instructions",
                         mb_host_instructions());
}

static PyObject *forget_fork(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    mb_host_forget_fork();
    Py_RETURN_NONE;
}

int mb_add_facts(PyObject *module) {
    static PyMethodDef functions[] = {
        {"gpu_count", gpu_count, METH_NOARGS, NULL},
        {"current_gpu", current_gpu, METH_NOARGS, NULL},
        {"device_facts", device_facts, METH_VARARGS, NULL},
        {"code_architecture", code_architecture, METH_VARARGS, NULL},
        {"gpu_peaks", gpu_peaks, METH_VARARGS, NULL},
        {"free_bytes", free_bytes, METH_VARARGS, NULL},
        {"forget_fork", forget_fork, METH_NOARGS, NULL},
        {"build_facts", build_facts, METH_NOARGS, NULL},
        {0},
    };
    PyObject *names = PyModule_GetDict(module);
    return PyModule_AddFunctions(module, functions) || put(names, "ALL_OPS", op_table(is_any)) ||
                   put(names, "OPS", op_table(mb_is_primitive)) ||
                   put(names, "FUSED_OPS", op_table(is_fused)) ||
                   put(names, "PRODUCT_OPS", op_table(is_product)) ||
                   put(names, "KNOWN_GPUS", known_gpus()) || put(names, "DTYPES", dtype_table()) ||
                   put(names, "TIMERS", names_tuple(mb_timer_names, MB_TIMER_COUNT)) ||
                   put(names, "NOISY", PyFloat_FromDouble(MB_NOISY)) ||
                   put(names, "MAX_ROUNDS", PyLong_FromLong(MB_MAX_ROUNDS))
               ? -1
               : 0;
}
