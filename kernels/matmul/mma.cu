// mma, pipelined and tma: mma.sync on swizzled panels. Four warps keep 64 x 64 sums each, which
// makes 32 products from every 8 ldmatrix. The three rungs differ only in how a stage is filled:
//
//   mma        by plain loads, which the warps wait for. It takes any alignment.
//   pipelined  by cp.async, two stages ahead and past the registers. The top rung before Hopper.
//   tma        by TMA, as far ahead. One thread asks, and the others compute no addresses.
#include "matmul/stage.cuh"

namespace mb {

[[maybe_unused]] constexpr int mma_threads = 128, stages = MB_PLAIN_STAGES;

template <typename T, bool BAlongN>
struct WarpTile {
    using Inputs = Stage<MB_BLOCK_SIDE, MB_BLOCK_SIDE>;
    const int warp = warp_index(), top = warp / 2 * 64, square = warp % 2;
    float sums[4 * slab_sums] = {};
    uint32_t a[2][4][4], b[2][4][4]; // one step's fragments load while the last one's multiply

    __device__ void load(Inputs inputs, int step) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            load_matrices(a[step % 2][i], inputs.a.down(top + 16 * i).square(step));
            inputs.b(square).template load_b<BAlongN>(b[step % 2][i], i, step);
        }
    }

    __device__ void multiply(int step) {
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < 8; j++)
                mma<T>(sums + slab_sums * i + 4 * j, a[step % 2][i],
                       b[step % 2][j / 2] + j % 2 * 2);
    }

    // All but the last of a stage's four steps, once the first is loaded.
    __device__ void multiply_three(Inputs inputs) {
#pragma unroll
        for (int step = 0; step < 3; step++) {
            load(inputs, step + 1);
            multiply(step);
        }
    }

    __device__ void store(const Product<T> &p, mb_tile corner) {
        const float2 biases = p.slab_biases(corner.column + 64 * square);
#pragma unroll
        for (int i = 0; i < 4; i++)
            p.store_sums(Panel{first_panel()}.down(slab_rows * warp),
                         moved(corner, top + 16 * i, 64 * square), sums + slab_sums * i, biases);
    }
};

template <typename T, bool BAlongN>
__global__ void __launch_bounds__(mma_threads, 2) multiply_by_mma(const Product<T> p) {
#if __CUDA_ARCH__ >= 800
    WarpTile<T, BAlongN> tile;
    const typename decltype(tile)::Inputs inputs(0);
    const mb_tile corner = p.corner(blockIdx.x);
    const Matrix<T> factors[] = {p.a_of(corner.batch), p.b_of(corner.batch)};
    wait_for_previous_kernel();
    SetAside<4 * slab_sums>().in_runs(tile.sums, p.k, p.run, [&](int from, int to) {
        for (int done = from; done < to; done += MB_PANEL_WIDTH) {
            inputs.template fill_from<mma_threads, false, BAlongN>(factors, corner, done);
            __syncthreads();
            tile.load(inputs, 0);
            tile.multiply_three(inputs);
            __syncthreads();
            tile.multiply(3);
        }
    });
    tile.store(p, corner);
#endif
}

// `request(stage, done)` starts to fill a stage, if K goes that far. `await(turn)` ends when that
// stage is full and every warp has read the one before.
template <bool Long = false, typename Tile, typename Request, typename Await>
__device__ inline void run_pipeline(Tile &tile, int k, Request request, Await await) {
    using Inputs = typename Tile::Inputs;
    for (int stage = 0; stage < stages; stage++)
        request(stage, stage * MB_PANEL_WIDTH);
    [[maybe_unused]] SetAside<Long ? 4 * slab_sums : 1> aside;
    Turn turn;
    await(turn, std::true_type{});
    tile.load(Inputs(0), 0);
    for (int next = MB_PANEL_WIDTH; next < k; next += MB_PANEL_WIDTH) {
        const int spent = turn.stage;
        if (Long && next % longest_run == 0)
            aside.take(tile.sums, next == longest_run);
        tile.multiply_three(Inputs(spent));
        turn.advance(stages);
        await(turn, std::false_type{});
        tile.load(Inputs(turn.stage), 0);
        request(spent, next + (stages - 1) * MB_PANEL_WIDTH);
        tile.multiply(3);
    }
    tile.multiply_three(Inputs(turn.stage));
    tile.multiply(3);
    if (Long)
        aside.give_back(tile.sums);
    __syncthreads();
}

template <typename T, bool BAlongN, bool Long>
__global__ void __launch_bounds__(mma_threads, 2) multiply_pipelined(const Product<T> p) {
#if __CUDA_ARCH__ >= 800
    WarpTile<T, BAlongN> tile;
    using Inputs = typename decltype(tile)::Inputs;
    const mb_tile corner = p.corner(blockIdx.x);
    const Matrix<T> factors[] = {p.a_of(corner.batch), p.b_of(corner.batch)};
    wait_for_previous_kernel();
    run_pipeline<Long>(
        tile, p.k,
        [&](int stage, int done) {
            if (done < p.k)
                Inputs(stage).template fill_from<mma_threads, true, BAlongN>(factors, corner, done);
            commit_copies();
        },
        [](Turn, auto first) {
            wait_for_copies<decltype(first)::value ? stages - 1 : stages - 2>();
            __syncthreads();
        });
    tile.store(p, corner);
#endif
}

template <typename T, bool BAlongN>
__global__ void __launch_bounds__(mma_threads, 2)
    multiply_from_tma(const __grid_constant__ Maps maps, const Product<T> p) {
#if MB_HAS_WGMMA
    __shared__ uint64_t filled[stages];
    WarpTile<T, BAlongN> tile;
    using Inputs = typename decltype(tile)::Inputs;
    const mb_tile corner = p.corner(blockIdx.x);
    const Sources sources = sources_of(maps, p, corner);
    if (threadIdx.x < stages)
        barrier_init(filled + threadIdx.x);
    __syncthreads();
    wait_for_previous_kernel();
    run_pipeline(
        tile, p.k,
        [&](int stage, int done) {
            if (tile.warp == 0 && done < p.k && is_elected()) {
                barrier_expect(filled + stage, Inputs::bytes);
                Inputs(stage).template request<BAlongN>(sources, filled + stage, done);
            }
            __syncwarp();
        },
        [&](Turn turn, auto) {
            barrier_wait(filled + turn.stage, turn.lap);
            fence_for_tma(); // which is about to overwrite what ldmatrix has read
            __syncthreads();
        });
    tile.store(p, corner);
#endif
}

} // namespace mb

int mb_launch_matmul_mma(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_product(*plan, [&](auto element, auto product, auto along_n) {
        using T = decltype(element);
        if (plan->variant != MB_TMA)
            return launch(plan->variant == MB_MMA ? multiply_by_mma<T, along_n>
                          : product.is_long()     ? multiply_pipelined<T, along_n, true>
                                                  : multiply_pipelined<T, along_n, false>,
                          shape_of(*plan), stream, product);
        Maps maps;
        const cudaError_t error = describe_inputs(maps, product);
        return error
                   ? error
                   : launch(multiply_from_tma<T, along_n>, shape_of(*plan), stream, maps, product);
    });
}
