// streamed: up to 16 rows times a Linear weight, as in decoding. It is all reading of the weight.
//
// A block has 16 of the weight's rows. Its warps take turns along K, each with stages of its own,
// so none waits for another until the end. Blocks are small, so the next launch's move in as these
// leave; and if the weight is constant they fill their stages while they wait, and DRAM never
// idles.
#include "matmul/product.cuh"

namespace mb {

[[maybe_unused]] constexpr int threads = MB_STREAMED_THREADS, warps = threads / 32;
[[maybe_unused]] constexpr int turn_length = MB_STREAMED_LINE_BYTES / 2,
                               turn_packs = turn_length / 8;

// The rows of a are normed on the way: weighted as they are read, and scaled at the end.
struct Norm {
    const void *weight; // or null
    float eps;
};

// The arrays whose columns follow b's. They may be null.
struct MoreOfB {
    const void *second, *third;

    template <typename T>
    __device__ const T *line(const Product<T> &p, int column) const {
        const bool is_first = column < p.b_ends[0], is_second = column < p.b_ends[1];
        const void *array = is_first ? p.b_lines.data : is_second ? second : third;
        const int before = is_first ? 0 : p.b_ends[is_second ? 0 : 1];
        return static_cast<const T *>(array) + (column - before) * p.b.stride;
    }
};

template <typename T>
__device__ inline uint4 weighted(uint4 bits, uint4 weights, float &squares) {
    Floats<T> x = Floats<T>::of(bit_cast<Pack<T>>(bits));
    const Floats<T> by = Floats<T>::of(bit_cast<Pack<T>>(weights));
#pragma unroll
    for (int i = 0; i < x.size; i++) {
        squares = fmaf(x.value[i], x.value[i], squares);
        x.value[i] *= by.value[i];
    }
    return bit_cast<uint4>(x.rounded());
}

// a has up to eight rows for each of `Halves`.
template <typename T, int Halves>
__global__ void __launch_bounds__(threads, 4)
    multiply_streamed(const __grid_constant__ Product<T> p, const Norm norm, const MoreOfB more) {
#if __CUDA_ARCH__ >= 800
    const int warp = warp_index(), lane = lane_index(), stages = p.tiling.stages;
    const int first_column = blockIdx.x * p.tiling.columns, pace = warps * turn_length;
    // A warp's stage has a line for each of the weight's rows, then for a's, then for the norm's.
    const int norm_line = MB_STREAMED_ROWS + p.m, lines = norm_line + (norm.weight ? 1 : 0);
    const auto slot = [&](int stage, int line, int pack) {
        return first_panel() + ((stage * warps + warp) * lines + line) * MB_STREAMED_LINE_BYTES +
               (pack ^ line % 2 * 4) * MB_PACK_BYTES;
    };
    const int own_line = lane / turn_packs, own_pack = lane % turn_packs;
    const auto request = [&](int stage, int done, int line, const T *row) {
        const int at = done + 8 * own_pack;
        copy_async(slot(stage, line, own_pack), row + at, at < p.k ? MB_PACK_BYTES : 0);
    };
    // Each eight lines lie in one array. A gate's row and its partner are eight lines apart.
    const int second_column = p.gated ? first_column : min(first_column + 8, p.n - 1);
    const T *const eights[] = {more.line(p, first_column),
                               more.line(p, second_column + (p.gated ? p.n : 0))};
    const auto request_weights = [&](int stage, int done) {
#pragma unroll
        for (int pair = 0; pair < MB_STREAMED_ROWS; pair += 2) {
            const int last = p.n - 1 - (pair < 8 ? first_column : second_column);
            request(stage, done, pair + own_line,
                    eights[pair / 8] + min(pair % 8 + own_line, last) * p.b.stride);
        }
    };
    const auto request_rows = [&](int stage, int done) {
#pragma unroll 1
        for (int line = MB_STREAMED_ROWS + own_line; line < lines; line += 2)
            request(stage, done, line,
                    line == norm_line ? static_cast<const T *>(norm.weight)
                                      : p.a_lines.data + (line - MB_STREAMED_ROWS) * p.a.stride);
    };
    const auto fill = [&](int stage, int done, bool has_weights) {
        if (done < p.k) {
            if (!has_weights)
                request_weights(stage, done);
            request_rows(stage, done);
        }
        commit_copies();
    };
    const int start = warp * turn_length;
#pragma unroll 1
    for (int stage = 0; p.constant_b && stage < stages && start + stage * pace < p.k; stage++)
        request_weights(stage, start + stage * pace);
    wait_for_previous_kernel();
    admit_next_kernel();
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++)
        fill(stage, start + stage * pace, p.constant_b);

