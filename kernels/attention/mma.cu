// mma: attention on mma.sync, for Ampere and later, and for operands of any alignment.
//
// Four warps take 32 queries each, so that every fragment of K and V serves two products. V's block
// arrives by cp.async while the scores are made, and K's next block while they meet V. Up to a head
// of 128 that needs 64 KiB, which leaves room for a second block on all but the smallest SMs.
#include "attention/dropout.cuh"
#include "attention/head_tile.cuh"
#include "attention/softmax.cuh"

namespace mb {

[[maybe_unused]] constexpr int mma_threads = 128, block_keys = MB_MMA_KEYS;

template <typename T, int Dim, bool Drops>
__global__ void __launch_bounds__(mma_threads, 2)
    attend_by_mma(const __grid_constant__ Attention p) {
#if __CUDA_ARCH__ >= 800
    constexpr int warp_slabs = Dim > 128 ? 1 : 2; // as many as the registers hold
    constexpr int side = 4 * warp_slabs * slab_rows;
    const HeadTile<T, side, Dim> q{{first_panel()}};
    const HeadTile<T, block_keys, Dim> k{q.after()}, v{k.after()};
    wait_for_previous_kernel();
    p.note_replay();
    // The longest tiles of a head go first.
    const auto [head, within] = p.by_tiles_per_head.into(blockIdx.x);
    const QueryTile tile = p.tile<side>(head, p.tiles_per_head - 1 - within);
    const auto request = [&](const auto &to, const mb_heads &array, int first_key) {
        to.template request<mma_threads>(
            {array, tile.batch, tile.key_head, tile.range.first, tile.range.end, p.dim}, first_key);
    };
    [[maybe_unused]] const uint32_t replay = Drops ? p.replay_number() : 0;
    const int own_rows = warp_index() * warp_slabs * slab_rows, top = tile.first_query + own_rows;
    float sums[warp_slabs][Dim / 2] = {};
    Softmax softmax[warp_slabs];

    const int start = tile.range.first & -block_keys;
    q.template request<mma_threads>({p.q, tile.batch, tile.head, 0, p.queries, p.dim},
                                    tile.first_query);
    request(k, p.k, start);
    for (int first_key = start; first_key < tile.end; first_key += block_keys) {
        wait_for_copies<0>();
        __syncthreads();
        request(v, p.v, first_key);
        float scores[warp_slabs][block_keys / 2] = {};
#pragma unroll
        for (int step = 0; step < Dim / 16; step++) {
            uint32_t queries[warp_slabs][4], keys[4];
#pragma unroll
            for (int i = 0; i < warp_slabs; i++)
                load_matrices(queries[i],
                              q.panel(step / 4).down(own_rows + slab_rows * i).square(step % 4));
#pragma unroll
            for (int group = 0; group < block_keys / 16; group++) {
                k.panel(step / 4).template load_b<false>(keys, group, step % 4);
#pragma unroll
                for (int i = 0; i < 2 * warp_slabs; i++)
                    mma<T>(scores[i / 2] + 8 * group + i % 2 * 4, queries[i / 2], keys + i % 2 * 2);
            }
        }
        wait_for_copies<0>();
        __syncthreads();
        if (first_key + block_keys < tile.end)
            request(k, p.k, first_key + block_keys);

        uint32_t weights[warp_slabs][block_keys / 4];
#pragma unroll
        for (int i = 0; i < warp_slabs; i++) {
            apply_sign(scores[i], p);
            hide_keys(scores[i], first_key, tile.range, top + slab_rows * i);
            softmax[i].absorb(scores[i], p.rate);
            scale_rows(sums[i], softmax[i].shrink);
            round_sums<T>(weights[i], scores[i]);
            if constexpr (Drops) {
                uint32_t masks[block_keys / 4];
                draw_masks(masks, p, tile, top + slab_rows * i, first_key, replay);
                drop(weights[i], masks);
            }
        }
#pragma unroll
        for (int step = 0; step < block_keys / 16; step++) {
#pragma unroll
            for (int group = 0; group < Dim / 16; group++) {
                uint32_t values[4];
                v.panel(group / 4).template load_b<true>(values, group % 4, step);
#pragma unroll
                for (int i = 0; i < 2 * warp_slabs; i++)
                    mma<T>(sums[i / 2] + 8 * group + i % 2 * 4, weights[i / 2] + 4 * step,
                           values + i % 2 * 2);
            }
        }
    }

    wait_for_copies<0>(); // with no keys, the queries may still be on their way
    __syncthreads();
#pragma unroll
    for (int i = 0; i < warp_slabs; i++) {
        float factors[2];
        softmax[i].finish(factors, p, tile, top + slab_rows * i);
        scale_rows(sums[i], factors);
        store_rows<T>(sums[i], q.first.down(own_rows), p.out, tile.batch, tile.head,
                      top + slab_rows * i, p.queries, 0, p.dim);
    }
#endif
}

} // namespace mb

int mb_launch_attention_mma(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    const Attention p(*plan, replay_counter(*plan, workspace));
    return with_attention<MB_LARGEST_HEAD>(
        plan->work.dtype, p, [&](auto element, auto dim, auto drops) {
            return launch(attend_by_mma<decltype(element), dim, drops>, shape_of(*plan), stream, p);
        });
}
