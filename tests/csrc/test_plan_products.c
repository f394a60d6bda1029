/* Plans for matmul and attention against each card's limits, and their tile orders walked here. */
#include "core/ops/pieces.h"
#include "core/ops/plan.h"
#include "core/ops/table.h"
#include "core/ops/variants.h"
#include "expect.h"
#include "gpus.h"

#include <string.h>

static const int lengths[] = {1, 63, 128, 129, 1000, 4096, 50257, 1 << 21};
enum { LENGTHS = sizeof lengths / sizeof *lengths };

static mb_work product_of(int m, int n, int k, mb_dtype dtype, bool aligned) {
    const mb_factor rows = {k, .along_k = true, .in_packs = aligned, .aligned = aligned};
    return (mb_work){.op = MB_MATMUL,
                     .dtype = dtype,
                     .numel = (int64_t)m * n,
                     .product = {m, n, k, .batches = {1, 1}, .a = rows, .b = rows, .seq = m,
                                 .heads = 1, .dim = n, .out_stride = n}};
}

static mb_variant planned(const mb_device_facts *gpu, mb_work work, mb_variant variant) {
    mb_plan plan;
    return mb_make_plan(gpu, &work, variant, &plan) ? MB_VARIANT_COUNT : plan.variant;
}

static void expect_within_limits(const mb_device_facts *gpu, const mb_plan *plan) {
    EXPECT(plan->blocks >= 1 && plan->threads >= 64 && plan->threads <= 384);
    EXPECT((int)plan->shared_bytes + 1024 <= gpu->shared_bytes_per_block);
    EXPECT((int)plan->shared_bytes <= plan->shared_limit);
}

static void expect_jobs_fit(const mb_device_facts *gpu, const mb_plan *plan) {
    const mb_tiling *t = &plan->tiling;
    const size_t room = (size_t)plan->blocks * (size_t)(t->rows * t->columns) * sizeof(float);
    EXPECT((int)plan->blocks <= gpu->processors);
    EXPECT((t->parts - 1) * MB_PANEL_WIDTH < plan->work.product.k);
    EXPECT(t->parts > 1 ? plan->workspace_bytes >= MB_MAILBOX_BYTES + room
                        : !plan->workspace_bytes);
}

static void expect_product_fits(const mb_device_facts *gpu, mb_work work, mb_variant variant) {
    const bool runs = variant >= MB_TMA && variant != MB_STREAMED ? gpu->has_wgmma
                                                                  : variant < MB_WMMA || gpu != &t4;
    mb_plan plan;
    EXPECT((mb_make_plan(gpu, &work, variant, &plan) == MB_OK) == runs);
    if (!runs)
        return;
    const mb_tiling t = plan.tiling;
    const int cluster = t.cluster_rows * t.cluster_columns;
    expect_within_limits(gpu, &plan);
    EXPECT(variant == MB_FASTEST || variant == MB_STREAMED || plan.variant == variant);
    EXPECT(cluster == (plan.variant == MB_MULTICAST ? 2 : 1) && plan.blocks % cluster == 0 &&
           t.band >= 1);
    if (plan.variant >= MB_SPECIALIZED && plan.variant != MB_STREAMED)
        EXPECT(t.stages >= 4 && t.stages <= MB_MAX_STAGES);
    if (plan.variant == MB_SPLIT_K)
        EXPECT(t.parts >= 1 && t.parts <= MB_MAX_PARTS && plan.blocks % t.parts == 0 &&
               (t.parts - 1) * MB_PANEL_WIDTH < work.product.k); /* no part is empty */
    if (plan.variant == MB_PERSISTENT || plan.variant == MB_MULTICAST)
        expect_jobs_fit(gpu, &plan);
    else
        EXPECT((int64_t)plan.blocks * t.rows * t.columns >= work.numel);
}

static void test_products_fit_each_gpu(void) {
    for (int g = 0; g < GPU_COUNT; g++)
        for (int rung = -1; rung < MB_MAX_RUNGS; rung++)
            for (int i = 0; i < LENGTHS * (LENGTHS - 1); i++)
                expect_product_fits(gpus[g],
                                    product_of(lengths[i % LENGTHS], lengths[i / LENGTHS],
                                               lengths[i % 5], MB_BFLOAT16, true),
                                    rung < 0 ? MB_FASTEST : mb_ops[MB_MATMUL].on_gpu->rungs[rung]);
}

