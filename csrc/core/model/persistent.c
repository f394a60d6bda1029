/* The time of our Hopper kernel, in cycles unless a name says ms. Its loads run ahead of its tensor
 * cores from one tile into the next, and only the last tile's stores are left in the open. */
#include "core/model/memory.h"

enum { GPC_PROCESSORS = 16 }; /* SMs that share a path to L2 */

/* Lengths are under 2^31, and 32 bits divide faster than 64. */
static uint32_t pieces(int length, int piece) {
    return ((uint32_t)length + (uint32_t)piece - 1) / (uint32_t)piece;
}

typedef struct {
    mb_walk walk; /* of clusters */
    int cluster;
    double steps, waves;
    double busy;          /* the share of SMs at work, on average */
    double tensor, store; /* of a step, and of a tile */
    double least;         /* of a step */
    double total;         /* without the last stores */
    double adding;        /* of the parts, where K is cut */
} processor_work;

static inline processor_work in_processor(const mb_gpu *gpu, const mb_constants *constants,
                                          const mb_problem *problem, const mb_tiling *tiling) {
    const int cluster = tiling->cluster_rows * tiling->cluster_columns;
    const int at_once = gpu->processors > cluster ? gpu->processors / cluster : 1;
    const int64_t down = pieces(problem->m, tiling->rows * tiling->cluster_rows);
    const int64_t across = pieces(problem->n, tiling->columns * tiling->cluster_columns);
    const int64_t turns = (down * across + at_once - 1) / at_once;
    const uint32_t steps = pieces(problem->k, MB_PANEL_WIDTH);
    const double waves = (double)(turns - 1) + (double)pieces((int)steps, tiling->parts) / steps;
    processor_work work = {
        .walk = {(double)down, (double)across, tiling->band, at_once},
        .cluster = cluster,
        .steps = steps,
        .waves = waves,
        .busy = (double)(down * across) / (waves * at_once),
        .store = mb_least(tiling->rows, problem->m) * mb_least(tiling->columns, problem->n) *
                 problem->output_bytes / constants->store_rate,
    };
    work.tensor = 2.0 * tiling->rows * tiling->columns * MB_PANEL_WIDTH / gpu->tensor_flops *
                  (1 + constants->tensor_sag * work.busy);
    const int straddling = mb_straddles(problem) ? tiling->rows + tiling->columns : 0;
    work.least = constants->step_cycles + straddling * constants->straddle_cycles;
    const double tile = work.steps * mb_overlapped(work.tensor, work.least);
    work.total = mb_most(waves * tile + (double)turns * constants->tile_cycles,
                         (double)(turns - 1) * work.store);
    if (tiling->parts > 1) {
        const double cut = (double)(down * across - (turns - 1) * at_once) * cluster;
        const double bytes = mb_least(tiling->rows, problem->m) * tiling->columns * sizeof(float);
        work.adding = constants->adding_cycles +
                      tiling->parts * cut * bytes / (gpu->processors * constants->part_rate);
    }
    return work;
}

typedef struct {
    double cache_reads, cache_writes, dram_reads, dram_writes, padding;
} memory_work;

/* What a block takes from L2, in rows of K. Neighbours in a GPC that ask for the same line at about
 * the same time may get it in one transfer, and multicast only changes who the neighbours are.
 * But they drift apart as the steps go by. */
static inline double rows_from_cache(const mb_constants *constants, const mb_problem *problem,
                                     const mb_tiling *tiling, const processor_work *work) {
    const mb_walk walk = work->walk;
    const double stacked = walk.down * tiling->cluster_rows;
    const double rows = problem->m / stacked;
    const double columns = problem->n / (walk.across * tiling->cluster_columns);
    const double height = mb_least(stacked, (double)GPC_PROCESSORS / tiling->cluster_columns);
    const double merged = rows * height / GPC_PROCESSORS + columns / height;
    const double drift = 1 + work->waves * work->steps / constants->drift_steps;
    return rows + columns - constants->merged_share / drift * (rows + columns - merged);
}

