/* The time of the usual Triton matmul, in cycles until the last lines. The warps of a block take
 * turns at copying and multiplying, so only the other blocks of an SM can fill its pauses. */
#include "core/model/memory.h"

enum {
    WARP = 32,
    SUBCORES = 4,
    WGMMA_ROWS = 64,
    COPY_BYTES = 16,
    SHARED_RATE = 128, /* bytes a cycle: 32 banks of 4 */
    MAX_BLOCKS = 32,
    MAX_WARPS = 32,
    MAX_REGISTERS = 256,
    PROCESSOR_REGISTERS = 65536,
};

static const double mma_share_of_wgmma = 0.62;

static bool uses_wgmma(const mb_gpu *gpu, const mb_blocking *blocking) {
    return gpu->like_hopper && blocking->m >= WGMMA_ROWS && blocking->warps % SUBCORES == 0;
}

static double stage_bytes(const mb_problem *problem, const mb_blocking *blocking) {
    return (double)(blocking->m + blocking->n) * blocking->k * problem->element_bytes;
}

static double copies_per_thread(const mb_problem *problem, const mb_blocking *blocking) {
    return stage_bytes(problem, blocking) / (COPY_BYTES * WARP * blocking->warps);
}

/* What ptxas asks for: the sums, an address and a mask for each copy, and a few more. */
static double registers_wanted(const mb_problem *problem, const mb_blocking *blocking) {
    const double sums = (double)blocking->m * blocking->n / (WARP * blocking->warps);
    return 8 * ceil((sums + 3.2 * copies_per_thread(problem, blocking) + 22) / 8);
}

static double registers_allowed(const mb_blocking *blocking) {
    return mb_least(MAX_REGISTERS, (double)PROCESSOR_REGISTERS / (WARP * blocking->warps));
}

int mb_blocks_per_processor(const mb_gpu *gpu, const mb_problem *problem,
                            const mb_blocking *blocking) {
    /* With mma.sync, one of the stages is in registers. */
    const double buffers = mb_most(1, blocking->stages - !uses_wgmma(gpu, blocking));
    const double shared = buffers * stage_bytes(problem, blocking);
    if (shared > gpu->shared_bytes_per_block || blocking->warps > MAX_WARPS)
        return 0;
    const double registers =
        mb_least(registers_wanted(problem, blocking), registers_allowed(blocking));
    const double threads = mb_least(gpu->threads_per_processor, PROCESSOR_REGISTERS / registers);
    const double by_shared = gpu->shared_bytes_per_processor / (shared + MB_RESERVED_SHARED_BYTES);
    const double by_threads = threads / (WARP * blocking->warps);
    return (int)mb_most(1, mb_least(MAX_BLOCKS, mb_least(by_shared, by_threads)));
}

/* One block's needs. */
typedef struct {
    double steps;
    double tensor, shared;                 /* in a step, at the SM's full rates */
    double tensor_alone, shared_alone;     /* at the rates that its own warps can reach */
    double copying;                        /* in a step */
    double load, store;                    /* in all, at the SM's rates */
    double cache, dram_reads, dram_writes; /* in all, at the whole GPU's rates */
} block;

static void add_steps(const mb_gpu *gpu, const mb_constants *constants, const mb_problem *problem,
                      const mb_blocking *blocking, block *needs) {
    const double m = blocking->m, n = blocking->n, warps = blocking->warps;
    const double row_bytes = (double)blocking->k * problem->element_bytes;
    const double subcores = mb_least(warps, SUBCORES);
    const bool wgmma = uses_wgmma(gpu, blocking);
    /* A warpgroup reads its 64 rows and its columns. Warps split a tile as squarely as they can. */
    const double rows_read = wgmma ? m * n / WGMMA_ROWS + mb_most(m, WGMMA_ROWS * warps / SUBCORES)
                                   : 2 * sqrt(m * n * warps);
    const double spilled =
        mb_most(0, registers_wanted(problem, blocking) - registers_allowed(blocking));
    const double read_bytes = rows_read * row_bytes + 2 * spilled * sizeof(float) * WARP * warps;

    needs->steps = ceil((double)problem->k / blocking->k / blocking->splits);
    needs->tensor = m * n * row_bytes / gpu->tensor_flops /
                    (gpu->like_hopper && !wgmma ? mma_share_of_wgmma : 1);
    needs->tensor_alone = needs->tensor * SUBCORES / subcores;
    needs->shared = (read_bytes + stage_bytes(problem, blocking)) / SHARED_RATE;
    needs->shared_alone = read_bytes / (wgmma ? SHARED_RATE : subcores * constants->ldmatrix_rate);
    needs->copying = constants->copy_cycles * copies_per_thread(problem, blocking);
}

