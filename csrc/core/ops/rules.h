/* What a family of ops asks of its operands. */
#ifndef MB_RULES_H
#define MB_RULES_H

#include "core/ops/checks.h"

typedef struct {
    mb_op_id op;
    const mb_array *inputs, *outputs; /* as many of each as the op's row has */
    mb_settings settings;
} mb_call;

/* The steps of validate.h, in their order. A family with no outputs has no steps for them. */
typedef struct {
    mb_status (*check_inputs)(const mb_call *call);
    void (*describe_output)(const mb_call *call, int index, mb_array *out);
    mb_status (*check_output)(const mb_call *call, const mb_array *out);
    void (*describe_work)(const mb_call *call, mb_work *work);
    /* If it is there, it finds the inputs that are written beyond what their roles say. */
    bool (*also_writes)(const mb_call *call, int input);
} mb_rules;

extern const mb_rules mb_flat_rules, mb_row_rules, mb_rotary_rules, mb_cache_rules,
    mb_product_rules, mb_projection_rules, mb_attention_rules, mb_attention_gradient_rules,
    mb_adam_rules;

#endif
