// A product, and on its way out a sum, swiglu or swiglu's gradient, with the bits of two kernels.
//
// The product never makes the trip to memory and back, and the other arrays' trips hide behind the
// next tile: TMA brings a slab of each, a warp maps them in place, and TMA takes them away.
#include "matmul/specialized.cuh"
#include "pointwise/gated.cuh"

namespace mb {

constexpr int tile_rows = MB_BLOCK_SIDE, tile_columns = 2 * MB_BLOCK_SIDE;

struct Sum {
    static constexpr int inputs = 2, outputs = 1;

    template <typename T>
    __device__ static void apply(const float *in, float *out, const float *) {
        out[0] = in[0] + in[1];
    }
};

struct UpAndSwiglu {
    static constexpr int inputs = 2, outputs = 2;

    template <typename T>
    __device__ static void apply(const float *in, float *out, const float *) {
        out[0] = in[1];
        Gated<Silu>::apply<T>(in, out + 1, nullptr);
    }
};

// The product is the Formula's last input.
template <typename T, typename Formula>
struct MappingOutbox {
    static constexpr Kind kind = Kind::any;
    static constexpr bool has_epilogue = false;
    static constexpr int slabs = tile_columns / 64, squares = slab_words / 4;
    static constexpr int others = Formula::inputs - 1, outputs = Formula::outputs;
    static_assert(others <= MB_SLABS_PER_WARP && outputs <= MB_SLABS_PER_WARP);

    struct Maps : mb::Maps {
        CUtensorMap others[MappingOutbox::others], results[outputs];
    };

    const uint32_t buffers;
    uint64_t *const barrier = own_barrier();
    uint32_t words[slabs * slab_words];
    mb_tile first;
    int sent = slabs;
    int square = -1; // to be mapped next, of the slab in hand; -1 until that is asked for
    uint32_t lap = 0;

    __device__ static uint64_t *own_barrier() {
        __shared__ uint64_t of_warp[tile_rows / slab_rows];
        return of_warp + warp_index();
    }

    __device__ explicit MappingOutbox(uint32_t place) : buffers(place) {
        if (is_elected())
            barrier_init(barrier);
        __syncwarp();
    }

    __device__ Panel buffer(int k) const { return {buffers + k * MB_SLAB_BYTES}; }

    __device__ void take(const Product<T> &, const float *sums, mb_tile) {
        sent = 0;
        round_sums<T>(words, sums);
    }

    // Registers cannot be indexed.
    template <int First, int Count>
    __device__ void pick(uint32_t (&picked)[4], int index) const {
        if constexpr (Count == 1)
            for (int i = 0; i < 4; i++)
                asm volatile("mov.b32 %0, %1;" : "=r"(picked[i]) : "r"(words[4 * First + i]));
        else if (index < First + Count / 2)
            pick<First, Count / 2>(picked, index);
        else
            pick<First + Count / 2, Count / 2>(picked, index);
    }

    __device__ void map_square() const {
        uint32_t given[Formula::inputs][4], found[outputs][4];
        pick<0, squares * slabs>(given[others], squares * sent + square);
#pragma unroll
        for (int k = 0; k < others; k++)
            load_matrices(given[k], buffer(k).square(square));
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float in[2][Formula::inputs], out[2][outputs];
#pragma unroll
            for (int k = 0; k < Formula::inputs; k++) {
                const float2 pair = unpack_pair<T>(given[k][i]);
                in[0][k] = pair.x, in[1][k] = pair.y;
            }
            Formula::template apply<T>(in[0], out[0], nullptr);
            Formula::template apply<T>(in[1], out[1], nullptr);
#pragma unroll
            for (int k = 0; k < outputs; k++)
                found[k][i] = round_pair<T>(out[0][k], out[1][k]);
        }
#pragma unroll
        for (int k = 0; k < outputs; k++)
            store_matrices(buffer(k).square(square), found[k]);
    }

    __device__ void ask_for(const Maps &maps, mb_tile slab) const {
        if (is_elected()) {
            wait_for_stores<0>();
            barrier_expect(barrier, others * MB_SLAB_BYTES);
            for (int k = 0; k < others; k++)
                load_box(buffer(k).start, maps.others[k], barrier, slab.column, slab.row, 0, 0);
        }
    }

    __device__ void send_off(const Maps &maps, mb_tile slab) const {
        fence_for_tma();
        __syncwarp();
        if (is_elected())
            for (int k = 0; k < outputs; k++)
                store_box(maps.results[k], buffer(k).start, slab.column, slab.row, 0, 0);
    }

    // A call never waits for DRAM, and maps one square: a whole slab would starve the tensor cores.
    __device__ void send_one(const Maps &maps, const Product<T> &p) {
        const mb_tile to = moved(first, 0, 64 * sent);
        if (to.row >= p.m || to.column >= p.n) {
            sent = slabs;
        } else if (square < 0) {
            square = 0;
            ask_for(maps, to);
        } else if (square > 0 || __all_sync(~0U, barrier_has_ended(barrier, lap))) {
            map_square();
            if (++square == squares) {
                sent++, square = -1, lap ^= 1;
                send_off(maps, to);
            }
        }
        __syncwarp();
    }
};

template <typename T, typename Formula, bool BAlongN>
cudaError_t launch_mapped(const mb_plan &plan, void *workspace, void *stream) {
    using Out = MappingOutbox<T, Formula>;
    const Product<T> p(plan);
    typename Out::Maps maps{};
    cudaError_t error = describe_inputs(maps, p);
    const auto describe = [&](CUtensorMap &map, const void *data) {
        if (!error)
            error = describe_array<T>(map, data, {p.n, p.m, 1, 1}, {p.n, p.n, p.n}, slab_rows);
    };
    for (int k = 0; k < Out::others; k++)
        describe(maps.others[k], plan.work.in[2 + k]);
    for (int k = 0; k < Out::outputs; k++)
        describe(maps.results[k], plan.work.out[k]);
    return error ? error
                 : launch(multiply_specialized<T, tile_rows, tile_columns, Out, BAlongN, false>,
                          shape_of(plan), stream, maps, p, Parts(p, workspace));
}

} // namespace mb

int mb_launch_mapped_product(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    const mb_op_id op = plan->work.op;
    return with_16_bit_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        return (
            op == MB_SWIGLU_AFTER_MATMUL            ? launch_mapped<T, UpAndSwiglu, false>
            : op == MB_SWIGLU_BACKWARD_AFTER_MATMUL ? launch_mapped<T, GatedGradient<Silu>, true>
            : plan->work.product.b.along_k          ? launch_mapped<T, Sum, false>
                                           : launch_mapped<T, Sum, true>)(*plan, workspace, stream);
    });
}
