#include "python/signature.h"

#include "python/arguments.h"
#include "python/settings.h"

static bool has(uint32_t slots, int slot) {
    return slots >> slot & 1;
}

static mb_passing passing_of(const mb_signature *signature, mb_purpose purpose, int slot) {
    const mb_op *op = &mb_ops[signature->op];
    if (slot > signature->first_option + MB_OUT)
        return MB_BY_KEYWORD;
    if (slot == signature->first_option + MB_OUT || mb_is_private(signature->op))
        return MB_BY_POSITION;
    if (slot < op->input_count)
        return op->inputs[slot].by_keyword ? MB_BY_KEYWORD : MB_BY_POSITION;
    const mb_passing passing = mb_setting_passing(op->settings[slot - op->input_count]);
    return passing == MB_OPERATOR_ONLY && purpose != MB_FUNCTION ? MB_BY_KEYWORD : passing;
}

static void put_in_order(mb_signature *signature, mb_purpose purpose, const char *const *names) {
    for (mb_passing passing = MB_BY_POSITION; passing <= MB_BY_KEYWORD; passing++) {
        signature->positional_count = signature->count;
        for (int slot = 0; slot < MB_MAX_SLOTS; slot++)
            if (names[slot] && passing_of(signature, purpose, slot) == passing)
                signature->order[signature->count++] = slot;
    }
}

mb_status mb_make_signature(mb_op_id op, mb_purpose purpose, mb_signature *signature) {
    const bool describes = purpose == MB_DESCRIPTION;
    const mb_op *row = &mb_ops[op];
    const char *names[MB_MAX_SLOTS] = {0};
    int slot = 0;
    *signature = (mb_signature){.op = op, .describes = describes};
    for (; slot < row->input_count; slot++) {
        const mb_operand *input = &row->inputs[slot];
        names[slot] = input->name;
        if (!input->optional && !(describes && input->role == MB_COUNTER))
            signature->required |= 1U << slot;
    }
    signature->keeps_none = signature->required;
    for (int i = 0; i < MB_MAX_SETTINGS && row->settings[i]; i++, slot++) {
        names[slot] = mb_setting_name(row->settings[i]);
        signature->required |= (uint32_t)mb_setting_is_required(row->settings[i]) << slot;
        signature->keeps_none |= 1U << slot;
    }
    signature->first_option = slot;
    names[slot + MB_OUT] = row->output_count ? "out" : NULL;
    names[slot + MB_STREAM] = "stream";
    names[slot + MB_VARIANT] = "variant";
    names[slot + MB_NUMEL] = mb_is_primitive(op) ? "numel" : NULL;
    names[slot + MB_DTYPE] = mb_is_primitive(op) ? "dtype" : NULL;
    names[slot + MB_DEVICE] = describes ? "device" : NULL;
    put_in_order(signature, purpose, names);
    for (int place = 0; place < signature->count; place++) {
        slot = signature->order[place];
        signature->names[slot] = PyUnicode_InternFromString(names[slot]);
        if (!signature->names[slot])
            return MB_CALLBACK_FAILED;
    }
    return MB_OK;
}

static const char *operands_of(mb_op_id op) {
    if (mb_is_primitive(op))
        return "contiguous torch, CuPy, JAX or NumPy arrays, views, or raw pointers:\nintegers, "
               "described by numel and dtype";
    if (mb_multiplies(op))
        return "torch, CuPy or JAX arrays, or views, on a GPU, of one dtype";
    return "torch, CuPy or JAX arrays, or views, on a GPU, in float32, float16 or bfloat16";
}

static const char *results_of(const mb_op *op) {
    if (op->takes_lists)
        return "Any argument may be a list, with an item for each call";
    if (op->output_count == 0)
        return "It works in place";
    if (op->output_count == 1)
        return "The result is written to out, or to a new array of the inputs' kind";
    return "The results are written to out, a tuple, or to new arrays of the inputs' kind";
}

void mb_write_doc(const mb_signature *signature, const char *name, char *doc, size_t size) {
    const mb_op *op = &mb_ops[signature->op];
    size_t used = (size_t)snprintf(doc, size, "%s(", name);
    for (int place = 0; place < signature->count; place++) {
        const int slot = signature->order[place];
        mb_phrase fallback = {""};
        if (slot >= op->input_count && slot < signature->first_option)
            mb_append_default(&fallback, op, op->settings[slot - op->input_count]);
        else if (!has(signature->required, slot))
            mb_append(&fallback, "=None");
        const char *before = place == signature->positional_count ? ", *, " : place ? ", " : "";
        used += (size_t)snprintf(doc + used, size - used, "%s%s%s", before,
                                 PyUnicode_AsUTF8(signature->names[slot]), fallback.text);
    }
    snprintf(doc + used, size - used,
             ")\n--\n\n%s\n\nOperands are %s.\n%s.\n\n"
             "stream: a CUDA stream or its handle; by default the operands' current one.\n"
             "variant: on a GPU %s; on the host %s. By default the fastest.",
             op->summary, operands_of(signature->op), results_of(op),
             mb_describe_ladder(op->on_gpu).text, mb_describe_ladder(op->on_host).text);
}

/* Keywords are nearly always interned, so identity is tried first. */
static int slot_of(const mb_signature *signature, PyObject *keyword) {
    const int count = signature->first_option + MB_OPTION_COUNT;
    for (int slot = 0; slot < count; slot++)
        if (signature->names[slot] == keyword)
            return slot;
    for (int slot = 0; slot < count; slot++)
        if (signature->names[slot] && PyUnicode_Compare(signature->names[slot], keyword) == 0)
            return slot;
    return -1;
}

mb_status mb_bind(const mb_signature *signature, PyObject *const *args, Py_ssize_t count,
                  PyObject *keywords, PyObject **slots) {
    const int most = signature->positional_count;
    if (count > most)
        return MB_FAIL(MB_BAD_TYPE, "takes at most %d positional arguments, not %zd", most, count);
    for (Py_ssize_t place = 0; place < count; place++)
        slots[signature->order[place]] = args[place];
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, k);
        const int slot = slot_of(signature, keyword);
        const char *text;
        if (slot < 0 || slots[slot]) {
            MB_TRY(mb_parse_text(keyword, "a keyword", &text));
            return MB_FAIL(MB_BAD_TYPE, "got %s argument '%.60s'",
                           slot < 0 ? "an unexpected keyword" : "two values for", text);
        }
        slots[slot] = args[count + k];
    }
    for (int slot = 0; slot < signature->first_option + MB_OPTION_COUNT; slot++) {
        if (!slots[slot] && has(signature->required, slot))
            return MB_FAIL(MB_BAD_TYPE, "missing argument '%s'",
                           PyUnicode_AsUTF8(signature->names[slot]));
        if (mb_means_absent(signature, slot, slots[slot]))
            slots[slot] = NULL;
    }
    return MB_OK;
}
