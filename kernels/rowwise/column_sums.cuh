// Adds up the sums of columns that teams have kept, always in the same order: first within each
// block, and then over the blocks.
#pragma once

#include "common/launch.cuh"
#include "common/strip.cuh"

namespace mb {

// `parts` is shared memory with room for a strip of floats from each thread.
template <bool Packed, typename T, int Turns>
__device__ inline void post_sums(const Floats<T> (&mine)[Turns], unsigned lanes, unsigned lane,
                                 int width, float *parts, float *sums) {
    constexpr int n = Pack<T>::size;
    const unsigned reach = lanes * n;
    const Strip<T, Packed> strip(0, lane, lanes, 0);
#pragma unroll
    for (int turn = 0; turn < Turns; turn++) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < n; i++)
            parts[(threadIdx.x - lane) * n + strip.column(i)] = mine[turn].value[i];
        __syncthreads();
#pragma unroll 1
        for (unsigned k = 4 * threadIdx.x; k < reach; k += 4 * blockDim.x) {
            double total[4] = {}; // narrow rows have a hundred teams
#pragma unroll 1
            for (unsigned part = k; part < blockDim.x * n; part += reach) {
                const float4 more = *reinterpret_cast<const float4 *>(parts + part);
                total[0] += more.x, total[1] += more.y, total[2] += more.z, total[3] += more.w;
            }
            const int column = turn * reach + k;
            if (Packed && column < width)
                *reinterpret_cast<float4 *>(sums + column) =
                    make_float4(total[0], total[1], total[2], total[3]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (!Packed && column + i < width)
                    sums[column + i] = total[i];
        }
    }
}

constexpr unsigned adding_warps = 8, adding_batch = 17; // one batch covers 136 blocks

// A block takes a warp's width of the columns of one output.
template <typename W>
__global__ void add_sums(const float *sums, unsigned groups, int count, int64_t width, W *first,
                         W *second) {
    __shared__ float parts[adding_warps][32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, which = blockIdx.x % count;
    const int64_t column = int64_t{blockIdx.x / count} * 32 + lane;
    double total = 0;
    wait_for_previous_kernel();
    admit_next_kernel();
    for (unsigned start = warp; start < groups && column < width;
         start += adding_batch * adding_warps) {
        float batch[adding_batch];
#pragma unroll
        for (unsigned k = 0; k < adding_batch; k++) {
            const int64_t group = start + k * adding_warps;
            batch[k] = group < groups ? sums[(group * count + which) * width + column] : 0;
        }
#pragma unroll
        for (unsigned step = 1; step < adding_batch; step *= 2)
#pragma unroll
            for (unsigned k = 0; k + step < adding_batch; k += 2 * step)
                batch[k] += batch[k + step];
        total += batch[0];
    }
    parts[warp][lane] = float(total);
    __syncthreads();
    if (warp == 0 && column < width) {
#pragma unroll
        for (unsigned other = 1; other < adding_warps; other++)
            total += parts[other][lane];
        (which ? second : first)[column] = W(float(total));
    }
}

// Into the outputs after the first.
template <typename T>
cudaError_t launch_add_sums(const mb_plan &plan, const float *sums, int count, void *stream) {
    const mb_work &work = plan.work;
    const Shape shape{unsigned((work.width + 31) / 32 * count), 32 * adding_warps, 0,
                      plan.dependent_launch};
    return with_flag(work.rowwise.wide_weights, [&](auto wide) {
        using W = std::conditional_t<decltype(wide)::value, float, T>;
        return launch(add_sums<W>, shape, stream, sums, plan.blocks / plan.rows.slices, count,
                      work.width, static_cast<W *>(work.out[1]), static_cast<W *>(work.out[2]));
    });
}

} // namespace mb
