// tiled and swizzled: float32 arithmetic, with reuse at three levels. A block keeps 128 x 128 sums
// and shares its inputs through shared memory; a warp keeps 64 x 32, so that its reads of them are
// broadcasts; a thread keeps 8 x 8, and makes 64 FMAs from 16 values.
//
// Shared memory holds both inputs with K outermost, so a, and a transposed b, turn on their way in.
// In `tiled` eight of those writes meet in each bank. `swizzled` moves them apart.
#include "matmul/product.cuh"

namespace mb {

constexpr int side = MB_BLOCK_SIDE, depth = 8, tile_threads = 256;

template <bool Swizzled>
struct Sheet {
    alignas(16) float values[depth][side];

    __device__ float &at(int step, int index) {
        return values[step][Swizzled ? index ^ 4 * step : index];
    }

    // Two runs of four, `gap` apart. A gap of 32 is past the swizzle, so one address serves both.
    __device__ void read(float (&eight)[8], int step, int index, int gap) {
#pragma unroll
        for (int run = 0; run < 2; run++) {
            const float &first =
                gap == 32 ? (&at(step, index))[32 * run] : at(step, index + run * gap);
            const float4 four = reinterpret_cast<const float4 &>(first);
            memcpy(eight + 4 * run, &four, sizeof four);
        }
    }
};

// A thread's share of the next sheet, which waits in registers while this one is multiplied.
template <typename T, bool AlongK>
struct Share {
    static constexpr int count = side * depth / tile_threads;
    static constexpr int line = AlongK ? depth : side, pass = tile_threads / line;
    const int row = threadIdx.x / line, column = threadIdx.x % line;
    Matrix<T> rest; // from this thread's next value on
    T values[count];

    __device__ Share(const Matrix<T> &from, int first) : rest(from) {
        skip(row + (AlongK ? first : 0), column + (AlongK ? 0 : first));
    }

    __device__ void skip(int rows, int columns) {
        rest.data += rows * rest.stride + columns;
        rest.rows -= rows, rest.columns -= columns;
    }

    __device__ void fetch_next() {
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] =
                i * pass < rest.rows && rest.columns > 0 ? rest.data[i * pass * rest.stride] : T{};
        skip(AlongK ? 0 : depth, AlongK ? depth : 0);
    }

    template <typename Sheet>
    __device__ void put(Sheet &sheet) const {
#pragma unroll
        for (int i = 0; i < count; i++)
            (AlongK ? sheet.at(column, row + i * pass) : sheet.at(row + i * pass, column)) =
                values[i];
    }
};

// Batches and long sums take registers, so only the `General` kernel has them.
template <typename T, bool BAlongN, bool Swizzled, bool General>
__global__ void __launch_bounds__(tile_threads, 2) multiply_tiles(const Product<T> p) {
    __shared__ Sheet<Swizzled> a_sheets[2];
    __shared__ Sheet<Swizzled && !BAlongN> b_sheets[2];
    const mb_tile corner = p.corner(blockIdx.x);
    const int warp = threadIdx.x / 32, lane = lane_index();
    const int top = warp / 4 * 64 + lane / 4 * 4, left = warp % 4 * 32 + lane % 4 * 4;
    Share<T, true> a_share(General ? p.a_of(corner.batch) : p.a_lines, corner.row);
    Share<T, !BAlongN> b_share(General ? p.b_of(corner.batch) : p.b_lines, corner.column);
    float sums[8 * 8] = {};

    wait_for_previous_kernel();
    a_share.fetch_next();
    b_share.fetch_next();
    int turn = 0;
    const auto multiply = [&](int from, int to) {
        for (int done = from; done < to; done += depth, turn ^= 1) {
            a_share.put(a_sheets[turn]);
            b_share.put(b_sheets[turn]);
            __syncthreads();
            a_share.fetch_next();
            b_share.fetch_next();
#pragma unroll
            for (int step = 0; step < depth; step++) {
                float a[8], b[8];
                a_sheets[turn].read(a, step, top, 32);
                b_sheets[turn].read(b, step, left, 16);
                // To and fro, so that each FMA shares an operand with the one before.
#pragma unroll
                for (int j = 0; j < 64; j++) {
                    const int i = j / 8 % 2 ? j ^ 7 : j;
                    sums[i] = fmaf(a[i / 8], b[i % 8], sums[i]);
                }
            }
        }
    };
    if constexpr (General)
        SetAside<8 * 8>().in_runs(sums, p.k, p.run, multiply);
    else
        multiply(0, p.k);

        // The rows move up in turn, so that one copy of the epilogue serves all eight.
#pragma unroll 1
    for (int i = 0; i < 8; i++) {
#pragma unroll
        for (int j = 0; j < 8; j++)
            p.store(moved(corner, top + i / 4 * 32 + i % 4, left + j / 4 * 16 + j % 4), sums[j]);
#pragma unroll
        for (int j = 0; j < 56; j++)
            sums[j] = sums[j + 8];
    }
}

} // namespace mb

int mb_launch_matmul_tiled(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_narrow_dtype(plan->work.dtype, [&](auto element) {
        return with_flag(!plan->work.product.b.along_k, [&](auto along_n) {
            using T = decltype(element);
            const Product<T> p(*plan);
            return with_flag(p.k > p.run || mb_batch_count(&p) > 1, [&](auto is_general) {
                constexpr bool turned = decltype(along_n)::value;
                return launch(plan->variant == MB_SWIZZLED
                                  ? multiply_tiles<T, turned, true, is_general>
                                  : multiply_tiles<T, turned, false, is_general>,
                              shape_of(*plan), stream, p);
            });
        });
    });
}
