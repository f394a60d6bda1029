#include "python/model.h"

#include "core/base/integers.h"
#include "core/model/model.h"
#include "core/ops/pieces.h"
#include "core/ops/plan.h"
#include "core/ops/tiling.h"
#include "core/ops/variants.h"
#include "python/arguments.h"
#include "python/errors.h"

static mb_status read_gpu(PyObject *choice, const mb_device_facts **facts) {
    const char *name;
    int64_t index;
    if (PyUnicode_Check(choice)) {
        MB_TRY(mb_parse_text(choice, "gpu", &name));
        return mb_find_preset(name, facts);
    }
    MB_TRY(mb_parse_length(choice, "gpu", &index));
    const int device = index < INT_MAX ? (int)index : INT_MAX;
    return mb_backend_of(device)->facts(device, facts);
}

typedef struct {
    const char *name;
    int most;
    int *value;
} field;

static mb_status read_fields(PyObject *tuple, const field *fields, Py_ssize_t count) {
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != count)
        return MB_FAIL(MB_BAD_TYPE, "%s must open a tuple of %zd integers", fields->name, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        int64_t value;
        MB_TRY(mb_parse_length(PyTuple_GET_ITEM(tuple, i), fields[i].name, &value));
        if (value < 1 || value > fields[i].most)
            return MB_FAIL(MB_BAD_VALUE, "%s is %lld; the model takes 1 to %d", fields[i].name,
                           (long long)value, fields[i].most);
        *fields[i].value = (int)value;
    }
    return MB_OK;
}

static mb_status read_problem(PyObject *tuple, mb_problem *problem) {
    const field fields[] = {
        {"M", INT_MAX, &problem->m},
        {"N", INT_MAX, &problem->n},
        {"K", INT_MAX, &problem->k},
        {"the inputs' element size", 4, &problem->element_bytes},
        {"the output's element size", 8, &problem->output_bytes},
    };
    return read_fields(tuple, fields, Py_ARRAY_LENGTH(fields));
}

static mb_status read_blocking(PyObject *tuple, mb_blocking *blocking) {
    enum { MOST = 1 << 20 };
    const field fields[] = {
        {"BLOCK_M", MOST, &blocking->m},         {"BLOCK_N", MOST, &blocking->n},
        {"BLOCK_K", MOST, &blocking->k},         {"num_warps", MOST, &blocking->warps},
        {"num_stages", MOST, &blocking->stages}, {"GROUP_M", INT_MAX, &blocking->group},
        {"SPLIT_K", MOST, &blocking->splits},
    };
    return read_fields(tuple, fields, Py_ARRAY_LENGTH(fields));
}

#define CONSTANT_ROW(name) {#name, offsetof(mb_constants, name)},
static const struct {
    const char *name;
    size_t offset;
} constant_rows[] = {MB_EACH_CONSTANT(CONSTANT_ROW)};
enum { CONSTANT_COUNT = sizeof constant_rows / sizeof *constant_rows };

static double *constant_at(mb_constants *constants, int index) {
    return (double *)((char *)constants + constant_rows[index].offset);
}

/* Values for all of MODEL_CONSTANTS, in its order, or NULL for the fitted ones. */
static mb_status read_constants(PyObject *tuple, mb_constants *constants) {
    *constants = mb_fitted_constants;
    if (tuple && PyTuple_GET_SIZE(tuple) != CONSTANT_COUNT)
        return MB_FAIL(MB_BAD_VALUE, "the model has %d constants", CONSTANT_COUNT);
    for (int i = 0; tuple && i < CONSTANT_COUNT; i++)
        MB_TRY(mb_parse_real(PyTuple_GET_ITEM(tuple, i), constant_rows[i].name,
                             constant_at(constants, i)));
    return MB_OK;
}