static void add_traffic(const mb_gpu *gpu, const mb_constants *constants, const mb_problem *problem,
                        const mb_blocking *blocking, mb_walk walk, block *needs) {
    const double blocks = walk.down * walk.across * blocking->splits;
    /* Masked rows are not loaded. */
    const double rows = problem->m / walk.down, columns = problem->n / walk.across;
    const double half_lines =
        blocking->k * problem->element_bytes < MB_LINE_BYTES ? constants->half_line_cost : 1;
    const double row_bytes = (double)problem->k * problem->element_bytes / blocking->splits *
                             half_lines * mb_straddle_cost(constants, problem);
    /* The parts of a split add to the output, which reads it as well. */
    const double out_bytes = problem->output_bytes * (blocking->splits > 1 ? 2 : 1);

    needs->load = (rows + columns) * row_bytes / constants->load_rate;
    needs->store =
        mb_least(blocking->m, problem->m) * blocking->n * out_bytes / constants->store_rate;
    needs->cache = (rows + columns) * row_bytes / (gpu->processors * constants->cache_rate);
    needs->dram_reads = mb_dram_cycles(
        gpu, constants->dram_share, mb_dram_read_bytes(gpu, problem, walk) * half_lines / blocks);
    needs->dram_writes = mb_dram_cycles(gpu, constants->dram_share, rows * columns * out_bytes);
}

/* Adds `count` waves of `blocks` blocks. A wave lasts as long as the longest of one block's chain
 * of steps, the fullest SM's work, and the whole GPU's traffic. */
static void add_waves(const mb_gpu *gpu, const mb_constants *constants, const mb_blocking *blocking,
                      const block *needs, double count, double blocks, mb_prediction *sum) {
    const double sharing = ceil(blocks / gpu->processors);
    const double sag = 1 + constants->tensor_sag * mb_least(1, blocks / gpu->processors);
    const double ahead = mb_most(1, blocking->stages - 1);

    const double pause = constants->barrier_cycles + needs->copying;
    const double work = mb_most(needs->tensor_alone * sag, needs->shared_alone) + pause;
    const double step = mb_overlapped(work, (constants->latency_cycles + work) / ahead);
    const double start = constants->block_cycles + ahead * needs->copying;
    const double chain = start + needs->steps * step + needs->store;

    const double compute = needs->steps * mb_overlapped(needs->tensor * sag, needs->shared);
    const double in_processor = sharing * (mb_overlapped(compute, needs->load) + needs->store);
    const double in_memory =
        blocks * mb_overlapped(needs->cache, needs->dram_reads + needs->dram_writes);

    const double ms = count * 1e-6 / gpu->ghz;
    sum->total_ms += ms * mb_overlapped(chain, mb_overlapped(in_processor, in_memory));
    sum->compute_ms += ms * sharing * compute;
    sum->load_ms +=
        ms * mb_most(sharing * needs->load, blocks * mb_most(needs->cache, needs->dram_reads));
    sum->latency_ms +=
        ms * (start + needs->steps * mb_most(pause, constants->latency_cycles / ahead));
    sum->store_ms += ms * mb_most(sharing * needs->store, blocks * needs->dram_writes);
}

mb_prediction mb_predict_blocking(const mb_gpu *gpu, const mb_constants *constants,
                                  const mb_problem *problem, const mb_blocking *blocking) {
    const double slots = (double)gpu->processors * mb_blocks_per_processor(gpu, problem, blocking);
    const mb_walk walk = {.down = ceil((double)problem->m / blocking->m),
                          .across = ceil((double)problem->n / blocking->n),
                          .band = blocking->group,
                          .at_once = slots};
    const double blocks = walk.down * walk.across * blocking->splits;
    const double in_last_wave = fmod(blocks, slots);
    block needs;
    add_steps(gpu, constants, problem, blocking, &needs);
    add_traffic(gpu, constants, problem, blocking, walk, &needs);

    const double launch_ms = constants->launch_us * 1e-3;
    mb_prediction sum = {.total_ms = launch_ms, .launch_ms = launch_ms, .waves = blocks / slots};
    add_waves(gpu, constants, blocking, &needs, floor(sum.waves), slots, &sum);
    add_waves(gpu, constants, blocking, &needs, in_last_wave > 0, in_last_wave, &sum);
    return sum;
}
