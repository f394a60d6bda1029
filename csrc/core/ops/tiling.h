/* The tiles and clusters of the Hopper matmul, and the choice among them. */
#ifndef MB_TILING_H
#define MB_TILING_H

#include "core/model/model.h"

enum { MB_TILE_CHOICES = 7 };

/* The tiles that the kernel is compiled for, as rows and columns. */
extern const int mb_tile_choices[MB_TILE_CHOICES][2];

/* Shared memory for the output's slabs and for one stage. */
static inline int mb_slab_bytes(int rows) {
    return rows / 16 * MB_SLABS_PER_WARP * MB_SLAB_BYTES;
}

static inline int mb_stage_bytes(int rows, int columns) {
    return (rows + columns) * MB_ROW_BYTES;
}

/* With as many stages as fit, and K in one part. */
mb_tiling mb_tiling_of(const mb_gpu *gpu, const int tile[2], const int cluster[2]);

/* How many ways the tiles of the last wave can be cut along K, for each part to find an SM. */
int mb_most_parts(const mb_problem *problem, const mb_tiling *tiling, int least_steps);

/* The quickest tiling by the performance model, of those that the variant allows and that keep what
 * `product->wanted` names. Only MB_MULTICAST must have clusters, and only MB_FASTEST may. */
mb_tiling mb_choose_tiling(const mb_device_facts *facts, const mb_product *product,
                           int element_bytes, mb_variant variant);

#endif