/* Along one axis, on average over the tiles. */
static inline double rows_of_padding(int length, double clusters, int side, int blocks) {
    return mb_least(clusters * side * blocks - length, side) / clusters;
}

static inline memory_work in_memory(const mb_gpu *gpu, const mb_constants *constants,
                                    const mb_problem *problem, const mb_tiling *tiling,
                                    const processor_work *work) {
    const mb_walk walk = work->walk;
    const double out_bytes = (double)problem->m * problem->n * problem->output_bytes;
    const double cache_bytes = walk.down * walk.across * work->cluster *
                               rows_from_cache(constants, problem, tiling, work) * problem->k *
                               problem->element_bytes * mb_straddle_cost(constants, problem);
    /* Idle SMs leave their share of L2's rate to the others, but only in part. */
    const double per_byte = 1 / (gpu->processors * constants->box_rate * sqrt(work->busy));
    const double padding =
        rows_of_padding(problem->m, walk.down, tiling->rows, tiling->cluster_rows) +
        rows_of_padding(problem->n, walk.across, tiling->columns, tiling->cluster_columns);
    /* Clusters that share a factor drift apart, and may each miss the same line. */
    const double shared = (walk.across > 1 ? problem->m : 0.0) + (walk.down > 1 ? problem->n : 0.0);
    const double refetched =
        constants->refetch_share * shared * problem->k * problem->element_bytes;
    return (memory_work){
        .cache_reads = cache_bytes * per_byte,
        .cache_writes = out_bytes * per_byte,
        .dram_reads = mb_dram_cycles(gpu, constants->box_dram_share,
                                     mb_dram_read_bytes(gpu, problem, walk) + refetched),
        .dram_writes = mb_dram_cycles(gpu, constants->box_dram_share, out_bytes),
        .padding = work->waves * work->steps * padding * constants->padding_cycles,
    };
}

static inline double total_ms(const mb_gpu *gpu, const mb_constants *constants,
                              const processor_work *work, double overlapped) {
    const double last_store = work->store * sqrt(sqrt(work->busy)); /* few SMs store faster */
    const double cycles =
        overlapped + last_store + work->adding + (work->cluster - 1) * constants->cluster_cycles;
    return constants->persistent_launch_us * 1e-3 + cycles * (1e-6 / gpu->ghz);
}

static inline double both(const processor_work *work, const memory_work *memory) {
    const double traffic = mb_overlapped(memory->cache_reads + memory->cache_writes,
                                         memory->dram_reads + memory->dram_writes);
    return mb_overlapped(work->total, traffic + memory->padding);
}

double mb_tiling_ms(const mb_gpu *gpu, const mb_constants *constants, const mb_problem *problem,
                    const mb_tiling *tiling, double to_beat_ms) {
    const processor_work work = in_processor(gpu, constants, problem, tiling);
    if (total_ms(gpu, constants, &work, work.total) >= to_beat_ms)
        return INFINITY;
    const memory_work memory = in_memory(gpu, constants, problem, tiling, &work);
    return total_ms(gpu, constants, &work, both(&work, &memory));
}

mb_prediction mb_predict_tiling(const mb_gpu *gpu, const mb_constants *constants,
                                const mb_problem *problem, const mb_tiling *tiling) {
    const processor_work work = in_processor(gpu, constants, problem, tiling);
    const memory_work memory = in_memory(gpu, constants, problem, tiling, &work);
    const double ms = 1e-6 / gpu->ghz;
    return (mb_prediction){
        .total_ms = total_ms(gpu, constants, &work, both(&work, &memory)),
        .compute_ms = ms * work.waves * work.steps * work.tensor,
        .load_ms = ms * (mb_most(memory.cache_reads, memory.dram_reads) + memory.padding),
        .latency_ms = ms * work.waves * (work.steps * work.least + constants->tile_cycles),
        .store_ms = ms * (mb_most(work.waves * work.store, memory.dram_writes) + work.adding),
        .launch_ms = constants->persistent_launch_us * 1e-3,
        .waves = work.waves * work.busy,
    };
}
