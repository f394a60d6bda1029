// The backward pass on mma.sync: for Ampere and later, any head size and any alignment. Four warps
// keep 16 keys each. The widest heads have two blocks, which both make the scores, and then take
// half of the columns each.
#include "attention/backward.cuh"

namespace mb {

template <typename T, int Dim, bool Drops>
__global__ void __launch_bounds__(128, 2) go_back_by_mma(const __grid_constant__ Gradient p) {
#if __CUDA_ARCH__ >= 800
    constexpr int threads = 128, keys = MB_MMA_KEYS, queries = MB_MMA_BACK_QUERIES;
    constexpr int columns = Dim > 128 ? 128 : Dim, parts = Dim / columns;
    const HeadTile<T, keys, Dim> k{{first_panel()}}, v{k.after()};
    const HeadTile<T, queries, Dim> q{v.after()}, grad{q.after()};
    const Panel staged = q.first; // S takes the place of q and G
    const int warp = warp_index(), lane = lane_index(), own_rows = slab_rows * warp;
    const int left_panel = blockIdx.x % parts * columns / 64;
    float of_keys[columns / 2] = {}, of_values[columns / 2] = {};

    wait_for_previous_kernel();
    admit_next_kernel();
    KeyTile<keys, queries> tile(p, blockIdx.x / parts);
    const int top = tile.first_key + own_rows;
    const uint32_t replay = p.replay_number();
    if (tile.has_queries()) {
        k.template request<threads>(tile.template rows_of<T>(p, p.k), tile.first_key);
        v.template request<threads>(tile.template rows_of<T>(p, p.v), tile.first_key);
    }
#pragma unroll 1
    for (; tile.has_queries(); tile.advance(p)) {
        const Terms *terms = p.terms_at(tile.head_number(p), tile.query);
        q.template request<threads>({p.q, tile.batch, tile.head(p), 0, p.queries, p.dim},
                                    tile.query);
        grad.template request<threads>({p.grad, tile.batch, tile.head(p), 0, p.queries, p.dim},
                                       tile.query);
        wait_for_copies<0>();
        __syncthreads();
        float scores[queries / 2] = {}, pulls[queries / 2] = {};
        uint32_t words[4], kept[queries / 4], slopes[queries / 4];
#pragma unroll
        for (int step = 0; step < Dim / 16; step++) {
            load_matrices(words, k.panel(step / 4).down(own_rows).square(step % 4));
            add_product<T, false>(scores, words, q.first, queries, step);
            load_matrices(words, v.panel(step / 4).down(own_rows).square(step % 4));
            add_product<T, false>(pulls, words, grad.first, queries, step);
        }
        tile.weigh(scores, p, terms, top);
        tile.template find_slopes<T, Drops>(kept, slopes, scores, pulls, p, terms, top, replay);
#pragma unroll
        for (int step = 0; step < queries / 16; step++) {
            add_product<T, true>(of_values, kept + 4 * step, grad.panel(left_panel), queries, step);
            add_product<T, true>(of_keys, slopes + 4 * step, q.panel(left_panel), queries, step);
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < queries / 4; i++)
            shared_pointer<uint32_t>(staged.at(own_rows + lane / 4 + i % 2 * 8, i / 2))[lane % 4] =
                slopes[i];
        __syncthreads();

        // Now a warp has one slab of the queries' gradient.
        const int panel = left_panel + warp / 2;
        if (warp / 2 < columns / 64 && panel < p.panels) {
            float sums[slab_sums] = {};
#pragma unroll
            for (int step = 0; step < keys / 16; step++) {
                load_matrices<true>(words, staged.at(16 * step + lane % 8 + lane / 16 * 8,
                                                     warp % 2 * 2 + lane / 8 % 2));
                add_product<T, true>(sums, words, k.panel(panel), keys, step);
            }
            add_slab(p.slab_at(tile.head_number(p), tile.query + warp % 2 * slab_rows, panel),
                     sums);
        }
        __syncthreads();
    }
    tile.template store<T>(of_keys, of_values, p, k.first.down(own_rows), top, 64 * left_panel);
#endif
}

} // namespace mb

int mb_launch_attention_backward_mma(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    const Gradient p(*plan);
    return with_attention<MB_LARGEST_HEAD>(
        plan->work.dtype, p, [&](auto element, auto dim, auto drops) {
            return launch(go_back_by_mma<decltype(element), dim, drops>, shape_of(*plan), stream,
                          p);
        });
}
