// Sums of a part of K wait in the workspace, in float32, as the tensor cores left them. Each block
// has room there for a tile. A second kernel adds a tile's parts in their order, so the result has
// the same bits on every run, and no block ever waits for another.
#pragma once

#include "matmul/product.cuh"

namespace mb {

constexpr unsigned loads_at_once = 12;

struct Parts : mb_jobs {
    float4 *room;

    template <typename T>
    Parts(const Product<T> &p, void *workspace)
        : mb_jobs(mb_share_out(p.row_tiles * p.column_tiles * mb_batch_count(&p), &p.tiling)),
          room(workspace
                   ? reinterpret_cast<float4 *>(static_cast<char *>(workspace) + MB_MAILBOX_BYTES)
                   : nullptr) {}

    // This lane's first quad of a slab. The others lie a warp apart, and the slabs of a block's
    // tile in row-major order.
    __device__ float4 *place(unsigned block, int slabs_per_tile, int slab) const {
        return room + (block * slabs_per_tile + slab) * slab_quads * 32 + lane_index();
    }
};

// A block for each slab, and a warp for each `Quads` of its quads. It is all waiting for L2, so the
// blocks should be one wave, and each thread's loads one batch.
template <typename T, int Quads>
__global__ void __launch_bounds__(32 * slab_quads / Quads)
    add_parts(const __grid_constant__ Product<T> p, const Parts parts) {
    constexpr unsigned batch = loads_at_once / Quads;
    __shared__ __align__(8 * MB_ROW_BYTES) float4 totals[slab_quads][32];
    const mb_tiling &t = p.tiling;
    const unsigned across = t.columns / 64, slabs = t.rows / slab_rows * across;
    const unsigned cluster = t.cluster_rows * t.cluster_columns, blocks = parts.cut * cluster;
    const unsigned block = blockIdx.x / slabs, number = blockIdx.x % slabs;
    const mb_tile slab = moved(p.corner(parts.whole + block / cluster, block % cluster),
                               number / across * slab_rows, number % across * 64);
    const int warp = warp_index();
    wait_for_previous_kernel();
    admit_next_kernel();
    if (slab.row >= p.m || slab.column >= p.n)
        return;
    const float2 biases = p.slab_biases(slab.column);
    float4 own[Quads] = {};
    for (unsigned first = 0; first < parts.parts; first += batch) {
        float4 more[loads_at_once] = {};
#pragma unroll
        for (unsigned i = 0; i < loads_at_once; i++)
            if (first + i / Quads < parts.parts)
                more[i] = parts.place((first + i / Quads) * blocks + block, slabs,
                                      number)[32 * (Quads * warp + i % Quads)];
#pragma unroll
        for (unsigned i = 0; i < loads_at_once; i++) {
            float4 &sum = own[i % Quads];
            sum = {sum.x + more[i].x, sum.y + more[i].y, sum.z + more[i].z, sum.w + more[i].w};
        }
    }
#pragma unroll
    for (int i = 0; i < Quads; i++)
        totals[Quads * warp + i][lane_index()] = own[i];
    __syncthreads();
    if (warp > 0)
        return;
    float sums[slab_sums];
#pragma unroll
    for (int i = 0; i < slab_quads; i++)
        memcpy(sums + 4 * i, &totals[i][lane_index()], sizeof(float4));
    __syncwarp();
    p.store_sums(Panel{shared_address(totals)}, slab, sums, biases);
}

template <typename T>
cudaError_t launch_add_parts(const Product<T> &p, const Parts &parts, bool dependent_launch,
                             void *stream) {
    const mb_tiling &t = p.tiling;
    const unsigned slabs = t.rows / slab_rows * t.cluster_rows * t.columns / 64 * t.cluster_columns;
    const bool are_few = 2 * parts.parts <= loads_at_once;
    const Shape shape{parts.cut * slabs, 32U * slab_quads / (are_few ? 2 : 1), 0, dependent_launch};
    return launch(are_few ? add_parts<T, 2> : add_parts<T, 1>, shape, stream, p, parts);
}

} // namespace mb
