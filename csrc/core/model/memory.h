/* What the formulas for Triton's kernel and for ours share: how far the order of tiles lets L2
 * spare DRAM, and how limits combine. Inline, because a call may wait for the planner. */
#ifndef MB_MODEL_MEMORY_H
#define MB_MODEL_MEMORY_H

#include <math.h>

#include "core/model/model.h"

enum { MB_LINE_BYTES = 128 };

/* fmin and fmax are calls, as they must handle NaN. */
static inline double mb_least(double a, double b) {
    return a < b ? a : b;
}

static inline double mb_most(double a, double b) {
    return a > b ? a : b;
}

/* Of two things that overlap. A 4-norm: about the longer, but 19% more when they are level, as each
 * then stalls the other at times. */
static inline double mb_overlapped(double a, double b) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

/* Tiles go down bands, a column at a time. */
typedef struct {
    double down, across; /* how many tiles there are */
    double band;         /* its height, in tiles */
    double at_once;      /* tiles in work */
} mb_walk;

/* Each half of L2 keeps its own copy of what its SMs read. So data that comes round again after
 * half of L2's size has passed is all there, and after the whole size none is. */
static inline double mb_miss_share(const mb_gpu *gpu, double bytes_between) {
    return mb_most(0, mb_least(1, 2 * bytes_between / gpu->cache_bytes - 1));
}

/* The tiles in work keep pace along K, so they read their inputs once between them. A's rows come
 * round again in the next wave, and b's columns in the next band. */
static inline double mb_dram_read_bytes(const mb_gpu *gpu, const mb_problem *problem,
                                        mb_walk walk) {
    const double row = (double)problem->k * problem->element_bytes;
    const double a = problem->m * row, b = problem->n * row;
    if (2 * (a + b) <= gpu->cache_bytes || walk.down * walk.across <= walk.at_once)
        return a + b;
    const double height = mb_least(walk.down, mb_most(walk.band, walk.at_once / walk.across));
    const double bands = walk.down / height;
    const double waves = mb_most(1, mb_least(walk.across, walk.across * height / walk.at_once));
    return a * (1 + (waves - 1) * mb_miss_share(gpu, a / bands + b / waves)) +
           b * (1 + (bands - 1) * mb_miss_share(gpu, a / bands + b));
}

static inline double mb_dram_cycles(const mb_gpu *gpu, double share_of_pin_rate, double bytes) {
    return bytes * (gpu->ghz / (share_of_pin_rate * gpu->pin_gbps));
}

static inline bool mb_straddles(const mb_problem *problem) {
    return (int64_t)problem->k * problem->element_bytes % MB_LINE_BYTES;
}

static inline double mb_straddle_cost(const mb_constants *constants, const mb_problem *problem) {
    return mb_straddles(problem) ? constants->straddle_cost : 1;
}

#endif
