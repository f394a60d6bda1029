/* The families that work on rows. Inputs' rows may have strides; outputs are contiguous. */
#include "core/ops/rules.h"

#include <inttypes.h>

#include "core/base/dtype.h"

enum { ROW_NUMBERING_AXES = 3 };

/* With as few axes as will do, since each costs a division. False if they are too long for that.
 * A row takes the last `row_axes`: one, or for targets none. */
static bool find_rows(const mb_array *array, int row_axes, mb_rows *rows) {
    int64_t lengths[] = {1, 1, 1};
    int count = 0;
    *rows = (mb_rows){.strides = {row_axes ? mb_width_of(array) : 1}};
    for (int back = row_axes;
         !array->contiguous && back < array->ndim && count < ROW_NUMBERING_AXES; back++) {
        const int64_t length = array->shape[array->ndim - 1 - back];
        if (length == 1)
            continue;
        if (!count || array->strides[back] != lengths[count - 1] * rows->strides[count - 1])
            rows->strides[count++] = array->strides[back];
        lengths[count - 1] *= length;
    }
    for (int axis = 0; count > 1 && axis < 2; axis++)
        rows->lengths[axis] = (uint32_t)lengths[axis];
    return count < 2 || lengths[0] * lengths[1] * lengths[2] <= UINT32_MAX;
}

static mb_status check_rows(const mb_array *array, int row_axes) {
    mb_rows rows;
    const bool has_its_strides = array->contiguous || array->ndim - row_axes <= ROW_NUMBERING_AXES;
    if (has_its_strides)
        MB_TRY(row_axes ? mb_validate_rows(array) : mb_validate_strided(array));
    if (!has_its_strides || !find_rows(array, row_axes, &rows))
        return MB_FAIL(MB_BAD_VALUE,
                       "%s is not contiguous, and has more than %d axes or 2**32 rows", array->name,
                       ROW_NUMBERING_AXES + row_axes);
    return MB_OK;
}

/* The first that is given of a weight and a bias, or else the first input. */
static const mb_array *first_weights(const mb_call *call) {
    for (int k = 1; k < mb_ops[call->op].input_count; k++)
        if (mb_is_one_row(mb_ops[call->op].inputs[k].role) && !call->inputs[k].absent)
            return call->inputs + k;
    return call->inputs;
}

static mb_status check_one_row(const mb_call *call, const mb_array *row) {
    const mb_array *x = call->inputs, *first = first_weights(call);
    const bool is_wide = mb_ops[call->op].takes_wide_weights && first->dtype == MB_FLOAT32;
    MB_TRY(mb_validate_array(row));
    MB_TRY(mb_same_dtype(is_wide ? first : x, row));
    if (row->ndim != 1 || row->numel != mb_width_of(x))
        return MB_FAIL(MB_BAD_VALUE, "%s has shape %s, but x has %s, so it must be (%" PRId64 ",)",
                       row->name, mb_describe_shape(row).text, mb_describe_shape(x).text,
                       mb_width_of(x));
    return MB_OK;
}

/* A float32 for each row, or for all of them. */
static void describe_losses(const mb_array *logits, bool for_each, mb_array *losses) {
    *losses = *logits;
    losses->dtype = MB_FLOAT32;
    (void)mb_set_layout(losses, for_each ? logits->ndim - 1 : 0, logits->shape, NULL, 1);
}

static mb_status check_target(const mb_array *logits, const mb_array *target) {
    MB_TRY(check_rows(target, 0));
    if (!mb_width_of(logits))
        return MB_FAIL(MB_BAD_VALUE, "logits has shape %s, so there are no classes",
                       mb_describe_shape(logits).text);
    if (target->ndim != logits->ndim - 1 ||
        memcmp(target->shape, logits->shape, (size_t)target->ndim * sizeof(int64_t)) != 0)
        return MB_FAIL(MB_BAD_VALUE,
                       "target has shape %s, but logits has %s, with the classes on its last axis",
                       mb_describe_shape(target).text, mb_describe_shape(logits).text);
    return MB_OK;
}

static mb_status check_input(const mb_call *call, mb_role role, const mb_array *input) {
    mb_array loss;
    MB_TRY(mb_same_device(call->inputs, input));
    if (mb_is_one_row(role))
        return check_one_row(call, input);
    if (role == MB_INDICES)
        return check_target(call->inputs, input);
    if (role == MB_ARRAY) {
        MB_TRY(check_rows(input, 1));
        return mb_alike(call->inputs, input);
    }
    describe_losses(call->inputs, call->settings.loss.reduction == MB_EACH, &loss);
    loss.name = "the loss";
    return mb_validate_twin(&loss, input);
}

static mb_status check_inputs(const mb_call *call) {
    const mb_op *op = &mb_ops[call->op];
    MB_TRY(check_rows(call->inputs, 1));
    MB_TRY(mb_require_narrow(call->inputs));
    MB_TRY(mb_require_axes(call->inputs, 1));
    for (int k = 1; k < op->input_count; k++)
        if (!call->inputs[k].absent)
            MB_TRY(check_input(call, op->inputs[k].role, call->inputs + k));
    return MB_OK;
}

static void describe_output(const mb_call *call, int index, mb_array *out) {
    const mb_array *x = call->inputs;
    const mb_role role = mb_ops[call->op].outputs[index].role;
    const int64_t columns = call->settings.column_sums ? mb_width_of(x) : 0;
    if (role == MB_LOSS || role == MB_ROW_LOSSES) {
        describe_losses(x, role == MB_ROW_LOSSES || call->settings.loss.reduction == MB_EACH, out);
        out->name = "the loss";
    } else if (mb_is_one_row(role)) {
        *out = *first_weights(call);
        (void)mb_set_layout(out, 1, &columns, NULL, 1);
    } else {
        *out = *x;
        (void)mb_set_layout(out, x->ndim, x->shape, NULL, 1);
    }
}

static mb_status check_output(const mb_call *call, const mb_array *out) {
    const mb_op *op = &mb_ops[call->op];
    const int index = (int)(out - call->outputs);
    const bool is_whole = op->outputs[index].role == MB_ARRAY;
    mb_array wanted;
    MB_TRY(mb_validate_array(out));
    if (!is_whole)
        describe_output(call, index, &wanted);
    MB_TRY(mb_alike(is_whole ? call->inputs : &wanted, out));
    for (int k = 0; k < op->input_count; k++) {
        const mb_array *input = call->inputs + k;
        const bool may_be_out = is_whole && op->inputs[k].role == MB_ARRAY && input->contiguous;
        MB_TRY(may_be_out ? mb_require_same_or_apart(input, out)
                          : mb_require_own_place(input, out));
    }
    return MB_OK;
}

static void describe_work(const mb_call *call, mb_work *work) {
    const mb_op *op = &mb_ops[call->op];
    mb_rowwise *own = &work->rowwise;
    *own = (mb_rowwise){.wide_weights = first_weights(call)->dtype != work->dtype,
                        .column_sums = call->settings.column_sums,
                        .loss = call->settings.loss};
    for (int k = 0; k < op->input_count; k++) {
        const mb_array *input = call->inputs + k;
        if (op->inputs[k].role == MB_INDICES) {
            own->wide_targets = input->dtype == MB_INT64;
            (void)find_rows(input, 0, &own->targets);
        }
        if (op->inputs[k].role == MB_ARRAY && !input->absent) {
            (void)find_rows(input, 1, &own->rows[k]);
            own->strided |= !input->contiguous;
        }
    }
}

const mb_rules mb_row_rules = {check_inputs, describe_output, check_output, describe_work, NULL};
