/* From a plan's op and variant to the file that holds its kernel. */
#include "backend/cuda/cuda_backend.h"
#include "core/ops/pieces.h"
#include "core/ops/table.h"

int mb_launch_primitive(const mb_plan *plan, void *workspace, void *stream) {
    static mb_launcher *const rungs[MB_VARIANT_COUNT] = {
        [MB_SCALAR] = mb_launch_scalar,     [MB_VECTOR] = mb_launch_vector,
        [MB_BULK] = mb_launch_bulk,         [MB_ATOMIC] = mb_launch_atomic,
        [MB_TWO_PASS] = mb_launch_two_pass, [MB_SINGLE_PASS] = mb_launch_single_pass,
    };
    mb_launcher *cub = mb_reduces(plan->work.op) ? mb_launch_cub_reduce : mb_launch_cub_transform;
    return (plan->variant == MB_CUB ? cub : rungs[plan->variant])(plan, workspace, stream);
}

int mb_launch_transpose(const mb_plan *plan, void *workspace, void *stream) {
    return (plan->variant == MB_NAIVE    ? mb_launch_transpose_naive
            : plan->variant == MB_VECTOR ? mb_launch_transpose_vector
                                         : mb_launch_transpose_tile)(plan, workspace, stream);
}

static int launch_piece(const mb_plan *plan, void *workspace, void *stream) {
    static mb_launcher *const rungs[MB_VARIANT_COUNT] = {
        [MB_NAIVE] = mb_launch_matmul_naive,
        [MB_TILED] = mb_launch_matmul_tiled,
        [MB_SWIZZLED] = mb_launch_matmul_tiled,
        [MB_WMMA] = mb_launch_matmul_wmma,
        [MB_MMA] = mb_launch_matmul_mma,
        [MB_PIPELINED] = mb_launch_matmul_mma,
        [MB_TMA] = mb_launch_matmul_mma,
        [MB_WGMMA] = mb_launch_matmul_wgmma,
        [MB_SPECIALIZED] = mb_launch_matmul_specialized,
        [MB_PERSISTENT] = mb_launch_matmul_specialized,
        [MB_MULTICAST] = mb_launch_matmul_specialized,
        [MB_SPLIT_K] = mb_launch_matmul_split_k,
        [MB_STREAMED] = mb_launch_matmul_streamed,
    };
    if (plan->variant == MB_PIPELINED && plan->work.dtype == MB_FLOAT32)
        return mb_launch_matmul_float32(plan, workspace, stream);
    if (plan->variant == MB_STREAMED && !plan->work.product.b.along_k)
        return mb_launch_matmul_streamed_across(plan, workspace, stream);
    return rungs[plan->variant](plan, workspace, stream);
}

int mb_launch_product(const mb_plan *plan, void *workspace, void *stream) {
    if (!mb_has_copies(plan))
        return launch_piece(plan, workspace, stream);
    const mb_product *all = &plan->work.product, *first = &plan->pieces.first;
    int error = 0;
    for (mb_tile corner = {0}; !error && corner.column < all->n; corner.column += first->n) {
        for (corner.row = 0; !error && corner.row < all->m; corner.row += first->m) {
            mb_plan piece;
            mb_repack copies[2];
            mb_cut_piece(plan, corner, workspace, &piece, copies);
            for (int k = 0; k < 2 && !error; k++)
                if (copies[k].target)
                    error = mb_launch_repack(copies + k, plan->dependent_launch, stream);
            error = error ? error : launch_piece(&piece, workspace, stream);
        }
    }
    return error;
}

int mb_launch_attention(const mb_plan *plan, void *workspace, void *stream) {
    mb_launcher *rung = plan->variant == MB_MMA     ? mb_launch_attention_mma
                        : plan->variant == MB_WGMMA ? mb_launch_attention_wgmma
                                                    : mb_launch_attention_split_keys;
    const bool counts = plan->counts_replays && plan->in_graph;
    const int error = counts ? mb_launch_count_replay(plan, workspace, stream) : 0;
    return error ? error : rung(plan, workspace, stream);
}

int mb_launch_attention_backward(const mb_plan *plan, void *workspace, void *stream) {
    const mb_attention *p = &plan->work.attention;
    const bool has_queries = p->queries && p->heads;
    mb_launcher *rung = plan->variant == MB_MMA ? mb_launch_attention_backward_mma
                                                : mb_launch_attention_backward_wgmma;
    int error = has_queries ? mb_launch_attention_terms(plan, workspace, stream) : 0;
    if (!error && p->keys)
        error = rung(plan, workspace, stream);
    return error || !has_queries ? error : mb_launch_query_gradient(plan, workspace, stream);
}

int mb_launch_plan(const mb_plan *plan, void *workspace, void *stream) {
    static mb_launcher *const launchers[MB_OP_COUNT] = {
#define MB_OP(id, launcher, ...) [id] = (launcher),
#include "op_table.h"
    };
    return launchers[plan->work.op](plan, workspace, stream);
}
