// A block's tile: a contiguous stretch of x, fetched into shared memory, and added to a residual.
#pragma once

#include "rowwise/row.cuh"

namespace mb {

// Copies `count` elements of each source into shared memory, at the same distance from a pack
// boundary, and points `tiles` at the copies.
template <bool Ragged, typename T, int N>
__device__ inline void stage(T *(&tiles)[N], const T *const (&sources)[N], int count) {
    extern __shared__ __align__(128) uint4 staged[];
    const int room = (count + Pack<T>::size - 1) / Pack<T>::size + Ragged;
    mb_split splits[N];
#pragma unroll
    for (int k = 0; k < N; k++) {
        splits[k] =
            mb_split_at(Ragged ? elements_before_pack(sources[k]) : 0, count, Pack<T>::size, false);
        const int offset =
            Ragged ? reinterpret_cast<uintptr_t>(sources[k]) % MB_PACK_BYTES / sizeof(T) : 0;
        tiles[k] = reinterpret_cast<T *>(staged + k * room) + offset;
    }
#if __CUDA_ARCH__ >= 900
    __shared__ uint64_t arrived;
    if (threadIdx.x == 0) {
        unsigned total = 0;
#pragma unroll
        for (int k = 0; k < N; k++)
            total += splits[k].packs * MB_PACK_BYTES;
        barrier_init(&arrived);
        barrier_expect(&arrived, total);
#pragma unroll
        for (int k = 0; k < N; k++)
            if (const unsigned bytes = splits[k].packs * MB_PACK_BYTES)
                bulk_load(tiles[k] + splits[k].head, sources[k] + splits[k].head, bytes, &arrived);
    }
#else
#pragma unroll
    for (int k = 0; k < N; k++) {
        const auto packs = PackReader<T, false>::starting_at(sources[k] + splits[k].head);
#pragma unroll 4
        for (int index = threadIdx.x; index < int(splits[k].packs); index += blockDim.x)
            reinterpret_cast<uint4 *>(tiles[k] + splits[k].head)[index] = packs.aligned[index];
    }
#endif
#pragma unroll
    for (int k = 0; k < N; k++) {
        if (Ragged && threadIdx.x < splits[k].head + splits[k].tail) {
            const int index = mb_edge_index(splits[k], count, threadIdx.x);
            tiles[k][index] = sources[k][index];
        }
    }
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    barrier_wait(&arrived);
#endif
}

template <bool Ragged, typename T>
__device__ inline const T *stage(const T *x, int count) {
    T *tiles[1];
    stage<Ragged>(tiles, {x}, count);
    return tiles[0];
}

// Writes the rounded x + residual to `sum`, and gives a copy of that in shared memory.
template <bool Ragged, typename T>
__device__ inline const T *stage_sum(const T *x, const T *residual, T *sum, int count) {
    T *tiles[2];
    stage<Ragged>(tiles, {x, residual}, count);
    T *const tile = tiles[0];
    const int head = Ragged ? elements_before_pack(tile) + Pack<T>::size : 0;
    const mb_split split = mb_split_at(head, count, Pack<T>::size, Ragged);
    const auto others = PackReader<T, Ragged>::starting_at(tiles[1] + head);
    uint4 *const packs = reinterpret_cast<uint4 *>(tile + head);
#pragma unroll 2
    for (int index = threadIdx.x; index < int(split.packs); index += blockDim.x) {
        Floats<T> values = Floats<T>::of(PackReader<T, false>{packs}[index]);
        const Floats<T> more = Floats<T>::of(others[index]);
#pragma unroll
        for (int i = 0; i < Pack<T>::size; i++)
            values.value[i] += more.value[i];
        const Pack<T> total = values.rounded();
        if constexpr (!Ragged)
            store_pack(sum, index, total);
        packs[index] = bit_cast<uint4>(total);
    }
    if constexpr (Ragged) {
        for (int k = threadIdx.x; k < int(split.head + split.tail); k += blockDim.x) {
            const int i = mb_edge_index(split, count, k);
            tile[i] = T(float(tile[i]) + float(tiles[1][i]));
        }
    }
    __syncthreads();
    if constexpr (Ragged) { // the sum's packs start elsewhere than the tile's
        const Row<T, int, true> whole{tile, nullptr, nullptr, sum, count, threadIdx.x, blockDim.x};
        whole.template write<false, false>([](float value, float, float) { return value; });
    }
    return tile;
}

// The same for a team's row that stays in global memory.
template <typename T>
__device__ inline void write_sum(const T *x, const T *residual, T *sum, int64_t width,
                                 unsigned lane, unsigned lanes) {
    const Row<T, int64_t, true> row{x, nullptr, residual, sum, width, lane, lanes};
    row.template write<false, true>([](float a, float, float b) { return a + b; });
    __syncthreads();
}

} // namespace mb
