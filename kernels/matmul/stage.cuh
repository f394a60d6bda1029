// A stage: the inputs of one step of 128 bytes along K, in shared memory. It has a square panel for
// each 64 rows of a, then one for each 64 columns of b, whichever way they lie. TMA or the threads
// can fill it.
#pragma once

#include <algorithm>
#include <climits>

#include "common/ptx_wgmma.cuh"
#include "common/tensor_map.cuh"
#include "matmul/product.cuh"

namespace mb {

struct Maps {
    CUtensorMap a, b;

    __device__ void prefetch() const {
        prefetch_map(a);
        prefetch_map(b);
    }
};

// Blocks side by side in a cluster need the same rows of a, and stacked ones the same columns of b.
// Each then fetches half, for both. TMA takes a broadcast axis as one of length 1.
template <typename T>
cudaError_t describe_inputs(Maps &maps, const Product<T> &p, int most_rows = INT_MAX) {
    const auto describe = [&](CUtensorMap &map, const T *data, const mb_factor &factor, int extent,
                              int side, int sharers) {
        const int64_t *across = factor.batch_strides;
        return describe_array<T>(map, data,
                                 {factor.along_k ? p.k : extent, factor.along_k ? extent : p.k,
                                  across[0] ? p.batches[0] : 1, across[1] ? p.batches[1] : 1},
                                 {factor.stride, across[0] ? across[0] : factor.stride,
                                  across[1] ? across[1] : factor.stride},
                                 (factor.along_k ? side : MB_PANEL_WIDTH) / sharers);
    };
    const mb_tiling &t = p.tiling;
    const cudaError_t error =
        describe(maps.a, p.a_lines.data, p.a, p.m, std::min(t.rows, most_rows), t.cluster_columns);
    return error ? error : describe(maps.b, p.b_lines.data, p.b, p.n, t.columns, t.cluster_rows);
}

// Where a block's boxes of one factor come from.
struct Source {
    const CUtensorMap &map;
    int first, inner, outer; // along M or N, and the batch
    int rank;                // of this block, if the two of a cluster share the factor; else -1

    template <int Side, bool AlongK>
    __device__ void request(Panel panel, uint64_t *barrier, int done) const {
        const auto load = [&](Panel to, int rows, int top, int left) {
            const int skipped = rank * (rows / 2);
            if (rank >= 0)
                load_box_for_pair(to.down(skipped).start, map, barrier, left, top + skipped, inner,
                                  outer);
            else
                load_box(to.start, map, barrier, left, top, inner, outer);
        };
#pragma unroll
        for (int i = 0; i < Side; i += AlongK ? Side : 64)
            load(panel.down(i), AlongK ? Side : 64, AlongK ? first : done,
                 AlongK ? done : first + i);
    }
};

struct Sources {
    Source a, b;
};

template <typename T>
__device__ inline Sources sources_of(const Maps &maps, const Product<T> &p, mb_tile corner,
                                     int rank = -1) {
    const int outer = corner.batch ? unsigned(corner.batch) / p.batches[0] : 0;
    const int inner = corner.batch - outer * p.batches[0];
    const auto of = [&](const CUtensorMap &map, const mb_factor &factor, int first, int sharers) {
        return Source{map, first, factor.batch_strides[0] ? inner : 0,
                      factor.batch_strides[1] ? outer : 0, sharers > 1 ? rank : -1};
    };
    return {of(maps.a, p.a, corner.row, p.tiling.cluster_columns),
            of(maps.b, p.b, corner.column, p.tiling.cluster_rows)};
}

template <int Rows, int Columns>
struct Stage {
    static constexpr int bytes = (Rows + Columns) * MB_ROW_BYTES, squares = Columns / 64;
    Panel a;

    __device__ explicit Stage(int number) : a{first_panel() + number * bytes} {}

    __device__ Panel b(int square) const { return a.down(Rows + 64 * square); }

    template <bool BAlongN, bool AAlongM = false>
    __device__ void request(const Sources &from, uint64_t *barrier, int done) const {
        from.a.request<Rows, !AAlongM>(a, barrier, done);
        from.b.request<Columns, !BAlongN>(b(0), barrier, done);
    }

    // a must lie along K.
    template <int Threads, bool Async, bool BAlongN, typename T>
    __device__ void fill_from(const Matrix<T> (&factors)[2], mb_tile corner, int done) const {
        const auto load = [&](auto rows, Panel panel, const Matrix<T> &from, int top, int left) {
            if constexpr (Async)
                fill_async<decltype(rows)::value, Threads>(panel, from, top, left);
            else
                fill<decltype(rows)::value, Threads>(panel, from, top, left);
        };
        load(std::integral_constant<int, Rows>{}, a, factors[0], corner.row, done);
#pragma unroll
        for (int i = 0; i < squares; i++) {
            const int column = corner.column + 64 * i;
            load(std::integral_constant<int, 64>{}, b(i), factors[1], BAlongN ? done : column,
                 BAlongN ? column : done);
        }
    }

    // Starts one warpgroup on its 64 rows.
    template <typename T, bool BAlongN, bool AAlongM = false>
    __device__ void start_wgmma(float (&sums)[Columns / 2], int warpgroup, bool add) const {
        constexpr int along = MB_ROW_BYTES / 4 / 16, across = MB_ROW_BYTES;
        const uint64_t rows = describe_panels(a.down(64 * warpgroup).start);
        const uint64_t columns = describe_panels(b(0).start, 64 * MB_ROW_BYTES);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < 4; step++)
            wgmma<T, BAlongN, AAlongM>(sums, rows + step * (AAlongM ? across : along),
                                       columns + step * (BAlongN ? across : along),
                                       add || step > 0);
        wgmma_commit();
    }
};

} // namespace mb