static PyObject *prediction_to_python(mb_prediction prediction) {
    return Py_BuildValue("{sdsdsdsdsdsdsdss}", "predicted_ms", prediction.total_ms, "compute_ms",
                         prediction.compute_ms, "load_ms", prediction.load_ms, "latency_ms",
                         prediction.latency_ms, "store_ms", prediction.store_ms, "launch_ms",
                         prediction.launch_ms, "waves", prediction.waves, "bound",
                         mb_bound_name(mb_bound_of(&prediction)));
}

typedef struct {
    const mb_device_facts *facts;
    mb_gpu gpu;
    mb_problem problem;
    PyObject *subject; /* a blocking or a tiling */
    mb_constants constants;
} question;

static mb_status read_question(PyObject *args, const char *format, question *asked) {
    PyObject *gpu, *problem, *constants = NULL;
    if (!PyArg_ParseTuple(args, format, &gpu, &problem, &asked->subject, &PyTuple_Type, &constants))
        return MB_CALLBACK_FAILED;
    MB_TRY(read_gpu(gpu, &asked->facts));
    asked->gpu = mb_gpu_of(asked->facts);
    MB_TRY(read_problem(problem, &asked->problem));
    return read_constants(constants, &asked->constants);
}

static PyObject *predict_blocking(PyObject *module, PyObject *args) {
    question asked;
    mb_blocking blocking;
    (void)module;
    mb_status status = read_question(args, "OOO|O!", &asked);
    if (!status)
        status = read_blocking(asked.subject, &blocking);
    if (status)
        return mb_raise(status, NULL);
    if (!mb_blocks_per_processor(&asked.gpu, &asked.problem, &blocking))
        Py_RETURN_NONE;
    return prediction_to_python(
        mb_predict_blocking(&asked.gpu, &asked.constants, &asked.problem, &blocking));
}

static PyObject *predict_classic(PyObject *module, PyObject *args) {
    question asked;
    mb_blocking blocking;
    (void)module;
    mb_status status = read_question(args, "OOO", &asked);
    if (!status)
        status = read_blocking(asked.subject, &blocking);
    if (status)
        return mb_raise(status, NULL);
    if (!mb_classic_fits(&asked.gpu, &asked.problem, &blocking))
        Py_RETURN_NONE;
    return prediction_to_python(mb_predict_classic(&asked.gpu, &asked.problem, &blocking));
}

static PyObject *classic_stage_distance(PyObject *module, PyObject *tuple) {
    mb_blocking blocking;
    (void)module;
    const mb_status status = read_blocking(tuple, &blocking);
    return status ? mb_raise(status, NULL)
                  : PyFloat_FromDouble(mb_classic_stage_distance(&blocking));
}

static mb_status read_tiling(PyObject *tuple, const question *asked, mb_tiling *tiling) {
    const mb_gpu *gpu = &asked->gpu;
    int tile[2], cluster[2], parts;
    const field fields[] = {{"rows", 128, tile},
                            {"columns", 256, tile + 1},
                            {"a cluster's rows", 2, cluster},
                            {"a cluster's columns", 2, cluster + 1},
                            {"the parts of K", INT_MAX, &parts}};
    MB_TRY(read_fields(tuple, fields, Py_ARRAY_LENGTH(fields)));
    *tiling = mb_tiling_of(gpu, tile, cluster);
    tiling->parts = (int)smaller(parts, mb_most_parts(&asked->problem, tiling, 1));
    return gpu->like_hopper ? MB_OK : MB_FAIL(MB_BAD_VALUE, "these tilings need a Hopper GPU");
}

static PyObject *predict_tiling(PyObject *module, PyObject *args) {
    question asked;
    mb_tiling tiling;
    (void)module;
    mb_status status = read_question(args, "OOO|O!", &asked);
    if (!status)
        status = read_tiling(asked.subject, &asked, &tiling);
    return status ? mb_raise(status, NULL)
                  : prediction_to_python(
                        mb_predict_tiling(&asked.gpu, &asked.constants, &asked.problem, &tiling));
}