static void test_a_misaligned_row_major_weight_is_streamed(void) {
    for (int g = 0; g < GPU_COUNT; g++) {
        for (int i = 0; gpus[g] != &t4 && i < LENGTHS - 1; i++) {
            mb_work work = product_of(16, 50257, lengths[i], MB_BFLOAT16, false);
            work.product.b = (mb_factor){.stride = work.product.n};
            expect_product_fits(gpus[g], work, MB_STREAMED);
            EXPECT(planned(gpus[g], work, MB_FASTEST) == MB_STREAMED);
        }
    }
}

static void test_the_planner_falls_back(void) {
    const mb_work good = product_of(4096, 4096, 4096, MB_FLOAT16, true);
    const mb_work wide = product_of(4096, 4096, 4096, MB_FLOAT32, true);
    const mb_work ragged = product_of(4096, 4096, 4095, MB_FLOAT16, false);
    EXPECT(planned(&h100, good, MB_FASTEST) >= MB_PERSISTENT &&
           planned(&h100, good, MB_FASTEST) <= MB_MULTICAST);
    EXPECT(planned(&h100, product_of(24, 4096, 4096, MB_FLOAT16, true), MB_FASTEST) == MB_SPLIT_K);
    EXPECT(planned(&a100, product_of(16, 4096, 4096, MB_FLOAT16, true), MB_FASTEST) == MB_STREAMED);
    const mb_work endless = product_of(16, 16, 1 << 23, MB_FLOAT16, true);
    EXPECT(planned(&a100, endless, MB_FASTEST) == MB_PIPELINED &&
           planned(&h100, endless, MB_TMA) == MB_PIPELINED);
    EXPECT(planned(&h100, endless, MB_SPLIT_K) == MB_PERSISTENT);
    EXPECT(planned(&a10g, good, MB_FASTEST) == MB_PIPELINED);
    EXPECT(planned(&rtx5090, good, MB_FASTEST) == MB_PIPELINED);
    EXPECT(planned(&t4, good, MB_FASTEST) == MB_SWIZZLED);
    EXPECT(planned(&h100, wide, MB_FASTEST) == MB_PIPELINED &&
           planned(&t4, wide, MB_FASTEST) == MB_SWIZZLED);
    EXPECT(planned(&h100, wide, MB_WMMA) == MB_VARIANT_COUNT && strstr(mb_last_error(), "float32"));
    EXPECT(planned(&h100, ragged, MB_FASTEST) >= MB_PERSISTENT &&
           planned(&a100, ragged, MB_FASTEST) == MB_PIPELINED);
    EXPECT(planned(&h100, product_of(8, 8, 0, MB_FLOAT16, true), MB_TMA) == MB_MMA);
    EXPECT(planned(&a100, ragged, MB_WGMMA) == MB_VARIANT_COUNT &&
           strstr(mb_last_error(), "sm_90a"));
}

static void test_a_named_tiling_is_kept(void) {
    const char *good[] = {"specialized:64x64", "persistent:128x192", "multicast:64x128:1x2",
                          "multicast:128x256:2x1", "persistent:128x256/3"};
    const char *bad[] = {
        "mma:128x128", "persistent:128x256:2x1", "multicast:96x96",   "multicast:",
        ":64x64",      "specialized:64x64/2",    "persistent:64x64/", "persistent:64x64/2x"};
    mb_variant variant;
    mb_plan plan;
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        mb_work work = product_of(999, 999, 999, MB_FLOAT16, true);
        EXPECT(mb_parse_variant(MB_MATMUL, good[i], &variant, &work.product.wanted) == MB_OK);
        EXPECT(mb_make_plan(&h100, &work, variant, &plan) == MB_OK);
        EXPECT(strcmp(mb_describe_plan(&plan).text, good[i]) == 0);
    }
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        EXPECT(mb_parse_variant(MB_MATMUL, bad[i], &variant, &plan.tiling) == MB_BAD_VALUE);
}

static void test_bands_visit_each_tile_once(void) {
    enum { MOST = 35 };
    for (int rows = 1; rows <= MOST; rows++)
        for (int columns = 1; columns <= MOST; columns++)
            for (uint32_t band = 1; band <= 32; band *= 2) {
                char visits[MOST][MOST] = {{0}};
                for (int index = 0; index < rows * columns; index++) {
                    const mb_tile tile = mb_tile_at(index, rows, columns, band);
                    EXPECT(tile.row < rows && tile.column < columns &&
                           !visits[tile.row][tile.column]++);
                }
            }
}

