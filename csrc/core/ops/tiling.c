#include "core/ops/tiling.h"

#include <math.h>
#include <string.h>

#include "core/ops/shapes.h"

const int mb_tile_choices[MB_TILE_CHOICES][2] = {{128, 256}, {128, 192}, {128, 128}, {64, 192},
                                                 {128, 64},  {64, 128},  {64, 64}};

static const int clusters[][2] = {{2, 1}, {1, 2}, {1, 1}};

enum { BAND_ROWS = 2048, LEAST_PART_STEPS = 4, REMEMBERED = 32 };

mb_tiling mb_tiling_of(const mb_gpu *gpu, const int tile[2], const int cluster[2]) {
    const int room = gpu->shared_bytes_per_block - MB_STATIC_SHARED_BYTES - mb_slab_bytes(tile[0]);
    return (mb_tiling){.rows = tile[0],
                       .columns = tile[1],
                       .cluster_rows = cluster[0],
                       .cluster_columns = cluster[1],
                       .stages =
                           (int)smaller(room / mb_stage_bytes(tile[0], tile[1]), MB_MAX_STAGES),
                       .parts = 1,
                       .band = BAND_ROWS / (tile[0] * cluster[0]),
                       .seats = (int)larger(gpu->processors / (cluster[0] * cluster[1]), 1)};
}

int mb_most_parts(const mb_problem *problem, const mb_tiling *t, int least_steps) {
    const int64_t last = divide_up(problem->m, (int64_t)t->rows * t->cluster_rows) *
                         divide_up(problem->n, (int64_t)t->columns * t->cluster_columns) % t->seats;
    const int64_t steps = divide_up(problem->k, MB_PANEL_WIDTH);
    return last ? (int)larger(smaller(t->seats / last, steps / least_steps), 1) : 1;
}

static bool straddles(const mb_product *p, int element_bytes) {
    return (p->a.stride | p->b.stride) % (MB_ROW_BYTES / element_bytes);
}

/* The model knows one matrix of 16-bit elements, whose lines are K long. A batch is a taller one,
 * and TF32 a longer K. Where lines start on cache lines whatever K is, it is taken in whole steps.
 */
static mb_problem problem_of(const mb_product *p, int element_bytes, int rows) {
    const int64_t count = mb_batch_count(p),
                  unit = straddles(p, element_bytes) ? 1 : MB_PANEL_WIDTH;
    const int64_t k = divide_up((int64_t)p->k * element_bytes / 2, unit) * unit;
    const int64_t m = count > 1 ? count * divide_up(p->m, rows) * rows : p->m;
    return (mb_problem){(int)larger(smaller(m, INT32_MAX), 1), (int)larger(p->n, 1),
                        (int)smaller(k, INT32_MAX), 2, element_bytes};
}

static mb_tiling quickest_tiling(const mb_device_facts *facts, const mb_product *product,
                                 int element_bytes, mb_variant variant) {
    const mb_gpu gpu = mb_gpu_of(facts);
    const mb_tiling wanted = product->wanted;
    mb_tiling best = {0};
    double least = INFINITY;
    /* The model gives up on a tiling early once it has seen a better, so the likeliest go first. */
    const bool small = (int64_t)product->m * product->n < (int64_t)gpu.processors * 128 * 128;
    for (int turn = 0; turn < MB_TILE_CHOICES * 3; turn++) {
        const int i = small ? MB_TILE_CHOICES * 3 - 1 - turn : turn;
        const int *tile = mb_tile_choices[i / 3], *cluster = clusters[i % 3];
        if ((wanted.rows && (wanted.rows != tile[0] || wanted.columns != tile[1])) ||
            (wanted.cluster_rows && wanted.cluster_rows != cluster[0]) ||
            (variant != MB_FASTEST && (variant == MB_MULTICAST) != (cluster[0] * cluster[1] > 1)))
            continue;
        const mb_problem problem = problem_of(product, element_bytes, tile[0] * cluster[0]);
        mb_tiling tiling = mb_tiling_of(&gpu, tile, cluster);
        int most = 1;
        if (wanted.parts)
            most = tiling.parts = (int)smaller(wanted.parts, mb_most_parts(&problem, &tiling, 1));
        else if (!wanted.rows && variant != MB_SPECIALIZED &&
                 problem.k >= 2 * LEAST_PART_STEPS * MB_PANEL_WIDTH)
            most = mb_most_parts(&problem, &tiling, LEAST_PART_STEPS);
        for (;; tiling.parts = most) {
            const double cost = mb_tiling_ms(&gpu, &mb_fitted_constants, &problem, &tiling, least);
            if (cost < least) {
                least = cost;
                best = tiling;
            }
            if (tiling.parts == most)
                break;
        }
    }
    return best;
}

/* The search takes the host 2 us, and a model has few shapes. */
mb_tiling mb_choose_tiling(const mb_device_facts *facts, const mb_product *p, int element_bytes,
                           mb_variant variant) {
    const struct question {
        int m, n, k, batches[2], element_bytes, straddles;
        mb_variant variant;
        mb_tiling wanted;
        int capability, processors, shared_bytes, cache_kib, pin_gbps;
    } asked = {p->m,
               p->n,
               p->k,
               {p->batches[0], p->batches[1]},
               element_bytes,
               straddles(p, element_bytes),
               variant,
               p->wanted,
               facts->capability,
               facts->processors,
               facts->shared_bytes_per_block,
               (int)(facts->cache_bytes >> 10),
               (int)facts->pin_gbps};
    static _Thread_local struct {
        struct question asked;
        mb_tiling answer;
    } recent[REMEMBERED];
    static _Thread_local unsigned count;
    for (unsigned i = 0; i < count && i < REMEMBERED; i++)
        if (!memcmp(&recent[i].asked, &asked, sizeof asked))
            return recent[i].answer;
    const unsigned oldest = count++ % REMEMBERED;
    recent[oldest].asked = asked;
    return recent[oldest].answer = quickest_tiling(facts, p, element_bytes, variant);
}