    // Each of the first threads has one result. What its epilogue reads is fetched now.
    const int own_row = threadIdx.x / 16, own = threadIdx.x % 16, column = first_column + own;
    const bool has_result = own_row < p.m && own < p.tiling.columns && column < p.n;
    T *const place = has_result ? &p.result(0, own_row, column) : nullptr;
    const T old = has_result && p.accumulates ? *place : T{};
    const T bias = has_result && p.bias ? p.bias[column] : T{};

    float sums[Halves][4] = {}, squares[Halves] = {};
#pragma unroll 1
    for (int done = start, stage = 0; done < p.k; done += pace) {
        if (stages == 1)
            wait_for_copies<0>();
        else if (stages == 2)
            wait_for_copies<1>();
        else
            wait_for_copies<2>();
        __syncwarp();
        // The order of K within a product is free, so a lane takes whole packs.
#pragma unroll
        for (int i = 0; i < turn_packs; i += 4) {
            const auto read = [&](int line) {
                return *shared_pointer<uint4>(slot(stage, line, i + lane % 4));
            };
            const uint4 low = read(lane / 4), high = read(lane / 4 + 8);
            const uint32_t words[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
#pragma unroll
            for (int half = 0; half < Halves; half++) {
                uint4 x = read(MB_STREAMED_ROWS + min(8 * half + lane / 4, p.m - 1));
                if (norm.weight)
                    x = weighted<T>(x, read(norm_line), squares[half]);
                const uint32_t others[] = {x.x, x.y, x.z, x.w};
                mma<T>(sums[half], words, others);
                mma<T>(sums[half], words + 4, others + 2);
            }
        }
        __syncwarp();
        fill(stage, done + stages * pace, false);
        stage = stage == stages - 1 ? 0 : stage + 1;
    }

    // A warp's sums and squares go where its first stage was.
    const auto results_of = [&](int warp, int number) {
        return shared_pointer<float4>(first_panel() + warp * lines * MB_STREAMED_LINE_BYTES) +
               32 * number;
    };
#pragma unroll
    for (int half = 0; half < Halves; half++) {
        squares[half] += __shfl_xor_sync(~0U, squares[half], 1);
        squares[half] += __shfl_xor_sync(~0U, squares[half], 2);
        results_of(warp, half)[lane] = bit_cast<float4>(sums[half]);
        results_of(warp, 2 + half)[lane].x = squares[half];
    }
    __syncthreads();
    if (!has_result)
        return;
    const auto total = [&](int number, int from_lane, int word) {
        float sum = 0;
#pragma unroll
        for (int other = 0; other < warps; other++)
            sum += reinterpret_cast<const float *>(results_of(other, number) + from_lane)[word];
        return sum;
    };
    const auto sum_of = [&](int weight_row) {
        return total(own_row / 8, weight_row % 8 * 4 + own_row % 8 / 2,
                     weight_row / 8 * 2 + own_row % 2);
    };
    const float scale =
        norm.weight ? rsqrtf(total(2 + own_row / 8, own_row % 8 * 4, 0) / p.k + norm.eps) : 1;
    float found = fmaf(sum_of(own), scale, float(bias));
    p.template activate<1>(&found);
    if (p.gated)
        found *= logistic<T>(found) *
                 fmaf(sum_of(own + 8), scale, p.bias ? float(p.bias[p.n + column]) : 0);
    *place = T(p.accumulates ? found + float(old) : found);
#endif
}

} // namespace mb

int mb_launch_matmul_streamed(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        const auto kernel =
            plan->work.product.m > 8 ? multiply_streamed<T, 2> : multiply_streamed<T, 1>;
        return launch(kernel, shape_of(*plan), stream, Product<T>(*plan),
                      Norm{plan->work.weight, float(plan->work.scalar)},
                      MoreOfB{plan->work.in[4], plan->work.in[5]});
    });
}
