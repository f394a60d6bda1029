// What every rung of matmul shares: its operands, its epilogue, and where a result goes.
//
// A product must move 2 (m k + k n + m n) bytes for 2 m n k FLOPs. A block that keeps a tile of
// sums reads each input once a tile, not once a sum; the rungs differ in how those reads travel.
#pragma once

#include "common/divisor.cuh"
#include "common/gelu.cuh"
#include "common/launch.cuh"
#include "common/silu.cuh"
#include "common/slab.cuh"

namespace mb {

constexpr int longest_run = 4096, few_tiles = 256;

__device__ inline mb_tile moved(mb_tile corner, int rows, int columns) {
    return {corner.row + rows, corner.column + columns, corner.batch};
}

template <typename T>
struct Product : mb_product {
    Matrix<T> a_lines, b_lines; // the first of each batch, as it lies in memory
    const T *bias;
    T *out;
    int64_t group_stride; // from q to k to v
    Divisor by_seq, by_heads, by_dim;
    bool out_in_packs;
    mb_tiling tiling;
    int row_tiles, column_tiles; // of one matrix, counted in clusters
    int run;                     // see SetAside

    explicit Product(const mb_plan &plan)
        : mb_product(plan.work.product), a_lines(lines_of(plan.work.in[0], a, m)),
          b_lines(lines_of(plan.work.in[1], b, n)), bias(static_cast<const T *>(plan.work.bias)),
          out(static_cast<T *>(plan.work.out[0])),
          group_stride(mb_batch_count(this) * m * heads * dim), by_seq(seq), by_heads(heads),
          by_dim(dim), out_in_packs((dim | out_stride) % Pack<T>::size == 0 &&
                                    reinterpret_cast<uintptr_t>(out) % MB_PACK_BYTES == 0),
          tiling(plan.tiling), row_tiles(tiles_in(m, tiling.rows * tiling.cluster_rows)),
          column_tiles(tiles_in(n, tiling.columns * tiling.cluster_columns)), run(longest_run) {
        // Where tiles are few, cuBLAS cuts K, which makes its float32 sums more exact. Runs of the
        // root of K are as good.
        if (sizeof(T) == 4 && plan.blocks < few_tiles)
            while (run > MB_FLOAT_DEPTH && run / 2 * (run / 2) >= k)
                run /= 2;
    }

    // The first row and column of a block's tile. `rank` is the block's place in its cluster.
    __device__ mb_tile corner(unsigned index, int rank = 0) const {
        const mb_tile tile = mb_tile_at(index, row_tiles, column_tiles, tiling.band);
        const bool stacked = tiling.cluster_rows > 1;
        return {(tile.row * tiling.cluster_rows + (stacked ? rank : 0)) * tiling.rows,
                (tile.column * tiling.cluster_columns + (stacked ? 0 : rank)) * tiling.columns,
                tile.batch};
    }

    Matrix<T> lines_of(const void *data, const mb_factor &factor, int extent) const {
        return {static_cast<const T *>(data), factor.stride, factor.along_k ? extent : k,
                factor.along_k ? k : extent, factor.in_packs};
    }

    __device__ Matrix<T> of_batch(Matrix<T> lines, const mb_factor &factor, int batch) const {
        lines.data += mb_batch_offset(&factor, batches, batch);
        return lines;
    }

    __device__ Matrix<T> a_of(int batch) const { return of_batch(a_lines, a, batch); }
    __device__ Matrix<T> b_of(int batch) const { return of_batch(b_lines, b, batch); }

    __device__ T *row_start(int batch, unsigned row) const {
        const auto [sequence, token] = by_seq.into(row);
        return out + (int64_t{batch + sequence} * heads * seq + token) * out_stride;
    }

    __device__ int64_t column_offset(unsigned column) const {
        const auto [number, within] = by_dim.into(column);
        const auto [group, head] = by_heads.into(number);
        return group * group_stride + int64_t{head} * seq * dim + within;
    }

    __device__ T &result(int batch, int row, int column) const {
        return row_start(batch, row)[column_offset(column)];
    }

