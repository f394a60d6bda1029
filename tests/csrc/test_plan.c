/* Plans against recorded device facts, and their index arithmetic walked on the host. */
#include "core/base/dtype.h"
#include "core/ops/plan.h"
#include "core/ops/table.h"
#include "expect.h"
#include "gpus.h"

static mb_work work_at(mb_op_id op, mb_dtype dtype, int64_t numel, int a, int b, int out) {
    const uintptr_t size = (uintptr_t)mb_dtypes[dtype].size, apart = (uintptr_t)1 << 44;
    const void *first = (void *)(apart + a * size), *second = (void *)(2 * apart + b * size);
    return (mb_work){.op = op,
                     .dtype = dtype,
                     .numel = numel,
                     .in = {first, mb_ops[op].input_count == 2 ? second : first},
                     .out = {(void *)(3 * apart + out * size)}};
}

static mb_plan plan_of(const mb_device_facts *gpu, mb_work work, mb_variant variant) {
    mb_plan plan;
    EXPECT(mb_make_plan(gpu, &work, variant, &plan) == MB_OK);
    return plan;
}

static void expect_exact_cover(mb_work work) {
    const mb_plan plan = plan_of(&h100, work, MB_FASTEST);
    const mb_split split = plan.split;
    const int64_t size = mb_dtypes[work.dtype].size, body = split.packs * MB_PACK_BYTES / size;
    char *visits = calloc((size_t)work.numel + !work.numel, 1);
    EXPECT(visits && split.head + split.tail <= plan.threads);
    for (int64_t k = 0; k < split.head + split.tail; k++)
        visits[mb_edge_index(split, work.numel, k)]++;
    for (int64_t i = 0; i < body; i++)
        visits[split.head + i]++;
    for (int64_t i = 0; i < work.numel; i++)
        EXPECT(visits[i] == 1);
    free(visits);

    for (int k = 0; k < MB_PRIMITIVE_INPUTS && split.packs; k++) {
        const uintptr_t start = (uintptr_t)work.in[k], first = start + split.head * size;
        const uintptr_t lowest = first - first % MB_PACK_BYTES;
        EXPECT(split.shifted || lowest == first);
        EXPECT(lowest >= start);
        EXPECT(lowest + (split.packs + split.shifted) * MB_PACK_BYTES <= start + work.numel * size);
    }
    const void *anchor = mb_reduces(work.op) ? work.in[0] : work.out[0];
    EXPECT(!split.packs || ((uintptr_t)anchor + split.head * size) % 128 == 0);
}

static void test_every_element_is_covered_once_and_no_load_strays(void) {
    for (int dtype = 0; dtype < MB_FLOAT_COUNT; dtype++)
        for (int64_t numel = 0; numel < 200; numel++)
            for (int anchor = 0; anchor < 64; anchor++)
                for (int other = 0; other < 8; other++) {
                    expect_exact_cover(work_at(MB_TRIAD, dtype, numel, other, 3 * other, anchor));
                    expect_exact_cover(work_at(MB_DOT, dtype, numel, anchor, other, 0));
                }
}

static void expect_launchable(const mb_device_facts *gpu, mb_work work, mb_variant variant) {
    const mb_plan plan = plan_of(gpu, work, variant);
    const int64_t reach =
        (int64_t)plan.blocks * (variant == MB_BULK ? plan.tile_packs : plan.threads);
    EXPECT(plan.blocks >= 1 && plan.threads <= 1024 && plan.shared_bytes < 48 * 1024);
    EXPECT(gpu->threads_per_processor % plan.threads == 0);
    EXPECT(!plan.dependent_launch || gpu->code_architecture >= 90);
    if (mb_reduces(work.op))
        EXPECT(variant == MB_ATOMIC || plan.blocks * sizeof(double) <= plan.workspace_bytes);
    else
        EXPECT(reach >= (variant == MB_SCALAR ? work.numel : plan.split.packs));
    if (variant == MB_BULK)
        EXPECT(plan.shared_bytes >= mb_ops[work.op].input_count *
                                        (plan.tile_packs + plan.split.shifted) * MB_PACK_BYTES);
}

static void test_plans_fit_each_gpu(void) {
    for (int g = 0; g < GPU_COUNT; g++)
        for (int op = 0; op < MB_PRIMITIVE_COUNT; op++)
            for (int rung = 0; rung < MB_MAX_RUNGS && mb_ops[op].on_gpu->rungs[rung]; rung++)
                for (int power = 0; power <= 35; power++) {
                    const mb_variant variant = mb_ops[op].on_gpu->rungs[rung];
                    const int64_t numel = (INT64_C(1) << power) + 17;
                    if (variant != MB_BULK || gpus[g]->code_architecture >= 90)
                        expect_launchable(gpus[g], work_at(op, power % 4, numel, power % 3, 0, 0),
                                          variant);
                }
}

