#include "python/settings.h"

#include "python/arguments.h"
#include "python/interop.h"
#include "python/torch.h"

/* Past this, the scale times log2(e) is not a float32. */
#define LARGEST_SCALE 1e38

static mb_status parse_real(PyObject *given, const char *name, double *value) {
    MB_TRY(mb_require_constant(given, name));
    return mb_parse_real(given, name, value);
}

static mb_status parse_alpha(PyObject *given, mb_settings *settings) {
    return parse_real(given, "alpha", &settings->scalar);
}

static mb_status parse_eps(PyObject *given, mb_settings *settings) {
    MB_TRY(parse_real(given, "eps", &settings->scalar));
    if (!(settings->scalar >= 0 && isfinite(settings->scalar)))
        return MB_FAIL(MB_BAD_VALUE, "eps must be finite and not negative, not %g",
                       settings->scalar);
    return MB_OK;
}

static mb_status parse_approximate(PyObject *given, mb_settings *settings) {
    const char *form;
    MB_TRY(mb_parse_text(given, "approximate", &form));
    settings->scalar = strcmp(form, "tanh") == 0;
    if (settings->scalar == 0 && strcmp(form, "none") != 0)
        return MB_FAIL(MB_BAD_VALUE, "approximate must be 'none' or 'tanh', not '%.40s'", form);
    return MB_OK;
}

static mb_status parse_activation(PyObject *given, mb_settings *settings) {
    const char *name;
    MB_TRY(mb_parse_text(given, "activation", &name));
    settings->activation = strcmp(name, "gelu") == 0 ? MB_GELU : MB_RELU;
    if (settings->activation == MB_RELU && strcmp(name, "relu") != 0)
        return MB_FAIL(MB_BAD_VALUE, "activation must be None, 'gelu' or 'relu', not '%.40s'",
                       name);
    return MB_OK;
}

static mb_status parse_heads(PyObject *given, mb_settings *settings) {
    MB_TRY(mb_parse_length(given, "heads", &settings->heads));
    if (settings->heads < 1 || settings->heads > MB_MAX_LENGTH)
        return MB_FAIL(MB_BAD_VALUE, "heads must be from 1 to 2**30");
    return MB_OK;
}

static mb_status parse_truth(PyObject *given, bool *flag) {
    const int truth = PyObject_IsTrue(given);
    *flag = truth > 0;
    return truth < 0 ? MB_CALLBACK_FAILED : MB_OK;
}

/* Not by truth: a mask passed in this place, as torch takes it, must not pass for True. */
static mb_status parse_causal(PyObject *given, mb_settings *settings) {
    const char *type = Py_TYPE(given)->tp_name;
    if (!PyLong_Check(given) && strncmp(type, "numpy.bool", strlen("numpy.bool")) != 0)
        return MB_FAIL(MB_BAD_TYPE, "causal must be True or False, not %.80s", type);
    return parse_truth(given, &settings->causal);
}

static mb_status parse_scale(PyObject *given, mb_settings *settings) {
    MB_TRY(parse_real(given, "scale", &settings->scale));
    settings->scale_given = true;
    if (!(fabs(settings->scale) <= LARGEST_SCALE))
        return MB_FAIL(MB_BAD_VALUE, "scale must be finite and within %g, not %g", LARGEST_SCALE,
                       settings->scale);
    return MB_OK;
}

static mb_status parse_dropout(PyObject *given, mb_settings *settings) {
    MB_TRY(parse_real(given, "dropout", &settings->dropout));
    if (!(settings->dropout >= 0 && settings->dropout < 1))
        return MB_FAIL(MB_BAD_VALUE, "dropout must be in [0, 1), not %g", settings->dropout);
    return MB_OK;
}

static mb_status parse_seed(PyObject *given, mb_settings *settings) {
    if (PyBool_Check(given) || !PyIndex_Check(given))
        return MB_FAIL(MB_BAD_TYPE, "seed must be an integer or None, not %.80s",
                       Py_TYPE(given)->tp_name);
    PyObject *integer = PyNumber_Index(given);
    if (!integer)
        return MB_CALLBACK_FAILED;
    settings->seed = PyLong_AsUnsignedLongLong(integer);
    settings->seed_given = true;
    Py_DECREF(integer);
    if (!PyErr_Occurred())
        return MB_OK;
    PyErr_Clear();
    return MB_FAIL(MB_BAD_VALUE, "seed must be in [0, 2**64)");
}

static mb_status parse_below(PyObject *given, const char *name, double limit, double *value) {
    MB_TRY(parse_real(given, name, value));
    if (!(*value >= 0 && *value < limit))
        return MB_FAIL(MB_BAD_VALUE, "%s is %g; it must be 0 or more, and less than %g", name,
                       *value, limit);
    return MB_OK;
}

static mb_status parse_lr(PyObject *given, mb_settings *settings) {
    return parse_below(given, "lr", INFINITY, &settings->adam.lr);
}

static mb_status parse_beta1(PyObject *given, mb_settings *settings) {
    return parse_below(given, "betas[0]", 1, &settings->adam.beta1);
}

static mb_status parse_beta2(PyObject *given, mb_settings *settings) {
    return parse_below(given, "betas[1]", 1, &settings->adam.beta2);
}

static mb_status parse_weight_decay(PyObject *given, mb_settings *settings) {
    return parse_below(given, "weight_decay", INFINITY, &settings->adam.weight_decay);
}

static mb_status parse_decoupled(PyObject *given, mb_settings *settings) {
    return parse_truth(given, &settings->adam.decoupled);
}

