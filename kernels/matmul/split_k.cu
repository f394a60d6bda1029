// split_k: for a product with too few tiles to occupy the GPU, such as one step of decoding.
//
// A cluster of up to eight blocks shares a 64 x 64 tile, and each takes a stretch of K. Each warp
// then mails its sums to the block that owns its 16 rows, which adds them in order of rank. So the
// parts never reach global memory, and the result has the same bits on every run.
//
// TMA takes as long to make a row of zeros as to fetch one. So a short a is fetched without them,
// and what stands in their place only reaches sums that are never stored.
#include "matmul/stage.cuh"

namespace mb {

[[maybe_unused]] constexpr int split_warps = 4, split_stages = MB_SPLIT_STAGES;

template <typename T, bool BAlongN>
__global__ void __launch_bounds__(warpgroup_threads + 32, 2)
    multiply_in_parts(const __grid_constant__ Maps maps, const __grid_constant__ Product<T> p) {
#if MB_HAS_WGMMA
    using Inputs = Stage<MB_SPLIT_SIDE, MB_SPLIT_SIDE>;
    using Letter = float4[slab_quads][32];
    __shared__ Ring<split_stages> ring;
    __shared__ uint64_t delivered[split_warps];
    const int parts = p.tiling.parts, rank = blockIdx.x & (parts - 1);
    const int warp = warp_index(), lane = lane_index(), steps = tiles_in(p.k, MB_PANEL_WIDTH);
    const int first = steps * rank / parts, end = steps * (rank + 1) / parts;
    const mb_tile corner = p.corner(blockIdx.x / parts);

    if (warp == split_warps) {
        ring.init(split_stages, split_warps);
        prefetch_map(lane % 2 ? maps.a : maps.b);
    } else if (lane == 0) {
        barrier_init(delivered + warp);
        barrier_expect(delivered + warp, parts * sizeof(Letter));
    }
    __syncthreads();
    if (parts > 1)
        cluster_arrive();

    Turn turn;
    if (warp == split_warps) {
        if (is_elected()) {
            const Sources sources = sources_of(maps, p, corner);
            const int bytes = (min(p.m, MB_SPLIT_SIDE) + MB_SPLIT_SIDE) * MB_ROW_BYTES;
            const int ahead = p.constant_b ? min(end - first, split_stages) : 0; // of the wait
#pragma unroll 1
            for (int i = 0; i < ahead; i++)
                sources.b.request<MB_SPLIT_SIDE, !BAlongN>(Inputs(i).b(0), ring.claim({i}, bytes),
                                                           (first + i) * MB_PANEL_WIDTH);
            wait_for_previous_kernel();
            admit_next_kernel();
#pragma unroll 1
            for (int step = first; step < end; step++, turn.advance(split_stages)) {
                const Inputs inputs(turn.stage);
                const int done = step * MB_PANEL_WIDTH;
                if (step - first < ahead)
                    sources.a.request<MB_SPLIT_SIDE, true>(inputs.a, ring.filled + turn.stage,
                                                           done);
                else
                    inputs.request<BAlongN>(sources, ring.claim(turn, bytes), done);
            }
        }
        __syncwarp();
        if (parts > 1)
            cluster_wait();
        return;
    }
    wait_for_previous_kernel();
    const float2 biases = p.slab_biases(corner.column);
    float sums[slab_sums];
    for (int step = first, last_stage = 0; step < end; step++, turn.advance(split_stages)) {
        ring.wait(turn);
        Inputs(turn.stage).template start_wgmma<T, BAlongN>(sums, 0, step > first);
        wgmma_wait<1>();
        if (step > first)
            ring.release(last_stage);
        last_stage = turn.stage;
    }
    wgmma_wait<0>();
    pin(sums);

    const int top = corner.row + slab_rows * warp, owner = warp & (parts - 1);
    Letter *inbox = shared_pointer<Letter>(Inputs(split_stages).a.start) + (warp - owner);
    if (parts > 1)
        cluster_wait();
    if (top >= p.m)
        return;
    if (parts > 1) {
#pragma unroll
        for (int i = 0; i < slab_quads; i++)
            send_to_peer(&inbox[rank][i][lane], delivered + warp, owner,
                         {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
        if (owner != rank)
            return;
        barrier_wait_for_peers(delivered + warp);
        for (int from = 0; from < parts; from++) {
#pragma unroll
            for (int i = 0; i < slab_quads; i++) {
                const float4 quad = inbox[from][i][lane];
                const float values[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
                for (int j = 0; j < 4; j++)
                    sums[4 * i + j] = from ? sums[4 * i + j] + values[j] : values[j];
            }
        }
        __syncwarp();
    }
    p.store_sums(Panel{shared_address(inbox + owner)}, {top, corner.column, corner.batch}, sums,
                 biases);
#endif
}

} // namespace mb

int mb_launch_matmul_split_k(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_product(*plan, [&](auto element, auto product, auto along_n) {
        Maps maps;
        const Shape shape = shape_of(*plan);
        const cudaError_t error = describe_inputs(maps, product, product.m);
        return error ? error
                     : launch(multiply_in_parts<decltype(element), along_n>, shape, stream, maps,
                              product);
    });
}
