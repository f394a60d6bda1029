// Copies a factor to where a kernel can read it: with aligned lines, and turned if need be. At the
// memory's speed that costs far less than a kernel that reads any layout would lose.
#include "common/launch.cuh"
#include "common/panel.cuh"

namespace mb {

constexpr int repack_threads = 256, turn_side = 64, packs_per_thread = 4;

template <typename T>
struct Repack {
    const T *source;
    T *target;
    mb_factor from, to;
    int lines, length; // of the target
    int batches[2];    // 1 where it is broadcast
    int tile_lines, tile_length;
    unsigned down, across;

    explicit Repack(const mb_repack &copy)
        : source(static_cast<const T *>(copy.source)), target(static_cast<T *>(copy.target)),
          from(copy.from), to(copy.to), lines(to.along_k ? copy.extent : copy.k),
          length(to.along_k ? copy.k : copy.extent),
          batches{to.batch_strides[0] ? copy.batches[0] : 1,
                  to.batch_strides[1] ? copy.batches[1] : 1},
          tile_lines(turns() ? turn_side : repack_threads / 32),
          tile_length(turns() ? turn_side : 32 * packs_per_thread * Pack<T>::size),
          down(tiles_in(lines, tile_lines)), across(tiles_in(length, tile_length)) {}

    bool turns() const { return from.along_k != to.along_k; }

    __device__ mb_tile corner() const {
        return {int(blockIdx.x / across % down * tile_lines),
                int(blockIdx.x % across * tile_length), int(blockIdx.x / across / down)};
    }
};

// A warp for each stretch of a line. A pack is cut from the two aligned ones around it, except at
// the line's ends, which those would reach past.
template <typename T>
__global__ void __launch_bounds__(repack_threads) realign(const __grid_constant__ Repack<T> p) {
    constexpr int size = Pack<T>::size;
    const mb_tile corner = p.corner();
    const int line = corner.row + threadIdx.x / 32, first = corner.column / size + lane_index();
    const T *source =
        p.source + mb_batch_offset(&p.from, p.batches, corner.batch) + line * p.from.stride;
    T *target = p.target + mb_batch_offset(&p.to, p.batches, corner.batch) + line * p.to.stride;
    const auto reader = PackReader<T, true>::starting_at(source);
    const int inner_end = p.length / size - 1;
    wait_for_previous_kernel();
    admit_next_kernel();
    if (line >= p.lines || p.length <= first * size)
        return;
    Pack<T> packs[packs_per_thread];
    if (inner_end > 1) {
#pragma unroll
        for (int i = 0; i < packs_per_thread; i++) // with no branch, so that all are in flight
            packs[i] = reader[min(max(first + 32 * i, 1), inner_end - 1)];
    }
#pragma unroll
    for (int i = 0; i < packs_per_thread; i++) {
        const int pack = first + 32 * i;
        if (pack * size >= p.length)
            return;
        if (pack == 0 || pack >= inner_end) {
#pragma unroll
            for (int j = 0; j < size; j++)
                packs[i].element[j] = pack * size + j < p.length ? source[pack * size + j] : T{};
        }
        store_pack(target, pack, packs[i]);
    }
}

template <typename T>
__global__ void __launch_bounds__(repack_threads) turn(const __grid_constant__ Repack<T> p) {
    constexpr int pass = repack_threads / turn_side;
    __shared__ uint32_t tile[turn_side][turn_side + 1];
    const mb_tile corner = p.corner();
    const int own = threadIdx.x % turn_side, first = threadIdx.x / turn_side;
    const T *source = p.source + mb_batch_offset(&p.from, p.batches, corner.batch);
    T *target = p.target + mb_batch_offset(&p.to, p.batches, corner.batch);
    wait_for_previous_kernel();
    admit_next_kernel();
    T held[turn_side / pass];
#pragma unroll
    for (int i = 0; i < turn_side / pass; i++) {
        const int line = corner.row + own, at = corner.column + first + i * pass;
        held[i] = line < p.lines && at < p.length ? source[at * p.from.stride + line] : T{};
    }
#pragma unroll
    for (int i = 0; i < turn_side / pass; i++)
        tile[own][first + i * pass] = held[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < turn_side / pass; i++) {
        const int line = corner.row + first + i * pass, at = corner.column + own;
        if (line < p.lines && at < p.length)
            target[line * p.to.stride + at] = T(tile[first + i * pass][own]);
    }
}

template <typename T>
cudaError_t launch_repack(const Repack<T> &p, bool dependent_launch, void *stream) {
    const Shape shape{p.down * p.across * p.batches[0] * p.batches[1], repack_threads, 0,
                      dependent_launch};
    return launch(p.turns() ? turn<T> : realign<T>, shape, stream, p);
}

} // namespace mb

int mb_launch_repack(const mb_repack *copy, bool dependent_launch, void *stream) {
    using namespace mb;
    return copy->element_bytes == 2
               ? launch_repack(Repack<uint16_t>(*copy), dependent_launch, stream)
               : launch_repack(Repack<uint32_t>(*copy), dependent_launch, stream);
}