static void expect_rows_covered(const mb_device_facts *gpu, mb_op_id op, mb_dtype dtype,
                                int64_t width) {
    const int64_t rows = 37, size = mb_dtypes[dtype].size;
    mb_work work = work_at(op, dtype, rows * width, 0, 0, 0);
    work.width = width;
    const mb_plan plan = plan_of(gpu, work, MB_FASTEST);
    const mb_row_split split = plan.rows;
    const int64_t rows_per_block = plan.threads / split.team;
    EXPECT(plan.threads >= 32 && plan.threads <= 1024 && plan.threads % split.team == 0);
    EXPECT(rows_per_block == 1 || (split.team <= 32 && split.slices == 1));
    EXPECT(split.slices * split.slice_width >= width &&
           plan.blocks / split.slices * rows_per_block >= rows);
    EXPECT(split.ragged == (width * size % MB_PACK_BYTES != 0));
    EXPECT(split.slices == 1 || split.slice_width * size % MB_PACK_BYTES == 0);
    EXPECT(split.slices == 1 || split.clustered || op == MB_BIAS_GELU);
    EXPECT(!split.clustered ||
           (gpu->code_architecture >= 90 && split.slices <= (gpu == &h100 ? 16 : 8)));
    EXPECT((int)plan.shared_bytes + 1024 <= gpu->shared_bytes_per_block);
    if (plan.variant == MB_ON_CHIP)
        EXPECT(plan.shared_bytes >=
               mb_ops[op].output_count *
                   (rows_per_block * split.slice_width * size + MB_PACK_BYTES * split.ragged));
}

static void test_rows_of_any_width_fit_each_gpu(void) {
    for (int g = 0; g < GPU_COUNT; g++)
        for (int op = 0; op < MB_OP_COUNT; op++)
            for (int64_t width = 1; (mb_ops[op].family == MB_ROWWISE || op == MB_CROSS_ENTROPY) &&
                                    width < INT64_C(1) << 32;
                 width += 1 + width / 23) {
                expect_rows_covered(gpus[g], op, MB_FLOAT32, width);
                expect_rows_covered(gpus[g], op, MB_BFLOAT16, width);
            }
}

static void expect_gradient_covered(const mb_device_facts *gpu, mb_op_id op, mb_dtype dtype,
                                    int64_t width) {
    const int64_t rows = 1001, size = mb_dtypes[dtype].size, sums = mb_ops[op].output_count - 1;
    mb_work work = work_at(op, dtype, rows * width, 0, 0, 0);
    work.width = width;
    work.rowwise.column_sums = true;
    const mb_plan plan = plan_of(gpu, work, MB_FASTEST);
    const mb_row_split split = plan.rows;
    const int64_t held =
        MB_PACK_BYTES / size * (split.ragged ? MB_HELD_RAGGED_PACKS : MB_HELD_PACKS);
    const int64_t groups = plan.blocks / split.slices;
    EXPECT(plan.threads <= MB_GRADIENT_THREADS && plan.threads % 32 == 0);
    EXPECT(plan.threads % split.team == 0 && (split.team % 32 == 0 || 32 % split.team == 0));
    EXPECT(split.team * held >= split.slice_width && plan.blocks % split.slices == 0);
    EXPECT(split.slices * split.slice_width >= width &&
           (split.slices - 1) * split.slice_width < width);
    EXPECT(groups == 1 || (int)plan.blocks <= gpu->processors);
    EXPECT((plan.variant == MB_REREAD) == (split.slices > 1 && op != MB_BIAS_GELU_BACKWARD));
    EXPECT((int)plan.shared_bytes + 1024 <= gpu->shared_bytes_per_block);
    EXPECT(plan.shared_bytes >= held * (plan.threads * (size + 4 * (sums - 1)) + 4 * split.team));
    EXPECT((int64_t)plan.workspace_bytes >=
           MB_MAILBOX_BYTES + groups * sums * width * 4 +
               (plan.variant == MB_REREAD) * rows * MB_ROW_TERMS_BYTES);
}

static void test_gradients_of_any_width_fit_each_gpu(void) {
    for (int g = 0; g < GPU_COUNT; g++)
        for (int op = 0; op < MB_OP_COUNT; op++)
            for (int64_t width = 1;
                 mb_ops[op].family == MB_ROW_GRADIENT && width < INT64_C(1) << 32;
                 width += 1 + width / 23) {
                expect_gradient_covered(gpus[g], op, MB_FLOAT32, 4 * width);
                expect_gradient_covered(gpus[g], op, MB_BFLOAT16, 8 * width);
                expect_gradient_covered(gpus[g], op, MB_BFLOAT16, width);
            }
}

static void test_rows_on_three_axes(void) {
    const mb_rows rows = {{2, 3}, {7, 1000, 50}};
    for (int row = 0; row < 24; row++)
        EXPECT(mb_row_start(&rows, row) == row % 2 * 7 + row / 2 % 3 * 1000 + row / 6 * 50);
}