    __device__ float bias_at(int column) const {
        return bias && column < n ? static_cast<float>(bias[column]) : 0;
    }

    template <int Count>
    __device__ void activate(float *sums) const {
        const auto each = [&](auto formula) {
#pragma unroll
            for (int i = 0; i < Count; i++)
                sums[i] = formula(sums[i]);
        };
        // The compiler puts the last branch first, which keeps GELU within a kernel's first 64 KiB.
        if (activation == MB_RELU)
            each([](float x) { return x < 0 ? 0 : x; }); // keeps NaN
        else if (activation == MB_SILU)
            each([](float x) { return x * logistic<T>(x); });
        else if (activation == MB_GELU_TANH)
            each([](float x) { return gelu<T, true>(x); });
        else if (activation == MB_GELU)
            each([](float x) { return gelu<T>(x); });
    }

    __device__ void finish(T &place, float biased) const {
        activate<1>(&biased);
        place = static_cast<T>(accumulates ? biased + static_cast<float>(place) : biased);
    }

    // The epilogue for one sum.
    __device__ void store(mb_tile at, float sum) const {
        if (at.row < m && at.column < n)
            finish(result(at.batch, at.row, at.column), sum + bias_at(at.column));
    }

    // A slab's biases, two to a lane. Fetched before the sums are made, they cost no wait.
    __device__ float2 slab_biases(int left) const {
        return {bias_at(left + 2 * lane_index()), bias_at(left + 2 * lane_index() + 1)};
    }

    __device__ static void add_biases(float *sums, float2 biases) {
#pragma unroll
        for (int i = 0; i < slab_sums; i += 4) {
            const float even = __shfl_sync(~0U, biases.x, i + lane_index() % 4);
            const float odd = __shfl_sync(~0U, biases.y, i + lane_index() % 4);
#pragma unroll
            for (int j = 0; j < 4; j++)
                sums[i + j] += j % 2 ? odd : even;
        }
    }

    // Calls `visit` with each pair's number, its place in a plain matrix, and how much of it is
    // inside that.
    template <typename Visit>
    __device__ void for_each_pair(mb_tile slab, Visit visit) const {
        const int top = slab.row + lane_index() / 4, left = slab.column + lane_index() % 4 * 2;
        T *const first = out + (int64_t{slab.batch} * m + top) * out_stride + left;
#pragma unroll
        for (int i = 0; i < slab_words; i++)
            visit(i, first + int64_t{i % 2 * 8} * out_stride + i / 2 * 8,
                  top + i % 2 * 8 < m ? n - left - i / 2 * 8 : 0);
    }

    // What out holds already.
    __device__ void fetch_slab(uint32_t (&words)[slab_words], Panel staging, mb_tile slab) const {
        if (out_in_packs && slab.row + slab_rows <= m && slab.column + 64 <= n) {
            for_each_pair(slab, [&](int i, const T *pair, int) {
                words[i] = *reinterpret_cast<const uint32_t *>(pair);
            });
        } else {
#pragma unroll 4
            for (int i = 0; i < 2 * slab_rows; i++) {
                const int row = slab.row + i / 2, across = i % 2 * 32 + lane_index();
                const bool inside = row < m && slab.column + across < n;
                shared_pointer<T>(staging.at(i / 2, across / 8))[across % 8] =
                    inside
                        ? out[(int64_t{slab.batch} * m + row) * out_stride + slab.column + across]
                        : T{};
            }
            __syncwarp();
#pragma unroll
            for (int step = 0; step < 4; step++)
                load_matrices(words + 4 * step, staging.square(step));
            __syncwarp();
        }
    }

    // Rounds the sums plus what was fetched.
    __device__ static void add_to_slab(uint32_t (&words)[slab_words], const float *sums) {
#pragma unroll
        for (int i = 0; i < slab_words; i++) {
            const float2 old = unpack_pair<T>(words[i]);
            words[i] = round_pair<T>(sums[2 * i] + old.x, sums[2 * i + 1] + old.y);
        }
    }