/* For contiguous operands, with b as a Linear weight. */
static mb_status plan_problem(const question *asked, mb_plan *plan) {
    const mb_problem *p = &asked->problem;
    if (p->m > MB_MAX_LENGTH || p->n > MB_MAX_LENGTH || p->k > MB_MAX_LENGTH)
        return MB_FAIL(MB_BAD_VALUE, "membench.matmul takes lengths up to %d", MB_MAX_LENGTH);
    const bool aligned = (int64_t)p->k * p->element_bytes % MB_PACK_BYTES == 0;
    const mb_factor rows = {p->k, .along_k = true, .in_packs = aligned, .aligned = aligned};
    const mb_work work = {
        .op = MB_MATMUL,
        .dtype = p->element_bytes == 2 ? MB_BFLOAT16 : MB_FLOAT32,
        .numel = (int64_t)p->m * p->n,
        .product = {p->m, p->n, p->k, .batches = {1, 1}, .a = rows, .b = rows},
    };
    return mb_make_plan(asked->facts, &work, MB_FASTEST, plan);
}

/* The variant that membench.matmul would run, and its prediction if the model covers it. */
static PyObject *predict_plan(PyObject *module, PyObject *args) {
    question asked;
    mb_plan plan;
    (void)module;
    mb_status status = read_question(args, "OO", &asked);
    if (!status)
        status = plan_problem(&asked, &plan);
    if (status)
        return mb_raise(status, NULL);
    if ((plan.variant != MB_PERSISTENT && plan.variant != MB_MULTICAST) || mb_has_copies(&plan))
        return Py_BuildValue("(sO)", mb_describe_plan(&plan).text, Py_None);
    return Py_BuildValue("(sN)", mb_describe_plan(&plan).text,
                         prediction_to_python(mb_predict_tiling(&asked.gpu, &asked.constants,
                                                                &asked.problem, &plan.tiling)));
}

static PyObject *model_gpu(PyObject *module, PyObject *choice) {
    const mb_device_facts *facts;
    (void)module;
    const mb_status status = read_gpu(choice, &facts);
    if (status)
        return mb_raise(status, NULL);
    const mb_gpu gpu = mb_gpu_of(facts);
    return Py_BuildValue("{sssisdsd}", "name", facts->name, "processors", gpu.processors,
                         "cache_bytes", gpu.cache_bytes, "pin_gbps", gpu.pin_gbps);
}

static int add_tables(PyObject *module) {
    PyObject *presets = PyTuple_New(MB_PRESET_COUNT), *constants = PyDict_New();
    mb_constants fitted = mb_fitted_constants;
    int failed = !presets || !constants;
    for (int i = 0; !failed && i < MB_PRESET_COUNT; i++) {
        PyObject *name = PyUnicode_FromString(mb_preset(i)->name);
        failed = !name || PyTuple_SetItem(presets, i, name);
    }
    for (int i = 0; !failed && i < CONSTANT_COUNT; i++) {
        PyObject *value = PyFloat_FromDouble(*constant_at(&fitted, i));
        failed = !value || PyDict_SetItemString(constants, constant_rows[i].name, value);
        Py_XDECREF(value);
    }
    failed = failed || PyModule_AddObjectRef(module, "GPU_PRESETS", presets) ||
             PyModule_AddObjectRef(module, "MODEL_CONSTANTS", constants);
    Py_XDECREF(presets);
    Py_XDECREF(constants);
    return failed ? -1 : 0;
}

int mb_add_model(PyObject *module) {
    static PyMethodDef functions[] = {
        {"predict_blocking", predict_blocking, METH_VARARGS, NULL},
        {"predict_classic", predict_classic, METH_VARARGS, NULL},
        {"classic_stage_distance", classic_stage_distance, METH_O, NULL},
        {"predict_tiling", predict_tiling, METH_VARARGS, NULL},
        {"predict_plan", predict_plan, METH_VARARGS, NULL},
        {"model_gpu", model_gpu, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) ? -1 : add_tables(module);
}