static void test_the_choice_of_variant(void) {
    const mb_work copy = work_at(MB_COPY, MB_FLOAT32, 1 << 24, 0, 0, 0);
    const mb_work huge = work_at(MB_COPY, MB_FLOAT32, INT64_C(1) << 50, 0, 0, 0);
    const mb_plan sum =
        plan_of(&h100, work_at(MB_REDUCTION_SUM, MB_FLOAT32, 1 << 24, 0, 0, 0), MB_FASTEST);
    mb_plan plan;
    EXPECT(plan_of(&h100, copy, MB_FASTEST).variant == MB_BULK);
    EXPECT(plan_of(&a100, copy, MB_FASTEST).variant == MB_VECTOR);
    EXPECT(sum.variant == MB_SINGLE_PASS && sum.blocks == 4 * 132);
    EXPECT(mb_make_plan(&a100, &copy, MB_BULK, &plan) == MB_BAD_VALUE);
    EXPECT(strstr(mb_last_error(), "sm_90"));
    EXPECT(mb_make_plan(&h100, &copy, MB_ATOMIC, &plan) == MB_BAD_VALUE);
    EXPECT(mb_make_plan(&h100, &huge, MB_FASTEST, &plan) == MB_BAD_VALUE);
}

static void test_a_list_is_cut_into_launches(void) {
    enum { COUNT = MB_ADAM_TENSORS + 3 };
    static mb_work works[COUNT];
    for (int i = 0; i < COUNT; i++) {
        works[i] = work_at(MB_ADAM, MB_FLOAT32, 1025, 0, 0, 0);
        works[i].list = &works[i];
        works[i].list_length = COUNT - i;
    }
    mb_plan plan = plan_of(&h100, works[0], MB_FASTEST);
    EXPECT(plan.work.list_length == MB_ADAM_TENSORS && plan.blocks == 2 * MB_ADAM_TENSORS);
    plan = plan_of(&h100, works[MB_ADAM_TENSORS], MB_FASTEST);
    EXPECT(plan.work.list_length == 3 && plan.blocks == 6);
    works[0].numel = works[2].numel = INT64_C(1) << 40;
    plan = plan_of(&h100, works[0], MB_FASTEST);
    EXPECT(plan.work.list_length == 2 && plan.blocks == (1U << 30) + 2);
}

static void test_a_plan_asks_for_its_own_workspace(void) {
    const mb_work sum = work_at(MB_DOT, MB_FLOAT64, 1 << 24, 0, 0, 0);
    EXPECT(plan_of(&h100, sum, MB_ATOMIC).workspace_bytes == 0);
    EXPECT(plan_of(&h100, sum, MB_FASTEST).workspace_bytes == MB_MAILBOX_BYTES);
    EXPECT(plan_of(&t4, sum, MB_CUB).workspace_bytes > MB_MAILBOX_BYTES);
    EXPECT(plan_of(&h100, sum, MB_CUB).workspace_bytes > plan_of(&t4, sum, MB_CUB).workspace_bytes);
    EXPECT(plan_of(&h100, work_at(MB_COPY, MB_FLOAT32, 9, 0, 0, 0), MB_CUB).workspace_bytes == 0);
}

static void test_a_context_with_few_processors_gets_smaller_clusters(void) {
    mb_work rows = work_at(MB_SOFTMAX, MB_FLOAT32, 4 << 17, 0, 0, 0);
    const mb_factor lines = {1 << 14, .along_k = true, .in_packs = true, .aligned = true};
    const mb_work product = {
        .op = MB_MATMUL,
        .dtype = MB_BFLOAT16,
        .product = {8, 64, 1 << 14, .batches = {1, 1}, .a = lines, .b = lines}};
    mb_device_facts part = h100;
    rows.width = 1 << 17;
    EXPECT(plan_of(&h100, rows, MB_FASTEST).cluster == 16);
    for (part.cluster_limit = 8; part.cluster_limit >= 2; part.cluster_limit /= 2) {
        EXPECT((int)plan_of(&part, rows, MB_FASTEST).cluster == part.cluster_limit);
        EXPECT((int)plan_of(&part, product, MB_SPLIT_K).cluster == part.cluster_limit);
        expect_rows_covered(&part, MB_SOFTMAX, MB_FLOAT32, rows.width);
    }
}

int main(void) {
    test_a_context_with_few_processors_gets_smaller_clusters();
    test_a_list_is_cut_into_launches();
    test_a_plan_asks_for_its_own_workspace();
    test_every_element_is_covered_once_and_no_load_strays();
    test_plans_fit_each_gpu();
    test_rows_of_any_width_fit_each_gpu();
    test_gradients_of_any_width_fit_each_gpu();
    test_rows_on_three_axes();
    test_the_choice_of_variant();
    return 0;
}