    __device__ void store_staged(Panel staged, mb_tile slab) const {
        store_slab<T>(
            staged, m - slab.row, n - slab.column, out_in_packs,
            [&](int row) { return row_start(slab.batch, slab.row + row); },
            [&](int column) { return column_offset(slab.column + column); });
    }

    __host__ __device__ bool is_packed_matrix() const { return out_in_packs && dim == n; }

    bool is_long() const { return k > MB_RUN_STEPS * MB_ROW_BYTES / int{sizeof(T)}; }

    __device__ void store_pairs(mb_tile slab, const float *sums) const {
        for_each_pair(slab, [&](int i, T *pair, int inside) {
            if (inside > 0)
                *reinterpret_cast<float2 *>(pair) = {sums[2 * i], sums[2 * i + 1]};
        });
    }

    // A slab of a float32 result needs no staging.
    __device__ void store_floats(mb_tile slab, float *sums) const {
        if (is_packed_matrix()) {
            if (accumulates) {
                for_each_pair(slab, [&](int i, const T *pair, int inside) {
                    const float2 old =
                        inside > 0 ? *reinterpret_cast<const float2 *>(pair) : float2{};
                    sums[2 * i] += old.x;
                    sums[2 * i + 1] += old.y;
                });
            }
            return store_pairs(slab, sums);
        }
        // The sums move up in turn, so that one copy of the code serves them all.
#pragma unroll 1
        for (int left = lane_index() % 4 * 2; left < 64; left += 8) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const mb_tile at = moved(slab, lane_index() / 4 + i / 2 * 8, left + i % 2);
                if (at.row < m && at.column < n) {
                    T &place = result(at.batch, at.row, at.column);
                    place = accumulates ? place + sums[i] : sums[i];
                }
            }
#pragma unroll
            for (int i = 4; i < slab_sums; i++)
                sums[i - 4] = sums[i];
        }
    }

    // The whole epilogue, for a warp that waits for its stores.
    __device__ void store_sums(Panel staging, mb_tile slab, float *sums, float2 biases) const {
        if (bias)
            add_biases(sums, biases);
        activate<slab_sums>(sums);
        if constexpr (sizeof(T) == 4) {
            store_floats(slab, sums);
        } else {
            uint32_t words[slab_words];
            if (accumulates) {
                fetch_slab(words, staging, slab);
                add_to_slab(words, sums);
            } else {
                round_sums<T>(words, sums);
            }
            stage_slab(staging, words);
            store_staged(staging, slab);
        }
    }
};

// A sum of very many terms stops growing. So the rungs that take any K put their sums aside after
// each run of terms, in local memory, where the wait does not matter.
template <int Count>
struct SetAside {
    float room[Count];
    // An index that the compiler cannot know is 0, or it would try to keep them in registers.
    float *const totals = room + threadIdx.z;

    __device__ SetAside() {} // which leaves them unwritten

    __device__ void take(float *sums, bool is_first) {
#pragma unroll
        for (int i = 0; i < Count; i++) {
            totals[i] = is_first ? sums[i] : totals[i] + sums[i];
            sums[i] = 0;
        }
    }

    __device__ void give_back(float *sums) const {
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] += totals[i];
    }

    // `multiply(from, to)` adds a stretch of K to the sums.
    template <typename Multiply>
    __device__ void in_runs(float *sums, int k, int run, Multiply multiply) {
#pragma unroll 1
        for (int from = 0; from < k; from += run) {
            if (from > 0)
                take(sums, from == run);
            multiply(from, min(k, from + run));
        }
        if (k > run)
            give_back(sums);
    }
};

// Calls `visit` with the plan's Product, and with whether b's rows run along N, as a constant.
template <typename Visit>
cudaError_t with_16_bit_product(const mb_plan &plan, Visit visit) {
    return with_16_bit_dtype(plan.work.dtype, [&](auto element) {
        return with_flag(!plan.work.product.b.along_k, [&](auto along_n) {
            return visit(element, Product<decltype(element)>(plan), along_n);
        });
    });
}

} // namespace mb
