// Rows of one head in shared memory, as a panel for each 64 columns, and the ways in and out that
// need no TMA.
#pragma once

#include "attention/problem.cuh"

namespace mb {

template <typename T>
__device__ inline T *head_start(const mb_heads &array, int batch, int head) {
    return static_cast<T *>(array.data) + batch * array.batch_stride + head * array.head_stride;
}

// The rows of a head that may be read. The others count as zeros, and so do columns past `dim`.
template <typename T>
struct HeadRows {
    const T *data;
    int64_t stride;
    int first, end, dim;
    bool in_packs;

    __device__ HeadRows(const mb_heads &array, int batch, int head, int first, int end, int dim)
        : data(head_start<T>(array, batch, head)), stride(array.row_stride), first(first), end(end),
          dim(dim), in_packs(array.in_packs) {}

    __device__ bool has(int row, int column) const {
        return row >= first && row < end && column < dim;
    }
};

template <typename T, int Rows, int Dim>
struct HeadTile {
    static constexpr int panels = Dim / 64, bytes = Rows * Dim * sizeof(T);
    Panel first;

    __device__ Panel panel(int number) const { return first.down(Rows * number); }
    __device__ Panel after() const { return panel(panels); }

    // By cp.async, from rows that are in packs. `thread` counts among `Threads`.
    template <int Threads, int Unrolled = Rows>
    __device__ void request_packs(const HeadRows<T> &from, int top, int thread) const {
        constexpr int pass = Threads / 8;
        const int row = thread / 8, pack = thread % 8;
        const T *source = from.data + (top + row) * from.stride + 8 * pack;
#pragma unroll Unrolled
        for (int i = 0; i < Rows; i += pass, source += pass * from.stride)
#pragma unroll
            for (int j = 0; j < panels; j++)
                copy_async(panel(j).at(row + i, pack), source + 64 * j,
                           from.has(top + row + i, 64 * j + 8 * pack) ? MB_PACK_BYTES : 0);
    }

    // By the whole block, with any alignment.
    template <int Threads>
    __device__ void request(const HeadRows<T> &from, int top) const {
        if (from.in_packs) {
            request_packs<Threads>(from, top, threadIdx.x);
            commit_copies();
            return;
        }
#pragma unroll 4
        for (int at = threadIdx.x; at < Rows * Dim; at += Threads) {
            const int row = at / Dim, column = at % Dim;
            shared_pointer<T>(panel(column / 64).at(row, column % 64 / 8))[column % 8] =
                from.has(top + row, column) ? from.data[(top + row) * from.stride + column] : T{};
        }
    }
};

// Rounds and stores a warp's 16 rows of a head, from column `left` on. `rows` and `dim` bound it.
template <typename T, int Count>
__device__ inline void store_rows(const float (&sums)[Count], Panel staging, const mb_heads &array,
                                  int batch, int head, int top, int rows, int left, int dim) {
    T *const start = head_start<T>(array, batch, head);
#pragma unroll
    for (int i = 0; i < Count / slab_sums; i++, left += 64) {
        uint32_t words[slab_words];
        round_sums<T>(words, sums + slab_sums * i);
        stage_slab(staging, words);
        store_slab<T>(
            staging, rows - top, dim - left, array.in_packs,
            [&](int row) { return start + (top + row) * array.row_stride; },
            [&](int column) { return left + column; });
    }
}

} // namespace mb
