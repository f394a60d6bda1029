#include "core/model/constants.h"

/* As scripts/model/fit.py prints them, from an H100's times. */
const mb_constants mb_fitted_constants = {
    .dram_share = 0.882,
    .straddle_cost = 1.28,
    .store_rate = 14.7,
    .tensor_sag = 0.156,
    .cache_rate = 50.2,
    .launch_us = 1.85,
    .block_cycles = 2260,
    .latency_cycles = 1070,
    .barrier_cycles = 103,
    .copy_cycles = 18.1,
    .load_rate = 58.6,
    .ldmatrix_rate = 17.2,
    .half_line_cost = 1.37,
    .persistent_launch_us = 1.81,
    .box_rate = 35.7,
    .refetch_share = 0.0625,
    .cluster_cycles = 156,
    .tile_cycles = 1470,
    .step_cycles = 256,
    .unmerged_share = 0.615,
    .padding_cycles = 2.18,
    .adding_cycles = 4920,
    .part_rate = 11.5,
};
