// An array of heads, for TMA.
#pragma once

#include "attention/problem.cuh"
#include "common/tensor_map.cuh"

namespace mb {

// TMA takes a broadcast axis as one of length 1.
inline cudaError_t describe_heads(CUtensorMap &map, const Attention &p, const mb_heads &array,
                                  int rows, int heads, int box_rows) {
    const int64_t head = array.head_stride, batch = array.batch_stride;
    return describe_array<uint16_t>(
        map, array.data, {p.dim, rows, head ? heads : 1, batch ? p.batch : 1},
        {array.row_stride, head ? head : p.dim, batch ? batch : p.dim}, box_rows);
}

template <int Rows, int Dim>
__device__ inline void fetch_rows(Panel to, const CUtensorMap &map, const mb_heads &array,
                                  uint64_t *barrier, int top, int head, int batch) {
#pragma unroll
    for (int i = 0; i < Dim / 64; i++)
        load_box(to.down(Rows * i).start, map, barrier, 64 * i, top, array.head_stride ? head : 0,
                 array.batch_stride ? batch : 0);
}

// The same rows, into L2 only.
template <int Dim>
__device__ inline void prefetch_rows(const CUtensorMap &map, const mb_heads &array, int top,
                                     int head, int batch) {
#pragma unroll
    for (int i = 0; i < Dim / 64; i++)
        prefetch_box(map, 64 * i, top, array.head_stride ? head : 0,
                     array.batch_stride ? batch : 0);
}

} // namespace mb
