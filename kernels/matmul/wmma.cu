// wmma: the tensor cores, through CUDA's portable interface. Four warps keep 64 x 64 sums each.
//
// It reads plain rows only, so they are padded against bank conflicts, not swizzled. And it hides
// which lane holds which sum, so the epilogue goes through shared memory in float32.
#include <mma.h>

#include "matmul/product.cuh"

namespace mb {

namespace wmma = nvcuda::wmma;
constexpr int padded_width = MB_PANEL_WIDTH + 8, wmma_threads = 128;

struct PaddedPanel {
    uint32_t start;

    __device__ uint32_t at(int row, int pack) const {
        return start + row * padded_width * 2 + pack * MB_PACK_BYTES;
    }
};

template <typename T, bool BAlongN, bool Batched>
__global__ void __launch_bounds__(wmma_threads, 2) multiply_by_wmma(const Product<T> p) {
#if __CUDA_ARCH__ >= 800
    using BLayout = std::conditional_t<BAlongN, wmma::row_major, wmma::col_major>;
    __shared__ __align__(32) T a_rows[MB_BLOCK_SIDE][padded_width], b_rows[2][64][padded_width];
    const mb_tile corner = p.corner(blockIdx.x);
    const Matrix<T> a_all = Batched ? p.a_of(corner.batch) : p.a_lines;
    const Matrix<T> b_all = Batched ? p.b_of(corner.batch) : p.b_lines;
    const int warp = threadIdx.x / 32, top = warp / 2 * 64, half = warp % 2;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++)
        wmma::fill_fragment(sums[i / 4][i % 4], 0);

    wait_for_previous_kernel();
    for (int done = 0; done < p.k; done += MB_PANEL_WIDTH) {
        fill<MB_BLOCK_SIDE, wmma_threads>(PaddedPanel{shared_address(a_rows)}, a_all, corner.row,
                                          done);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int column = corner.column + 64 * i;
            fill<64, wmma_threads>(PaddedPanel{shared_address(b_rows[i])}, b_all,
                                   BAlongN ? done : column, BAlongN ? column : done);
        }
        __syncthreads();
#pragma unroll
        for (int step = 0; step < MB_PANEL_WIDTH; step += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, T, wmma::row_major> a[4];
            wmma::fragment<wmma::matrix_b, 16, 16, 16, T, BLayout> b[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                wmma::load_matrix_sync(a[i], &a_rows[top + 16 * i][step], padded_width);
                wmma::load_matrix_sync(
                    b[i], BAlongN ? &b_rows[half][step][16 * i] : &b_rows[half][16 * i][step],
                    padded_width);
            }
#pragma unroll
            for (int i = 0; i < 16; i++)
                wmma::mma_sync(sums[i / 4][i % 4], a[i / 4], b[i % 4], sums[i / 4][i % 4]);
        }
        __syncthreads();
    }

    float *slab = reinterpret_cast<float *>(a_rows) + warp * slab_rows * 64;
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++)
            wmma::store_matrix_sync(slab + 16 * j, sums[i][j], 64, wmma::mem_row_major);
        __syncwarp();
#pragma unroll 1
        for (int row = 0; row < slab_rows; row++)
#pragma unroll
            for (int j = 0, column = lane_index(); j < 2; j++, column += 32)
                p.store(moved(corner, top + 16 * i + row, 64 * half + column),
                        slab[64 * row + column]);
        __syncwarp();
    }
#endif
}

} // namespace mb

int mb_launch_matmul_wmma(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_16_bit_product(*plan, [&](auto element, auto product, auto along_n) {
        using T = decltype(element);
        return launch(mb_batch_count(&product) > 1 ? multiply_by_wmma<T, along_n, true>
                                                   : multiply_by_wmma<T, along_n, false>,
                      shape_of(*plan), stream, product);
    });
}
