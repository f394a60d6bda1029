/* A product whose kernel cannot read a factor as it lies: the copies, and the pieces. */
#ifndef MB_PIECES_H
#define MB_PIECES_H

#include "core/ops/table.h"

enum { MB_PIECE_BYTES = 128 << 20 }; /* of one copy, where the product can be cut */

/* How a kernel needs its factors to lie. */
typedef struct {
    mb_direction a, b;
    bool aligned;
} mb_needs;

static inline bool mb_lies(mb_factor factor, mb_direction direction) {
    return direction == MB_EITHER_WAY || factor.along_k == (direction == MB_ALONG_K);
}

static inline bool mb_has_copies(const mb_plan *plan) {
    return plan->pieces.a_copy || plan->pieces.b_copy;
}

/* Sets `plan->pieces`, and makes room for the copies at the end of the workspace. */
void mb_plan_pieces(mb_plan *plan, mb_needs needs);

/* Of a launch with this tiling. */
int64_t mb_product_blocks(const mb_product *product, const mb_tiling *tiling);

/* The piece with this corner, and the copies of a and b to make first. One that is not needed, or
 * that the piece before has made, has no target. Pieces go down the rows first. */
void mb_cut_piece(const mb_plan *whole, mb_tile corner, void *workspace, mb_plan *piece,
                  mb_repack copies[2]);

#endif
