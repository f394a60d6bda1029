// wgmma: the `tma` rung's tile and stages, with wgmma in place of mma.sync. The tensor cores read
// shared memory themselves, so the inputs never pass through registers. Two warpgroups keep
// 64 x 128 sums each, and two blocks share an SM, so that one computes while the other waits.
#include "matmul/stage.cuh"

namespace mb {

template <typename T, bool BAlongN>
__global__ void __launch_bounds__(2 * warpgroup_threads, 2)
    multiply_by_wgmma(const __grid_constant__ Maps maps, const Product<T> p) {
#if MB_HAS_WGMMA
    using Inputs = Stage<MB_BLOCK_SIDE, MB_BLOCK_SIDE>;
    constexpr int stages = MB_PLAIN_STAGES;
    __shared__ uint64_t filled[stages];
    const mb_tile corner = p.corner(blockIdx.x);
    const Sources sources = sources_of(maps, p, corner);
    const int warp = warp_index();
    const auto request = [&](int stage, int done) {
        if (warp == 0 && done < p.k && is_elected()) {
            barrier_expect(filled + stage, Inputs::bytes);
            Inputs(stage).template request<BAlongN>(sources, filled + stage, done);
        }
        __syncwarp();
    };
    if (threadIdx.x < stages)
        barrier_init(filled + threadIdx.x);
    __syncthreads();
    wait_for_previous_kernel();
    for (int stage = 0; stage < stages; stage++)
        request(stage, stage * MB_PANEL_WIDTH);

    float sums[MB_BLOCK_SIDE / 2];
    Turn turn;
    for (int done = 0; done < p.k; done += MB_PANEL_WIDTH, turn.advance(stages)) {
        barrier_wait(filled + turn.stage, turn.lap);
        Inputs(turn.stage).template start_wgmma<T, BAlongN>(sums, warp / 4, done > 0);
        if (done > 0) // the last step's stage is asked for while the tensor cores work
            request((turn.stage ? turn.stage : stages) - 1, done + (stages - 1) * MB_PANEL_WIDTH);
        wgmma_wait<0>();
        __syncthreads();
    }
    pin(sums);
#pragma unroll
    for (int i = 0; i < Inputs::squares; i++) {
        const mb_tile slab = moved(corner, slab_rows * warp, 64 * i);
        p.store_sums(Panel{first_panel()}.down(slab_rows * warp), slab, sums + slab_sums * i,
                     p.slab_biases(slab.column));
    }
#endif
}

} // namespace mb

int mb_launch_matmul_wgmma(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_product(*plan, [&](auto element, auto product, auto along_n) {
        Maps maps;
        const cudaError_t error = describe_inputs(maps, product);
        return error ? error
                     : launch(multiply_by_wgmma<decltype(element), along_n>, shape_of(*plan),
                              stream, maps, product);
    });
}
