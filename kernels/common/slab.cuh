// Results leave a warp in slabs of 16 rows by 64 columns, by way of shared memory, because the
// tensor cores spread each row over the lanes in pieces too small to store well.
//
// Of a slab's sums a lane holds 32: number 4 g + 2 h + e is row lane / 4 + 8 h and column
// 8 g + 2 (lane % 4) + e. Rounded in pairs, they are also the a of a following product.
#pragma once

#include "common/panel.cuh"

namespace mb {

constexpr int slab_rows = 16, slab_sums = 32, slab_words = 16, slab_quads = 8;

template <typename T, int Words>
__device__ inline void round_sums(uint32_t (&words)[Words], const float *sums) {
#pragma unroll
    for (int i = 0; i < Words; i++)
        words[i] = round_pair<T>(sums[2 * i], sums[2 * i + 1]);
}

__device__ inline void stage_slab(Panel slab, const uint32_t *words) {
#if __CUDA_ARCH__ >= 900
#pragma unroll
    for (int step = 0; step < 4; step++)
        store_matrices(slab.square(step), words + 4 * step);
#else
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < slab_words; i++)
        shared_pointer<uint32_t>(slab.at(lane / 4 + i % 2 * 8, i / 2))[lane % 4] = words[i];
#endif
}

// Stores what lies within `rows` and `columns`, at `row_start(row) + offset(column)`. If
// `in_packs`, every eight columns are one aligned pack there.
template <typename T, typename RowStart, typename Offset>
__device__ inline void store_slab(Panel slab, int rows, int columns, bool in_packs,
                                  RowStart row_start, Offset offset) {
    const int lane = lane_index();
    rows = min(rows, slab_rows);
    __syncwarp();
    if (in_packs) {
        const int pack = lane % 8;
        const int64_t across = offset(8 * pack);
#pragma unroll 1
        for (int row = lane / 8; row < rows && 8 * pack < columns; row += 4)
            store_128_bits(reinterpret_cast<uint4 *>(row_start(row) + across),
                           *shared_pointer<uint4>(slab.at(row, pack)));
    } else {
        const int64_t across[] = {offset(lane), offset(lane + 32)};
#pragma unroll 2
        for (int row = 0; row < rows; row++) {
            T *start = row_start(row);
#pragma unroll
            for (int half = 0; half < 2; half++)
                if (lane + 32 * half < columns)
                    start[across[half]] =
                        shared_pointer<T>(slab.at(row, lane / 8 + 4 * half))[lane % 8];
        }
    }
    __syncwarp();
}

} // namespace mb
