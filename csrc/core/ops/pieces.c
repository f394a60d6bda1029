#include "core/ops/pieces.h"

#include <math.h>

#include "core/base/dtype.h"
#include "core/base/integers.h"

enum { PIECE_UNIT = 256 }; /* rows or columns: whole tiles, and whole packs of the result */

static bool suits(mb_factor factor, mb_direction direction, bool aligned) {
    return mb_lies(factor, direction) && (factor.aligned || !aligned);
}

static size_t whole_lines(int64_t bytes) {
    return (size_t)(divide_up(bytes, MB_ROW_BYTES) * MB_ROW_BYTES);
}

/* Long lines start on cache lines, which short ones are not worth. */
static int64_t line_bytes(int64_t bytes) {
    const int64_t unit = bytes < 8L * MB_ROW_BYTES ? MB_PACK_BYTES : MB_ROW_BYTES;
    return divide_up(bytes, unit) * unit;
}

/* Shortens the extent to a piece's, if it may, and makes the factor its copy. Gives the place. */
static size_t plan_copy(mb_plan *plan, mb_factor *factor, int *extent, mb_direction direction) {
    const mb_product *p = &plan->work.product;
    const int64_t size = mb_dtypes[plan->work.dtype].size;
    if (direction != MB_EITHER_WAY)
        factor->along_k = direction == MB_ALONG_K;
    if (mb_batch_count(p) == 1 && plan->work.op == MB_MATMUL) {
        const int64_t each = factor->along_k ? line_bytes(p->k * size) : p->k * size;
        const int64_t most = larger(MB_PIECE_BYTES / each / PIECE_UNIT, 1) * PIECE_UNIT;
        const int64_t even = divide_up(*extent, divide_up(*extent, most));
        *extent = (int)smaller(*extent, divide_up(even, PIECE_UNIT) * PIECE_UNIT);
    }
    const int64_t length = factor->along_k ? p->k : *extent;
    factor->stride = line_bytes(length * size) / size;
    factor->in_packs = factor->aligned = true;
    /* In float64: a broadcast factor of absurd size must fail to be allocated, and not overflow. */
    double elements = (double)factor->stride * (factor->along_k ? *extent : p->k);
    for (int axis = 0; axis < 2; axis++) {
        if (factor->batch_strides[axis]) {
            factor->batch_strides[axis] = (int64_t)fmin(elements, 0x1p56);
            elements *= p->batches[axis];
        }
    }
    const size_t place = whole_lines(larger((int64_t)plan->workspace_bytes, MB_MAILBOX_BYTES));
    plan->workspace_bytes = place + (size_t)fmin(elements * (double)size, 0x1p60);
    return place;
}

void mb_plan_pieces(mb_plan *plan, mb_needs needs) {
    mb_product *first = &plan->pieces.first;
    plan->pieces = (mb_pieces){.first = plan->work.product};
    if (!first->k || !plan->work.numel)
        return;
    if (!suits(first->a, needs.a, needs.aligned))
        plan->pieces.a_copy = plan_copy(plan, &first->a, &first->m, needs.a);
    if (!suits(first->b, needs.b, needs.aligned))
        plan->pieces.b_copy = plan_copy(plan, &first->b, &first->n, needs.b);
    first->constant_b &= !plan->pieces.b_copy;
}

int64_t mb_product_blocks(const mb_product *p, const mb_tiling *t) {
    const int64_t tiles = divide_up(p->m, (int64_t)t->rows * t->cluster_rows) *
                          divide_up(p->n, (int64_t)t->columns * t->cluster_columns) *
                          mb_batch_count(p);
    if (tiles > INT32_MAX)
        return tiles;
    if (!t->seats)
        return tiles * t->cluster_rows * t->cluster_columns * larger(t->parts, 1);
    return smaller(mb_share_out((uint32_t)tiles, t).jobs, t->seats) * t->cluster_rows *
           t->cluster_columns;
}

void mb_cut_piece(const mb_plan *whole, mb_tile corner, void *workspace, mb_plan *piece,
                  mb_repack copies[2]) {
    const mb_product *all = &whole->work.product;
    const int64_t size = mb_dtypes[whole->work.dtype].size;
    mb_work *work = &piece->work;
    mb_product *p = &work->product;
    *piece = *whole;
    *p = whole->pieces.first;
    p->m = (int)smaller(p->m, all->m - corner.row);
    p->n = (int)smaller(p->n, all->n - corner.column);
    if (work->op == MB_MATMUL) {
        p->seq = p->m;
        p->dim = p->n;
    }
    piece->blocks = (uint32_t)mb_product_blocks(p, &piece->tiling);
    work->out[0] = (char *)work->out[0] + ((int64_t)corner.row * all->n + corner.column) * size;
    work->bias = work->bias ? (const char *)work->bias + corner.column * size : NULL;

    const size_t places[] = {whole->pieces.a_copy, whole->pieces.b_copy};
    const bool is_new[] = {p->m < all->m || corner.column == 0, corner.row == 0};
    for (int k = 0; k < 2; k++) {
        const mb_factor from = k ? all->b : all->a;
        const int64_t skipped = (k ? corner.column : corner.row) * (from.along_k ? from.stride : 1);
        void *place = places[k] ? (char *)workspace + places[k] : NULL;
        copies[k] = (mb_repack){.source = (const char *)work->in[k] + skipped * size,
                                .target = is_new[k] ? place : NULL,
                                .from = from,
                                .to = k ? p->b : p->a,
                                .extent = k ? p->n : p->m,
                                .k = p->k,
                                .batches = {p->batches[0], p->batches[1]},
                                .element_bytes = (int)size};
        work->in[k] = place ? place : copies[k].source;
    }
}
