/* What the performance model takes from timings, and not from a data sheet. Rates are in bytes an
 * SM cycle, so that they carry over to other GPUs. */
#ifndef MB_MODEL_CONSTANTS_H
#define MB_MODEL_CONSTANTS_H

#define MB_EACH_CONSTANT(X)                                                                        \
    X(straddle_cost) /* a factor on loads, when rows do not start on cache lines */                \
    X(store_rate)    /* of one SM */                                                               \
    X(tensor_sag)    /* the tensor cores' extra time, when every SM draws power for them */        \
    /* Triton's kernel. */                                                                         \
    X(dram_share) /* of the pin rate */                                                            \
    X(cache_rate) /* from L2, for each SM of the GPU */                                            \
    X(launch_us)                                                                                   \
    X(block_cycles)   /* to start a block, wait for its first loads, and end it */                 \
    X(latency_cycles) /* of a load */                                                              \
    X(barrier_cycles) /* in each step */                                                           \
    X(copy_cycles)    /* for a thread to address and start a copy of 16 bytes */                   \
    X(load_rate)      /* of one SM */                                                              \
    X(ldmatrix_rate)  /* of one warp */                                                            \
    X(half_line_cost) /* a factor on loads, when a step takes under a cache line of each row */    \
    /* Ours. */                                                                                    \
    X(persistent_launch_us) /* with the first loads */                                             \
    X(box_dram_share)       /* of the pin rate */                                                  \
    X(box_rate)             /* from L2 by TMA, for each SM of the GPU */                           \
    X(refetch_share)        /* of a factor that several clusters read */                           \
    X(cluster_cycles)       /* to start and end a cluster */                                       \
    X(tile_cycles)          /* to drain the tensor cores and round the sums */                     \
    X(step_cycles)          /* the least that a step can take */                                   \
    X(straddle_cycles)      /* added to that for each row that does not start on a cache line */   \
    X(merged_share)         /* of the reads that SMs of one GPC have in common, at first */        \
    X(drift_steps)          /* after which that share has halved */                                \
    X(padding_cycles)       /* for TMA to fill a row that is out of bounds */                      \
    X(adding_cycles)        /* to start the kernel that adds the parts of K */                     \
    X(part_rate)            /* at which parts are stored and read again, for each SM of the GPU */

#define MB_CONSTANT_FIELD(name) double name;
typedef struct {
    MB_EACH_CONSTANT(MB_CONSTANT_FIELD)
} mb_constants;

extern const mb_constants mb_fitted_constants;

#endif
