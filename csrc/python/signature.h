/* An op's Python signature: its inputs, its settings, `out`, and the keywords of every op. */
#ifndef MB_PYTHON_SIGNATURE_H
#define MB_PYTHON_SIGNATURE_H

#include "core/ops/table.h"
#include "python/binding.h"

/* The slots that follow an op's inputs and settings. */
enum { MB_OUT, MB_STREAM, MB_VARIANT, MB_NUMEL, MB_DTYPE, MB_DEVICE, MB_OPTION_COUNT };
enum { MB_MAX_SLOTS = MB_MAX_INPUTS + MB_MAX_SETTINGS + MB_OPTION_COUNT };

typedef enum { MB_FUNCTION, MB_OPERATOR_KERNEL, MB_DESCRIPTION } mb_purpose;

typedef struct {
    mb_op_id op;
    bool describes; /* it launches nothing, and so takes `device` and arrays that are only specs */
    int first_option;
    int order[MB_MAX_SLOTS], count, positional_count; /* of the slots, as it lists them */
    PyObject *names[MB_MAX_SLOTS]; /* interned; NULL for an option that the op lacks */
    uint32_t required, keeps_none; /* a bit for each slot */
} mb_signature;

mb_status mb_make_signature(mb_op_id op, mb_purpose purpose, mb_signature *signature);
/* The docstring of a function of this name. */
void mb_write_doc(const mb_signature *signature, const char *name, char *doc, size_t size);

static inline bool mb_means_absent(const mb_signature *signature, int slot, PyObject *value) {
    return value == Py_None && !(signature->keeps_none >> slot & 1);
}

/* Fills `slots`, which start as NULL, with borrowed references. NULL stands for an optional
 * argument that was left out or None. */
mb_status mb_bind(const mb_signature *signature, PyObject *const *args, Py_ssize_t count,
                  PyObject *keywords, PyObject **slots);

#endif
