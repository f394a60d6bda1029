#include "core/ops/lists.h"

#include <stdlib.h>

#include "core/ops/validate.h"

/* A thread reads an element before it writes it, so an input may be the very array updated. */
static bool is_an_updated_input(const mb_call *call, const mb_array *array) {
    const mb_op *op = &mb_ops[call->op];
    for (int k = 0; k < op->input_count; k++)
        if (op->inputs[k].role == MB_UPDATED && call->inputs[k].data == array->data &&
            call->inputs[k].numel == array->numel)
            return true;
    return false;
}

size_t mb_list_extents(const mb_call *call, mb_extent *extents) {
    const mb_op *op = &mb_ops[call->op];
    size_t count = 0;
    for (int k = 0; k < op->input_count + op->output_count; k++) {
        const bool is_input = k < op->input_count;
        const mb_array *array = is_input ? call->inputs + k : call->outputs + (k - op->input_count);
        const bool written = !is_input || mb_writes_input(call, k);
        const uintptr_t start = (uintptr_t)array->data;
        if (array->numel && (written || !is_an_updated_input(call, array)))
            extents[count++] =
                (mb_extent){start, start + (uintptr_t)mb_array_span(array), array->name, written};
    }
    return count;
}

static int by_start(const void *left, const void *right) {
    const uintptr_t a = ((const mb_extent *)left)->start, b = ((const mb_extent *)right)->start;
    return (a > b) - (a < b);
}

mb_status mb_require_apart(mb_extent *extents, size_t count) {
    mb_extent furthest = {0}, furthest_written = {0};
    qsort(extents, count, sizeof *extents, by_start);
    for (const mb_extent *extent = extents; extent < extents + count; extent++) {
        const mb_extent *other = extent->written ? &furthest : &furthest_written;
        if (extent->start < other->end)
            return MB_FAIL(MB_BAD_VALUE,
                           "one %s and one %s overlap in memory, which this call writes; list "
                           "each array once",
                           other->name, extent->name);
        if (extent->end > furthest.end)
            furthest = *extent;
        if (extent->written)
            furthest_written = *extent;
    }
    return MB_OK;
}

bool mb_can_join(const mb_work *a, const mb_work *b) {
    const mb_op *op = &mb_ops[a->op];
    for (int k = 0; k < op->input_count; k++)
        if (op->inputs[k].role == MB_ONE_FLOAT ? a->in[k] != b->in[k]
                                               : op->inputs[k].optional && !a->in[k] != !b->in[k])
            return false;
    return a->dtype == b->dtype;
}