static void test_jobs_cover_each_step_once(void) {
    for (uint32_t tiles = 1; tiles < 300; tiles++)
        for (int most = 1; most <= 140; most += 3) {
            const mb_jobs jobs = mb_share_out(tiles, &(mb_tiling){.parts = most, .seats = 132});
            const int parts = (int)jobs.parts;
            EXPECT(jobs.whole + jobs.cut == tiles &&
                   jobs.jobs == jobs.whole + jobs.cut * jobs.parts);
            EXPECT(!jobs.cut || (jobs.whole % 132 == 0 && jobs.cut * jobs.parts <= 132));
            for (int part = 0; part < parts; part++)
                EXPECT(mb_part_start(most, parts, part) < mb_part_start(most, parts, part + 1));
            EXPECT(mb_part_start(most, parts, 0) == 0 && mb_part_start(most, parts, parts) == most);
        }
}

static void test_a_default_plan_makes_no_copy_of_gigabytes(void) {
    mb_work projection = product_of(1 << 17, 12288, 4096, MB_FLOAT32, true);
    mb_plan plan;
    EXPECT(planned(&h100, projection, MB_FASTEST) == MB_PIPELINED); /* in pieces */
    projection.op = MB_QKV;
    EXPECT(mb_make_plan(&h100, &projection, MB_FASTEST, &plan) == MB_OK);
    EXPECT(plan.variant == MB_SWIZZLED && !plan.workspace_bytes && !plan.pieces.a_copy);
    EXPECT(planned(&h100, projection, MB_PIPELINED) == MB_PIPELINED);
    EXPECT(planned(&h100, product_of(1, 2, 1 << 28, MB_BFLOAT16, false), MB_FASTEST) == MB_MMA);
}

static void test_pieces_cover_the_result_and_fit_the_workspace(void) {
    const int shapes[][3] = {{8192, 768, 50257}, {3000, 2900, 50257}, {5, 9, 1001}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        const int m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        mb_work work = product_of(m, n, k, MB_BFLOAT16, false);
        char *const room = (char *)(1L << 40);
        mb_plan plan, piece;
        mb_repack copies[2];
        int64_t covered = 0;
        work.in[0] = work.in[1] = work.out[0] = room;
        EXPECT(mb_make_plan(&h100, &work, MB_PERSISTENT, &plan) == MB_OK);
        EXPECT(plan.workspace_bytes < 2.2 * MB_PIECE_BYTES);
        for (mb_tile corner = {0}; corner.column < n; corner.column += plan.pieces.first.n)
            for (corner.row = 0; corner.row < m; corner.row += plan.pieces.first.m) {
                mb_cut_piece(&plan, corner, room, &piece, copies);
                const mb_product *p = &piece.work.product;
                covered += (int64_t)p->m * p->n;
                EXPECT(p->a.aligned && p->b.aligned && p->out_stride == n);
                EXPECT(piece.work.out[0] == room + 2 * ((int64_t)corner.row * n + corner.column));
                EXPECT(copies[0].source == room + 2L * corner.row * k);
                EXPECT(plan.pieces.a_copy + 2 * (size_t)(p->m * p->a.stride) <= plan.pieces.b_copy);
                EXPECT(plan.pieces.b_copy + 2 * (size_t)(p->n * p->b.stride) <=
                       plan.workspace_bytes);
                EXPECT((copies[1].target != NULL) == (corner.row == 0));
            }
        EXPECT(covered == work.numel);
    }
}

/* Gives the most blocks of keys that one block meets, under a causal mask. */
static int walk_attention(const mb_plan *plan, int per_head, int heads) {
    const uint32_t tiles = per_head * heads, per_turn = plan->tiling.tiles_per_turn;
    char *visits = calloc(tiles, 1);
    int most = 0;
    uint32_t visited = 0;
    EXPECT(visits && (plan->blocks - 1) * per_turn < tiles); /* a block starts without looking */
    for (uint32_t block = 0; block < plan->blocks; block++) {
        int work = 0;
        for (uint32_t i = block * per_turn; i < tiles;
             i = mb_next_query_tile(i, per_turn, plan->blocks)) {
            const int position = mb_zigzag(i / per_head, i % per_head, per_head);
            EXPECT(!visits[i / per_head * per_head + position]++);
            work += position + 1;
            visited++;
        }
        most = work > most ? work : most;
    }
    EXPECT(visited == tiles);
    free(visits);
    return most;
}

