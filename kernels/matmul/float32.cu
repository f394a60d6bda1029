// pipelined, in float32. Both factors lie across K, so cp.async brings a step just as the FMAs want
// it, and the registers are left to the sums: a thread keeps 8 x 16, and makes 128 FMAs from six
// loads. A warp keeps 64 x 64, so that its loads are broadcasts.
#include "matmul/product.cuh"

namespace mb {

[[maybe_unused]] constexpr int side = MB_BLOCK_SIDE, depth = MB_FLOAT_DEPTH,
                               stages = MB_PLAIN_STAGES, threads = 128;
[[maybe_unused]] constexpr int line_bytes = side * sizeof(float), sheet_bytes = depth * line_bytes;

// A thread's share of the copies of one factor.
struct Feed {
    static constexpr int pass = threads / 32;
    const float *next;
    int64_t step;
    int bytes;

    __device__ Feed(const Matrix<float> &from, int first)
        : next(from.data + threadIdx.x / 32 * from.stride + first + 4 * lane_index()),
          step(pass * from.stride),
          bytes(min(max(from.columns - first - 4 * lane_index(), 0), 4) * sizeof(float)) {}

    __device__ void request(uint32_t sheet, int lines) {
#pragma unroll
        for (int line = 0; line < depth; line += pass, next += step)
            copy_async(sheet + line * line_bytes + threadIdx.x * MB_PACK_BYTES, next,
                       line + int(threadIdx.x / 32) < lines ? bytes : 0);
    }
};

template <int Count>
__device__ inline void read_quads(float (&values)[Count], uint32_t first) {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
        const float4 quad = *shared_pointer<float4>(first + i * 64 / Count * sizeof(float));
        memcpy(values + i, &quad, sizeof quad);
    }
}

__global__ void __launch_bounds__(threads, 2)
    multiply_floats(const __grid_constant__ Product<float> p) {
#if __CUDA_ARCH__ >= 800
    const mb_tile corner = p.corner(blockIdx.x);
    const int warp = threadIdx.x / 32, lane = lane_index();
    const int top = warp / 2 * 64 + (lane / 8 * 2 + lane % 2) * 4;
    const int left = warp % 2 * 64 + lane / 2 % 4 * 4;
    Feed feeds[] = {{p.a_of(corner.batch), corner.row}, {p.b_of(corner.batch), corner.column}};
    float sums[8 * 16] = {}, a[2][8], b[2][16]; // a line loads while the last one multiplies
    const auto sheets = [](int stage) { return first_panel() + stage * 2 * sheet_bytes; };
    const auto request = [&](int stage, int done) {
        feeds[0].request(sheets(stage), p.k - done);
        feeds[1].request(sheets(stage) + sheet_bytes, p.k - done);
        commit_copies();
    };
    const auto read = [&](int stage, int line) {
        read_quads(a[line % 2], sheets(stage) + line * line_bytes + top * sizeof(float));
        read_quads(b[line % 2],
                   sheets(stage) + sheet_bytes + line * line_bytes + left * sizeof(float));
    };

    wait_for_previous_kernel();
    for (int stage = 0; stage < stages; stage++)
        request(stage, stage * depth);
    wait_for_copies<stages - 1>();
    __syncthreads();
    read(0, 0);
    int stage = 0;
    SetAside<8 * 16>().in_runs(sums, p.k, p.run, [&](int from, int to) {
#pragma unroll 1
        for (int done = from; done < to; done += depth) {
#pragma unroll
            for (int line = 0; line < depth; line++) {
                if (line == depth - 1) {
                    wait_for_copies<stages - 2>();
                    __syncthreads();
                    request(stage, done + stages * depth);
                    stage = stage == stages - 1 ? 0 : stage + 1;
                }
                read(stage, (line + 1) % depth);
                // To and fro, so that each FMA shares an operand with the one before.
#pragma unroll
                for (int i = 0; i < 8 * 16; i++) {
                    const int row = i / 16, column = row % 2 ? 15 - i % 16 : i % 16;
                    sums[16 * row + column] =
                        fmaf(a[line % 2][row], b[line % 2][column], sums[16 * row + column]);
                }
            }
        }
    });
    wait_for_copies<0>();
    __syncthreads();

    // A warp's sums change hands in shared memory, half at a time, to leave in whole rows.
    float *const staged = shared_pointer<float>(first_panel()) + warp * 32 * 64;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const float *quad = sums + 64 * half + 4 * i;
            *reinterpret_cast<float4 *>(staged + (top % 64 + i / 4) * 64 + left % 64 +
                                        i % 4 * 16) = {quad[0], quad[1], quad[2], quad[3]};
        }
        __syncwarp();
        const mb_tile own = moved(corner, warp / 2 * 64 + 32 * half, warp % 2 * 64);
#pragma unroll 1
        for (int i = 0; i < 2; i++) {
            const int column = own.column + 32 * i + lane;
            const float bias = p.bias_at(column);
            const int64_t offset = p.column_offset(column);
#pragma unroll 2
            for (int row = 0; row < min(32, p.m - own.row) && column < p.n; row++)
                p.finish(p.row_start(own.batch, own.row + row)[offset],
                         staged[row * 64 + 32 * i + lane] + bias);
        }
    }
#endif
}

} // namespace mb

int mb_launch_matmul_float32(const mb_plan *plan, void *, void *stream) {
    return mb::launch(mb::multiply_floats, mb::shape_of(*plan), stream, mb::Product<float>(*plan));
}
