#include "core/model/constants.h"

/* As scripts/model/fit.py prints them, from an H100's times. */
const mb_constants mb_fitted_constants = {
    .dram_share = 0.882,
    .cache_rate = 45.4,
    .straddle_cost = 1.29,
    .store_rate = 13.7,
    .tensor_sag = 0.152,
    .launch_us = 1.91,
    .block_cycles = 2110,
    .latency_cycles = 1070,
    .barrier_cycles = 105,
    .copy_cycles = 18.1,
    .load_rate = 74.4,
    .ldmatrix_rate = 17.3,
    .half_line_cost = 1.37,
    .persistent_launch_us = 1.9,
    .cluster_cycles = 170,
    .tile_cycles = 1500,
    .step_cycles = 256,
    .unmerged_share = 0.7,
    .padding_cycles = 2.15,
    .adding_cycles = 5500,
    .multicast_saving = 0.025,
    .part_rate = 12,
};