static mb_status parse_maximize(PyObject *given, mb_settings *settings) {
    return parse_truth(given, &settings->adam.maximize);
}

static mb_status parse_ignore_index(PyObject *given, mb_settings *settings) {
    if (PyBool_Check(given) || !PyIndex_Check(given))
        return MB_FAIL(MB_BAD_TYPE, "ignore_index must be an integer, not %.80s",
                       Py_TYPE(given)->tp_name);
    settings->loss.ignore_index = PyLong_AsLongLong(given);
    if (!PyErr_Occurred())
        return MB_OK;
    PyErr_Clear();
    return MB_FAIL(MB_BAD_VALUE, "ignore_index must be an int64");
}

static mb_status parse_reduction(PyObject *given, mb_settings *settings) {
    static const char *const names[] = {[MB_MEAN] = "mean", [MB_SUM] = "sum", [MB_EACH] = "none"};
    const char *name;
    MB_TRY(mb_parse_text(given, "reduction", &name));
    for (mb_reduction *found = &settings->loss.reduction; *found <= MB_EACH; ++*found)
        if (strcmp(name, names[*found]) == 0)
            return MB_OK;
    return MB_FAIL(MB_BAD_VALUE, "reduction must be 'mean', 'sum' or 'none', not '%.40s'", name);
}

static mb_status parse_label_smoothing(PyObject *given, mb_settings *settings) {
    double *share = &settings->loss.smoothing;
    MB_TRY(parse_real(given, "label_smoothing", share));
    if (!(*share >= 0 && *share <= 1))
        return MB_FAIL(MB_BAD_VALUE, "label_smoothing must be in [0, 1], not %g", *share);
    return MB_OK;
}

static mb_status parse_column_sums(PyObject *given, mb_settings *settings) {
    return parse_truth(given, &settings->column_sums);
}

mb_status mb_draw_seed(mb_settings *settings) {
    if (settings->seed_given || settings->dropout == 0)
        return MB_OK;
    PyObject *seed = mb_call_interop("fresh_seed", "()");
    const mb_status status = seed ? parse_seed(seed, settings) : MB_CALLBACK_FAILED;
    Py_XDECREF(seed);
    return status;
}

static const char none[] = "None";

static const struct {
    const char *name, *type;
    const char *fallback; /* NULL for one that must be given */
    mb_status (*parse)(PyObject *given, mb_settings *settings);
} table[] = {
    [MB_ALPHA] = {"alpha", "float", NULL, parse_alpha},
    [MB_EPS] = {"eps", "float", "", parse_eps},
    [MB_APPROXIMATE] = {"approximate", "str", "'none'", parse_approximate},
    [MB_ACTIVATION] = {"activation", "str", none, parse_activation},
    [MB_HEADS] = {"heads", "int", NULL, parse_heads},
    [MB_CAUSAL] = {"causal", "bool", "False", parse_causal},
    [MB_SCORE_SCALE] = {"scale", "float", none, parse_scale},
    [MB_DROPOUT] = {"dropout", "float", "0.0", parse_dropout},
    [MB_SEED] = {"seed", "int", none, parse_seed},
    [MB_LR] = {"lr", "float", "0.001", parse_lr},
    [MB_BETA1] = {"beta1", "float", "0.9", parse_beta1},
    [MB_BETA2] = {"beta2", "float", "0.999", parse_beta2},
    [MB_WEIGHT_DECAY] = {"weight_decay", "float", "0.0", parse_weight_decay},
    [MB_DECOUPLED] = {"decoupled", "bool", "False", parse_decoupled},
    [MB_MAXIMIZE] = {"maximize", "bool", "False", parse_maximize},
    [MB_IGNORE_INDEX] = {"ignore_index", "int", "-100", parse_ignore_index},
    [MB_LOSS_REDUCTION] = {"reduction", "str", "'mean'", parse_reduction},
    [MB_LABEL_SMOOTHING] = {"label_smoothing", "float", "0.0", parse_label_smoothing},
    [MB_COLUMN_SUMS] = {"column_sums", "bool", "True", parse_column_sums},
};

const char *mb_setting_name(mb_setting setting) {
    return table[setting].name;
}

const char *mb_setting_type(mb_setting setting) {
    return table[setting].type;
}

bool mb_setting_is_required(mb_setting setting) {
    return setting && !table[setting].fallback;
}

void mb_append_default(mb_phrase *signature, const mb_op *op, mb_setting setting) {
    if (setting == MB_EPS)
        mb_append(signature, "=%g", op->default_scalar);
    else if (table[setting].fallback)
        mb_append(signature, "=%s", table[setting].fallback);
    else if (op->inputs[op->input_count - 1]
                 .optional) /* after a default, Python's syntax demands one */
        mb_append(signature, "=...");
}

mb_status mb_parse_settings(const mb_op *op, PyObject *const *given, mb_settings *settings) {
    *settings = (mb_settings){.scalar = op->default_scalar,
                              .adam = {.lr = 0.001, .beta1 = 0.9, .beta2 = 0.999},
                              .loss = {.ignore_index = -100, .reduction = MB_MEAN},
                              .column_sums = true};
    for (int i = 0; i < MB_MAX_SETTINGS && op->settings[i]; i++) {
        const mb_setting setting = op->settings[i];
        if (given[i] && !(given[i] == Py_None && table[setting].fallback == none))
            MB_TRY(table[setting].parse(given[i], settings));
    }
    return MB_OK;
}
