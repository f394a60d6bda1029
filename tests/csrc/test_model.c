/* The model at the ends of its range, where sanitizers would catch an overflow. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "core/ops/tiling.h"
#include "expect.h"

static const int lengths[] = {1, 8, 63, 65, 1000, 4096, 100003, MB_MAX_LENGTH, INT_MAX};
enum { LENGTHS = sizeof lengths / sizeof *lengths };

/* Nothing beats the data sheet. */
static void expect_possible(const mb_gpu *gpu, const mb_problem *p, mb_prediction prediction) {
    const double m = p->m, n = p->n, k = p->k;
    EXPECT(isfinite(prediction.total_ms));
    EXPECT(prediction.total_ms * 1e6 >=
           2 * m * n * k / (gpu->processors * gpu->tensor_flops * gpu->ghz));
    EXPECT(prediction.total_ms * 1e6 >= 2 * (m * k + n * k + m * n) / gpu->pin_gbps);
    EXPECT(prediction.total_ms >= fmax(prediction.compute_ms, prediction.load_ms));
}

static void check_blockings(const mb_gpu *gpu, const mb_problem *problem) {
    static const mb_blocking blockings[] = {
        {1, 1, 1, 1, 1, 1, 1},
        {16, 32, 128, 2, 4, 8, 1},
        {128, 128, 32, 8, 3, 8, 1},
        {256, 256, 16, 1, 2, 1, 1},
        {64, 64, 64, 32, 3, INT_MAX, 1 << 20},
    };
    for (size_t i = 0; i < sizeof blockings / sizeof *blockings; i++) {
        EXPECT(mb_blocks_per_processor(gpu, problem, blockings + i) > 0);
        expect_possible(gpu, problem,
                        mb_predict_blocking(gpu, &mb_fitted_constants, problem, blockings + i));
        EXPECT(isfinite(mb_predict_classic(gpu, problem, blockings + i).total_ms));
    }
}

/* The planner's short cuts never lose the quickest. */
static void check_choice(const mb_device_facts *facts, const mb_problem *problem) {
    static const int clusters[][2] = {{1, 1}, {2, 1}, {1, 2}};
    const mb_gpu gpu = mb_gpu_of(facts);
    const mb_factor lines = {.stride = problem->k, .along_k = true};
    const mb_product product = {.m = problem->m,
                                .n = problem->n,
                                .k = problem->k,
                                .batches = {1, 1},
                                .a = lines,
                                .b = lines};
    const mb_tiling chosen = mb_choose_tiling(facts, &product, 2, MB_FASTEST);
    EXPECT(chosen.rows > 0);
    const double least = mb_predict_tiling(&gpu, &mb_fitted_constants, problem, &chosen).total_ms;
    for (int i = 0; i < MB_TILE_CHOICES * 3; i++) {
        const mb_tiling tiling = mb_tiling_of(&gpu, mb_tile_choices[i / 3], clusters[i % 3]);
        const mb_prediction other = mb_predict_tiling(&gpu, &mb_fitted_constants, problem, &tiling);
        expect_possible(&gpu, problem, other);
        EXPECT(least <= other.total_ms * (1 + 1e-12));
    }
}

static bool is_same(mb_tiling one, mb_tiling other) {
    return !memcmp(&one, &other, sizeof one);
}

static const mb_device_facts *h100(void) {
    const mb_device_facts *facts;
    EXPECT(mb_find_preset("h100", &facts) == MB_OK);
    return facts;
}

/* As for a weight's gradient, or a copy. */
static void test_a_ragged_k_costs_nothing_where_lines_start_on_cache_lines(void) {
    mb_product p = {.m = 1024, .n = 1024, .k = 4096, .batches = {1, 1}};
    p.a.stride = p.b.stride = 1024;
    const mb_tiling whole = mb_choose_tiling(h100(), &p, 2, MB_FASTEST);
    p.k = 4088;
    EXPECT(is_same(mb_choose_tiling(h100(), &p, 2, MB_FASTEST), whole));
    p.a.stride = p.b.stride = p.k;
    EXPECT(!is_same(mb_choose_tiling(h100(), &p, 2, MB_FASTEST), whole));
}

static void test_a_remembered_choice_answers_only_its_own_question(void) {
    const mb_product base = {.m = 768, .n = 768, .k = 3072, .batches = {1, 1}};
    mb_product asked[] = {base, base, base, base, base, base, base};
    enum { COUNT = sizeof asked / sizeof *asked };
    asked[1].m = asked[2].n = asked[3].k = 16384;
    asked[4].batches[0] = asked[5].batches[1] = 20;
    asked[6].wanted = (mb_tiling){.rows = 128, .columns = 256};
    mb_tiling first[COUNT];
    for (int i = 0; i < COUNT; i++) {
        first[i] = mb_choose_tiling(h100(), asked + i, 2, MB_FASTEST);
        EXPECT(i == 0 || !is_same(first[i], first[0]));
    }
    mb_device_facts slice = *h100();
    slice.processors = 16;
    EXPECT(!is_same(mb_choose_tiling(&slice, &base, 2, MB_FASTEST), first[0]));
    EXPECT(!is_same(mb_choose_tiling(h100(), &base, 4, MB_FASTEST), first[0]));
    EXPECT(mb_choose_tiling(h100(), &base, 2, MB_PERSISTENT).seats == 132);
    EXPECT(mb_choose_tiling(h100(), &base, 2, MB_MULTICAST).seats == 66);
    for (int i = 0; i < COUNT; i++)
        EXPECT(is_same(mb_choose_tiling(h100(), asked + i, 2, MB_FASTEST), first[i]));
}

static void test_the_table_corrects_the_driver(void) {
    const mb_device_facts *h200;
    EXPECT((int)mb_pin_gbps("NVIDIA H100 80GB HBM3", false, 2619000, 5120) == 3352);
    EXPECT(mb_pin_gbps("NVIDIA GB10", true, 8533000, 256) == 273);
    EXPECT(mb_pin_gbps("Orin", true, 1300000, 256) == 0);
    EXPECT(mb_find_preset("h200", &h200) == MB_OK && h200->cache_bytes == 60 << 20);
    EXPECT(mb_is_mig_instance("NVIDIA A100-SXM4-40GB MIG 1g.5gb"));
    EXPECT(!mb_is_mig_instance("NVIDIA A100-SXM4-40GB"));
}

int main(void) {
    test_the_table_corrects_the_driver();
    test_a_ragged_k_costs_nothing_where_lines_start_on_cache_lines();
    test_a_remembered_choice_answers_only_its_own_question();
    mb_device_facts slice = *mb_preset(MB_PRESET_COUNT - 1); /* as MIG cuts one */
    slice.processors = 15;
    slice.pin_gbps = 0;
    EXPECT(mb_choose_tiling(&slice, &(mb_product){.k = 8}, 2, MB_FASTEST).rows > 0);
    for (int i = 0; i < LENGTHS * LENGTHS * LENGTHS; i++) {
        const mb_problem problem = {lengths[i % LENGTHS], lengths[i / LENGTHS % LENGTHS],
                                    lengths[i / LENGTHS / LENGTHS], 2, 2};
        for (int preset = 0; preset <= MB_PRESET_COUNT; preset++) {
            const mb_device_facts *facts = preset < MB_PRESET_COUNT ? mb_preset(preset) : &slice;
            const mb_gpu gpu = mb_gpu_of(facts);
            check_blockings(&gpu, &problem);
            if (facts->has_wgmma)
                check_choice(facts, &problem);
        }
    }
    return 0;
}