static void test_attention_fits_and_is_shared_out_evenly(void) {
    for (int g = 0; g < GPU_COUNT; g++)
        for (int per_head = 1; per_head <= 33; per_head++)
            for (int heads = 1; heads <= 64; heads += 7) {
                const mb_work work = {.op = MB_ATTENTION,
                                      .dtype = MB_BFLOAT16,
                                      .attention = {.batch = 1,
                                                    .heads = heads,
                                                    .key_heads = 1,
                                                    .queries = 128 * per_head - 5,
                                                    .keys = 4096,
                                                    .dim = 128,
                                                    .causal = heads != 8,
                                                    .aligned = true}};
                mb_plan plan;
                EXPECT((mb_make_plan(gpus[g], &work, MB_FASTEST, &plan) == MB_OK) ==
                       (gpus[g] != &t4));
                if (gpus[g] == &t4)
                    continue;
                expect_within_limits(gpus[g], &plan);
                EXPECT(plan.variant == (gpus[g] == &h100 ? MB_WGMMA : MB_MMA));
                if (plan.variant == MB_MMA) {
                    EXPECT((int)plan.blocks == per_head * heads);
                    continue;
                }
                const int most = walk_attention(&plan, per_head, heads);
                const int fair = heads * per_head * (per_head + 1) / 2 / h100.processors;
                EXPECT(!work.attention.causal || most <= fair + per_head + 1);
            }
}

static void test_attention_s_other_kernels_fit_each_gpu(void) {
    const mb_heads packed = {.in_packs = true};
    for (int g = 0; g < GPU_COUNT; g++)
        for (int i = 0; gpus[g] != &t4 && i < 32 * LENGTHS; i++) {
            const int dim = 8 + i % 32 * 8, keys = lengths[i / 32];
            mb_work work = {.op = MB_ATTENTION,
                            .dtype = MB_BFLOAT16,
                            .attention = {packed, packed, packed, .batch = 3, .heads = 8,
                                          .key_heads = 2, .queries = 1, .keys = keys, .dim = dim,
                                          .aligned = true}};
            mb_plan plan;
            EXPECT(mb_make_plan(gpus[g], &work, MB_FASTEST, &plan) == MB_OK);
            EXPECT(plan.variant == MB_SPLIT_KEYS && (int)plan.blocks == 6 * plan.tiling.parts);
            EXPECT(keys < 50257 || (int)plan.blocks > gpus[g]->processors * 0.9);
            expect_within_limits(gpus[g], &plan);
            for (work.op = MB_ATTENTION_SAVING; work.op <= MB_ATTENTION_BACKWARD; work.op++) {
                EXPECT(mb_make_plan(gpus[g], &work, MB_FASTEST, &plan) == MB_OK);
                EXPECT(plan.variant == (gpus[g] == &h100 && dim <= 128 ? MB_WGMMA : MB_MMA));
                expect_within_limits(gpus[g], &plan);
            }
        }
}

static void test_early_keys_go_first_in_each_band(void) {
    enum { HEADS = 11, BLOCKS = 5, BAND = 4 };
    int next[HEADS] = {0};
    for (uint32_t index = 0; index < HEADS * BLOCKS; index++) {
        const mb_tile tile = mb_key_tile_at(index, HEADS, BLOCKS, BAND);
        EXPECT(tile.row < HEADS && tile.column < BLOCKS && tile.column == next[tile.row]++);
    }
}

int main(void) {
    test_jobs_cover_each_step_once();
    test_a_default_plan_makes_no_copy_of_gigabytes();
    test_pieces_cover_the_result_and_fit_the_workspace();
    test_attention_s_other_kernels_fit_each_gpu();
    test_early_keys_go_first_in_each_band();
    test_products_fit_each_gpu();
    test_a_misaligned_row_major_weight_is_streamed();
    test_the_planner_falls_back();
    test_a_named_tiling_is_kept();
    test_bands_visit_each_tile_once();
    test_attention_fits_and_is_shared_out_evenly();
    return 0;
}
