// streamed, where b is row-major. Its rows may start anywhere, as those of 50,257 columns do, and
// it is still read once, in whole packs.
//
// Rows that are eight apart start equally far into a pack. So a warp takes every eighth row of the
// block's columns, shifted by that much, and the shifts are undone when the warps' sums are added.
#include "matmul/product.cuh"

namespace mb {

[[maybe_unused]] constexpr int threads = MB_STREAMED_THREADS, warps = threads / 32,
                               stages = MB_STREAMED_ACROSS_STAGES;
[[maybe_unused]] constexpr int turn_lines = MB_STREAMED_ROWS, pace = warps * turn_lines;
[[maybe_unused]] constexpr int line_length = MB_STREAMED_LINE_BYTES / 2,
                               line_packs = line_length / 8;
[[maybe_unused]] constexpr int turn_loads = turn_lines * line_packs / 32;
static_assert(warps == 8 && MB_STREAMED_COLUMNS + 8 == line_length);

// a has up to eight rows for each of `Halves`.
template <typename T, int Halves>
__global__ void __launch_bounds__(threads, 4 - Halves)
    multiply_streamed_across(const __grid_constant__ Product<T> p) {
#if __CUDA_ARCH__ >= 800
    const int warp = warp_index(), lane = lane_index();
    const int first_column = blockIdx.x * MB_STREAMED_COLUMNS;
    const auto shift_of = [&](int row) {
        return int(reinterpret_cast<uintptr_t>(p.b_lines.data + row * p.b.stride) / 2 % 8);
    };
    const auto slot = [&](int stage, int warp, int line, int pack) {
        return first_panel() +
               ((stage * warps + warp) * turn_lines + line) * MB_STREAMED_LINE_BYTES +
               (pack ^ line % 8) * MB_PACK_BYTES;
    };
    // A row's neighbours in its first and last packs go to sums that nobody reads.
    const int own_column = first_column - shift_of(warp) + lane % line_packs * 8;
    const int64_t span = (p.k - 1) * p.b.stride + p.n, skip = 2 * warps * p.b.stride;
    const auto request_at_end = [&](uint32_t place, int64_t at, bool is_row) {
        if (!is_row || (at >= 0 && at + 8 <= span))
            return copy_async(place, p.b_lines.data + at, is_row ? MB_PACK_BYTES : 0);
#pragma unroll 1
        for (int i = max(-own_column, 0); i < min(p.n - own_column, 8); i++)
            shared_pointer<T>(place)[i] = p.b_lines.data[at + i];
    };
    const auto fill = [&](int stage, int done) {
        const int line = lane / line_packs, row = done + warps * line;
        const int64_t at = row * p.b.stride + own_column;
        const auto place = [&](int i) {
            return slot(stage, warp, line + 2 * i, lane % line_packs);
        };
        const bool is_inside = at >= 0 && at + (turn_loads - 1) * skip + 8 <= span;
        if (is_inside && row + (turn_loads - 1) * 2 * warps < p.k) {
#pragma unroll
            for (int i = 0; i < turn_loads; i++)
                copy_async(place(i), p.b_lines.data + at + i * skip, MB_PACK_BYTES);
        } else if (done < p.k) {
#pragma unroll 1
            for (int i = 0; i < turn_loads; i++)
                request_at_end(place(i), at + i * skip, row + i * 2 * warps < p.k);
        }
        commit_copies();
    };
    T of_a[Halves][4];
    const auto fetch_a = [&](int done) {
#pragma unroll
        for (int i = 0; i < 4 * Halves; i++) {
            const T *row = p.a_lines.data + min(i / 4 * 8 + lane / 4, p.m - 1) * p.a.stride;
            const int at = done + warps * (i / 2 % 2 * 8 + lane % 4 * 2 + i % 2);
            of_a[i / 4][i % 4] = at < p.k ? row[at] : T{};
        }
    };
    if (!p.constant_b)
        wait_for_previous_kernel();
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++)
        fill(stage, warp + stage * pace);
    wait_for_previous_kernel();
    admit_next_kernel();
    fetch_a(warp);

    float sums[Halves][line_length / 16][4] = {};
#pragma unroll 1
    for (int done = warp, stage = 0; done < p.k; done += pace) {
        uint32_t pairs[Halves][2];
        memcpy(pairs, of_a, sizeof pairs);
        fetch_a(done + pace);
        wait_for_copies<stages - 1>();
        __syncwarp();
#pragma unroll
        for (int square = 0; square < line_length / 16; square++) {
            uint32_t words[4];
            load_matrices<true>(
                words, slot(stage, warp, lane / 16 * 8 + lane % 8, 2 * square + lane / 8 % 2));
#pragma unroll
            for (int half = 0; half < Halves; half++)
                mma<T>(sums[half][square], words, pairs[half]);
        }
        __syncwarp();
        fill(stage, done + stages * pace);
        stage = (stage + 1) % stages;
    }

    // A warp's sums of eight rows go where its first stage was.
    const auto sum_at = [&](int warp, int row, int column) -> float & {
        return shared_pointer<float>(slot(0, warp, 0, 0))[row * line_length + column];
    };
#pragma unroll
    for (int half = 0; half < Halves; half++) {
        if (half > 0)
            __syncthreads();
#pragma unroll
        for (int i = 0; i < line_length / 4; i++)
            sum_at(warp, lane % 4 * 2 + i % 2, i / 2 * 8 + lane / 4) = sums[half][i / 4][i % 4];
        __syncthreads();
        const int column = threadIdx.x % line_length;
#pragma unroll 1
        for (int row = threadIdx.x / line_length;
             row < min(8, p.m - 8 * half) && column < MB_STREAMED_COLUMNS;
             row += threads / line_length) {
            float total = 0;
#pragma unroll
            for (int other = 0; other < warps; other++)
                total += sum_at(other, row, column + shift_of(other));
            p.store({8 * half + row, first_column + column, 0}, total);
        }
    }
#endif
}

} // namespace mb

int mb_launch_matmul_streamed_across(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        return launch(plan->work.product.m > 8 ? multiply_streamed_across<T, 2>
                                               : multiply_streamed_across<T, 1>,
                      shape_of(*plan), stream, Product<T>(*plan));
    });
}
