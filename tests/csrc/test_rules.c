/* Rules that only a GPU's calls reach from Python, on made-up addresses. */
#include <string.h>

#include "core/ops/lists.h"
#include "core/ops/validate.h"
#include "expect.h"

enum { LENGTH = 64, ROOM = 4096 };

typedef struct {
    mb_array arrays[MB_MAX_INPUTS];
} step;

static step step_at(uintptr_t base, bool scaled) {
    step made = {0};
    for (int k = MB_PARAM; k < mb_ops[MB_ADAM].input_count; k++) {
        mb_array *array = &made.arrays[k];
        *array = (mb_array){.name = mb_ops[MB_ADAM].inputs[k].name,
                            .absent = k > (scaled ? MB_FOUND_INF : MB_STEP)};
        if (array->absent)
            continue;
        array->data = (void *)((k > MB_STEP ? ROOM : base) + k * ROOM);
        EXPECT(mb_set_layout(array, k < MB_STEP, &(int64_t){LENGTH}, NULL, 1) == MB_OK);
    }
    return made;
}

static bool are_apart(const step *first, const step *second) {
    mb_extent extents[2 * MB_MAX_INPUTS];
    const mb_call calls[] = {{.op = MB_ADAM, .inputs = first->arrays},
                             {.op = MB_ADAM, .inputs = second->arrays}};
    size_t count = 0;
    for (int i = 0; i < 2; i++) {
        EXPECT(mb_validate_inputs(&calls[i]) == MB_OK);
        count += mb_list_extents(&calls[i], extents + count);
    }
    return mb_require_apart(extents, count) == MB_OK;
}

static void test_a_gradient_is_shared_only_if_nothing_writes_it(void) {
    for (int scaled = 0; scaled < 2; scaled++) {
        step a = step_at(1 << 20, scaled), b = step_at(2 << 20, scaled);
        EXPECT(are_apart(&a, &b) && !are_apart(&a, &a));
        b.arrays[MB_GRAD].data = a.arrays[MB_GRAD].data;
        EXPECT(are_apart(&a, &b) == !scaled);
        b.arrays[MB_GRAD].data = b.arrays[MB_PARAM].data;
        EXPECT(are_apart(&a, &b) == !scaled);
        b.arrays[MB_GRAD].data = (char *)b.arrays[MB_PARAM].data + 4;
        EXPECT(!are_apart(&a, &b));
        b.arrays[MB_GRAD].data = a.arrays[MB_EXP_AVG].data;
        EXPECT(!are_apart(&a, &b) && strstr(mb_last_error(), "grad"));
    }
}

static void test_only_like_steps_share_a_launch(void) {
    const step steps[] = {step_at(1 << 20, false), step_at(2 << 20, false), step_at(3 << 20, true)};
    mb_work works[3];
    for (int i = 0; i < 3; i++)
        mb_describe_work(&(mb_call){.op = MB_ADAM, .inputs = steps[i].arrays}, &works[i]);
    EXPECT(mb_can_join(&works[0], &works[1]) && !mb_can_join(&works[1], &works[2]));
    works[1].dtype = MB_FLOAT16;
    EXPECT(!mb_can_join(&works[0], &works[1]));
}

static void test_indices_are_integers_and_nothing_else_is(void) {
    for (int dtype = 0; dtype < MB_DTYPE_COUNT; dtype++) {
        const mb_array array = {.name = "target", .dtype = dtype};
        const bool integer = dtype == MB_INT32 || dtype == MB_INT64;
        EXPECT(mb_require_elements(MB_INDICES, &array) == (integer ? MB_OK : MB_BAD_TYPE));
        EXPECT(mb_require_elements(MB_ARRAY, &array) == (integer ? MB_BAD_TYPE : MB_OK));
    }
}

int main(void) {
    test_a_gradient_is_shared_only_if_nothing_writes_it();
    test_only_like_steps_share_a_launch();
    test_indices_are_integers_and_nothing_else_is();
    return 0;
}
