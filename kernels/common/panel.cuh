// The one layout of 16-bit tiles in shared memory, which cp.async, TMA, ldmatrix and wgmma share.
//
// A panel is any number of rows of 64 elements: eight packs, one for each group of banks. Pack p of
// row r lies at place p ^ (r % 8), so a column of packs also covers every bank.
#pragma once

#include "common/pack.cuh"
#include "common/ptx_tiles.cuh"

namespace mb {

// The swizzle is one of addresses, so panels start on a multiple of eight rows.
__device__ inline uint32_t first_panel() {
    extern __shared__ __align__(8 * MB_ROW_BYTES) char panels[];
    return shared_address(panels);
}

__device__ inline int lane_index() {
    return threadIdx.x % 32;
}

// By shuffle, so that the compiler knows that the lanes agree.
__device__ inline int warp_index() {
    return __shfl_sync(~0U, threadIdx.x / 32, 0);
}

__host__ __device__ constexpr int tiles_in(int length, int tile) {
    return (length + tile - 1) / tile;
}

struct Panel {
    uint32_t start;

    __device__ uint32_t at(unsigned row, unsigned pack) const {
        return start + row * MB_ROW_BYTES + (pack ^ row % 8) * MB_PACK_BYTES;
    }

    // `rows` is a multiple of eight.
    __device__ Panel down(int rows) const { return {start + rows * MB_ROW_BYTES}; }

    // This lane's row of the 16 x 16 square at the top, for ldmatrix and stmatrix.
    __device__ uint32_t square(int step) const {
        return at(lane_index() % 16, 2 * step + lane_index() / 16);
    }

    // mma's b for 16 columns and 16 steps along K, both counted in sixteens.
    template <bool AlongN>
    __device__ void load_b(uint32_t *words, int columns, int step) const {
        const int lane = lane_index();
        if constexpr (AlongN)
            load_matrices<true>(words, down(16 * step).square(columns));
        else
            load_matrices(words,
                          down(16 * columns).at(lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
    }
};

// A warp's 16 rows of sums += a b, for one step of 16 along K. b lies in panels of `rows` rows,
// which run along N or along K.
template <typename T, bool BAlongN, int Count>
__device__ inline void add_product(float (&sums)[Count], const uint32_t *a, Panel b, int rows,
                                   int step) {
#pragma unroll
    for (int group = 0; group < Count / 8; group++) {
        uint32_t words[4];
        if constexpr (BAlongN)
            b.down(group / 4 * rows).load_b<true>(words, group % 4, step);
        else
            b.down(step / 4 * rows).load_b<false>(words, group, step % 4);
        mma<T>(sums + 8 * group, a, words);
        mma<T>(sums + 8 * group + 4, a, words + 2);
    }
}

template <typename T>
struct Matrix {
    const T *data;
    int64_t stride;
    int rows, columns;
    bool in_packs; // every row starts on one
};

// These two fill `Rows` rows of a panel, with zeros past the matrix's edges.

// The matrix must be in packs.
template <int Rows, int Threads, typename T>
__device__ inline void fill_async(Panel panel, const Matrix<T> &from, int top, int left) {
    constexpr int pass = Threads / 8;
    const int row = threadIdx.x / 8, pack = threadIdx.x % 8, column = left + 8 * pack;
    const int bytes = min(max(from.columns - column, 0), 8) * sizeof(T);
    const T *source = from.data + (top + row) * from.stride + column;
#pragma unroll
    for (int i = 0; i < Rows; i += pass, source += pass * from.stride)
        copy_async(panel.down(i).at(row, pack), source, top + row + i < from.rows ? bytes : 0);
}

template <int Rows, int Threads, typename Layout, typename T>
__device__ inline void fill(Layout panel, const Matrix<T> &from, int top, int left) {
    const T *corner = from.data + top * from.stride + left;
    if (from.in_packs && top + Rows <= from.rows && left + MB_PANEL_WIDTH <= from.columns) {
        constexpr int pass = Threads / 8;
        const int row = threadIdx.x / 8, pack = threadIdx.x % 8;
        const T *source = corner + row * from.stride + 8 * pack;
        uint4 packs[Rows / pass];
#pragma unroll
        for (int i = 0; i < Rows / pass; i++, source += pass * from.stride)
            packs[i] = *reinterpret_cast<const uint4 *>(source);
#pragma unroll
        for (int i = 0; i < Rows / pass; i++)
            *shared_pointer<uint4>(panel.at(row + i * pass, pack)) = packs[i];
        return;
    }
    constexpr int pass = Threads / MB_PANEL_WIDTH, batch = 16;
    const int column = threadIdx.x % MB_PANEL_WIDTH;
    const int rows = left + column < from.columns ? from.rows - top : 0;
#pragma unroll 1
    for (int row = threadIdx.x / MB_PANEL_WIDTH; row < Rows; row += batch * pass) {
        T elements[batch];
#pragma unroll
        for (int i = 0; i < batch; i++)
            elements[i] =
                row + i * pass < rows ? corner[(row + i * pass) * from.stride + column] : T{};
#pragma unroll
        for (int i = 0; i < batch; i++)
            shared_pointer<T>(panel.at(row + i * pass, column / 8))[column % 8] = elements[i];
    }
}

} // namespace mb
