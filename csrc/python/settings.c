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
    static const char *const names[] = {
        [MB_GELU] = "gelu", [MB_RELU] = "relu", [MB_SILU] = "silu", [MB_GELU_TANH] = "gelu_tanh"};
    const char *name;
    MB_TRY(mb_parse_text(given, "activation", &name));
    for (mb_activation *found = &settings->activation; ++*found <= MB_GELU_TANH;)
        if (strcmp(name, names[*found]) == 0)
            return MB_OK;
    return MB_FAIL(MB_BAD_VALUE,
                   "activation must be None, 'relu', 'gelu', 'gelu_tanh' or 'silu', not '%.40s'",
                   name);
}

static mb_status parse_count(PyObject *given, const char *name, int64_t *count) {
    MB_TRY(mb_parse_length(given, name, count));
    if (*count < 1 || *count > MB_MAX_LENGTH)
        return MB_FAIL(MB_BAD_VALUE, "%s must be from 1 to 2**30", name);
    return MB_OK;
}

static mb_status parse_heads(PyObject *given, mb_settings *settings) {
    return parse_count(given, "heads", &settings->heads);
}

static mb_status parse_key_heads(PyObject *given, mb_settings *settings) {
    return parse_count(given, "key_heads", &settings->key_heads);
}

static mb_status parse_truth(PyObject *given, bool *flag) {
    const int truth = PyObject_IsTrue(given);
    *flag = truth > 0;
    return truth < 0 ? MB_CALLBACK_FAILED : MB_OK;
}

/* Not by truth: an array passed as a flag, such as torch's mask, must not pass for True. */
static mb_status parse_flag(PyObject *given, const char *name, const char *choices, bool *flag) {
    const char *type = Py_TYPE(given)->tp_name;
    if (!PyLong_Check(given) && strncmp(type, "numpy.bool", strlen("numpy.bool")) != 0)
        return MB_FAIL(MB_BAD_TYPE, "%s must be %s, not %.80s", name, choices, type);
    return parse_truth(given, flag);
}

static mb_status parse_causal(PyObject *given, mb_settings *settings) {
    if (PyUnicode_Check(given) && PyUnicode_CompareWithASCIIString(given, "last") == 0) {
        settings->causal = settings->aligns_last = true;
        return MB_OK;
    }
    return parse_flag(given, "causal", "True or False, or 'last'", &settings->causal);
}

static mb_status parse_aligns_last(PyObject *given, mb_settings *settings) {
    bool flag;
    MB_TRY(parse_truth(given, &flag));
    if (flag && !settings->causal)
        return MB_FAIL(MB_BAD_VALUE, "aligns_last needs causal=True");
    settings->aligns_last |= flag;
    return MB_OK;
}

static mb_status parse_accumulate(PyObject *given, mb_settings *settings) {
    return parse_flag(given, "accumulate", "True or False", &settings->accumulates);
}

static mb_status parse_tf32(PyObject *given, mb_settings *settings) {
    return parse_flag(given, "tf32", "True or False", &settings->tf32);
}

static mb_status parse_constant_b(PyObject *given, mb_settings *settings) {
    return parse_flag(given, "constant_b", "True or False", &settings->constant_b);
}

static mb_status parse_gated(PyObject *given, mb_settings *settings) {
    return parse_truth(given, &settings->gated);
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

static mb_status parse_drawn_seed(PyObject *given, mb_settings *settings) {
    settings->seed_drawn = true;
    return parse_seed(given, settings);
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
    const mb_status status = seed ? parse_drawn_seed(seed, settings) : MB_CALLBACK_FAILED;
    Py_XDECREF(seed);
    return status;
}

static const char none[] = "None";

static const struct {
    const char *name, *type;
    const char *fallback; /* NULL for one that must be given */
    mb_status (*parse)(PyObject *given, mb_settings *settings);
    mb_passing passing;
} table[] = {
    [MB_ALPHA] = {"alpha", "float", NULL, parse_alpha, MB_BY_POSITION},
    [MB_EPS] = {"eps", "float", "", parse_eps, MB_BY_POSITION},
    [MB_APPROXIMATE] = {"approximate", "str", "'none'", parse_approximate, MB_BY_POSITION},
    [MB_ACTIVATION] = {"activation", "str", none, parse_activation, MB_BY_POSITION},
    [MB_HEADS] = {"heads", "int", NULL, parse_heads, MB_BY_POSITION},
    [MB_CAUSAL] = {"causal", "bool", "False", parse_causal, MB_BY_POSITION},
    [MB_SCORE_SCALE] = {"scale", "float", none, parse_scale, MB_BY_POSITION},
    [MB_DROPOUT] = {"dropout", "float", "0.0", parse_dropout, MB_BY_POSITION},
    [MB_SEED] = {"seed", "int", none, parse_seed, MB_BY_POSITION},
    [MB_LR] = {"lr", "float", "0.001", parse_lr, MB_BY_POSITION},
    [MB_BETA1] = {"beta1", "float", "0.9", parse_beta1, MB_BY_POSITION},
    [MB_BETA2] = {"beta2", "float", "0.999", parse_beta2, MB_BY_POSITION},
    [MB_WEIGHT_DECAY] = {"weight_decay", "float", "0.0", parse_weight_decay, MB_BY_POSITION},
    [MB_DECOUPLED] = {"decoupled", "bool", "False", parse_decoupled, MB_BY_POSITION},
    [MB_MAXIMIZE] = {"maximize", "bool", "False", parse_maximize, MB_BY_POSITION},
    [MB_IGNORE_INDEX] = {"ignore_index", "int", "-100", parse_ignore_index, MB_BY_POSITION},
    [MB_LOSS_REDUCTION] = {"reduction", "str", "'mean'", parse_reduction, MB_BY_POSITION},
    [MB_LABEL_SMOOTHING] = {"label_smoothing", "float", "0.0", parse_label_smoothing,
                            MB_BY_POSITION},
    [MB_COLUMN_SUMS] = {"column_sums", "bool", "True", parse_column_sums, MB_BY_POSITION},
    [MB_ACCUMULATE] = {"accumulate", "bool", "False", parse_accumulate, MB_BY_KEYWORD},
    [MB_TF32] = {"tf32", "bool", "False", parse_tf32, MB_BY_KEYWORD},
    [MB_CONSTANT_B] = {"constant_b", "bool", "False", parse_constant_b, MB_BY_KEYWORD},
    [MB_GATED] = {"gated", "bool", "False", parse_gated, MB_BY_POSITION},
    [MB_KEY_HEADS] = {"key_heads", "int", none, parse_key_heads, MB_BY_KEYWORD},
    /* A schema has no type for both True and "last"; and a traced seed is a tensor on the host. */
    [MB_ALIGNS_LAST] = {"aligns_last", "bool", "False", parse_aligns_last, MB_OPERATOR_ONLY},
    [MB_DRAWN_SEED] = {"drawn_seed", "Tensor", none, parse_drawn_seed, MB_OPERATOR_ONLY},
};

const char *mb_setting_name(mb_setting setting) {
    return table[setting].name;
}

const char *mb_setting_type(mb_setting setting) {
    return table[setting].type;
}

mb_passing mb_setting_passing(mb_setting setting) {
    return table[setting].passing;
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
