// specialized, persistent and multicast: one kernel, in which a producer thread keeps a ring of
// stages full and each consumer warpgroup does nothing but wgmma. The rungs differ in their grids:
//
//   specialized  a block for each tile
//   persistent   a block for each SM, so the ring stays full from one tile to the next
//   multicast    in clusters of two, which read the input that they share once for both
//
// Every SM finishes a tile at about the same moment, and L2 takes microseconds to swallow that
// burst. So finished sums wait in registers, rounded, and leave during the next tile's first steps.
#include "matmul/parts.cuh"
#include "matmul/stage.cuh"

namespace mb {

using StageRing = Ring<MB_MAX_STAGES>;

// A warp's 16 rows of the last tile.
template <typename T, int Columns>
struct Outbox {
    static constexpr int slabs = Columns / 64;
    const uint32_t buffers;
    uint32_t words[slabs][slab_words];
    mb_tile first;
    int sent = slabs, buffer = 0;

    __device__ void take(const Product<T> &p, const float *sums, mb_tile own) {
        sent = 0;
        if (!p.accumulates) {
#pragma unroll
            for (int i = 0; i < slabs; i++)
                round_sums<T>(words[i], sums + slab_sums * i);
            return;
        }
        wait_for_stores<0>(); // which may still be reading the buffers
        __syncwarp();
#pragma unroll
        for (int i = 0; i < slabs; i++)
            p.fetch_slab(words[i], {buffers}, moved(own, 0, 64 * i));
#pragma unroll
        for (int i = 0; i < slabs; i++)
            p.add_to_slab(words[i], sums + slab_sums * i);
    }

    __device__ void send_one(const Maps &maps, const Product<T> &p) {
        const int number = sent++;
        const mb_tile to = moved(first, 0, 64 * number);
        if (to.row >= p.m || to.column >= p.n)
            return;
        const Panel slab{buffers + buffer * MB_SLAB_BYTES};
        buffer = (buffer + 1) % MB_SLABS_PER_WARP;
        if (is_elected())
            wait_for_stores<MB_SLABS_PER_WARP - 1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < slabs; i++) // registers cannot be indexed
            if (i == number)
                stage_slab(slab, words[i]);
        if (!maps.has_out)
            return p.store_staged(slab, to);
        fence_for_tma();
        __syncwarp();
        if (p.dim == p.n) {
            if (is_elected())
                store_box(maps.out, slab.start, to.column, to.row, to.batch, 0);
        } else if (is_elected()) {
            const unsigned row = to.row, head = unsigned(to.column) / p.dim;
            store_box(maps.out, slab.start, to.column - head * p.dim, row % p.seq,
                      (to.batch + row / p.seq) * p.heads + head % p.heads, head / p.heads);
        }
        __syncwarp();
    }
};

// The same for floats, of which the registers can hold back only half.
template <int Columns>
struct Outbox<float, Columns> {
    static constexpr int slabs = Columns / 64, held = slabs / 2;
    const uint32_t buffers;
    float words[slabs][slab_sums];
    mb_tile first;
    int sent = slabs;

    __device__ void take(const Product<float> &p, float *sums, mb_tile own) {
        sent = p.takes_pairs() && !p.accumulates ? slabs - held : slabs;
#pragma unroll
        for (int i = 0; i < slabs; i++) {
            if (i < sent)
                p.store_floats(moved(own, 0, 64 * i), sums + slab_sums * i);
            memcpy(words[i], sums + slab_sums * i, sizeof words[i]);
        }
    }

    __device__ void send_one(const Maps &, const Product<float> &p) {
        const int number = sent++;
#pragma unroll
        for (int i = slabs - held; i < slabs; i++)
            if (i == number)
                p.store_pairs(moved(first, 0, 64 * i), words[i]);
    }
};

// A tile, and the steps along K that a block makes for it.
struct Job {
    mb_tile corner;
    int first, end;
};

template <typename T, int Rows, int Columns, bool BAlongN, bool AAlongM>
struct Specialized {
    using Inputs = Stage<Rows, Columns>;
    static constexpr int slabs = Inputs::squares, depth = MB_ROW_BYTES / sizeof(T);
    const Maps &maps;
    const Product<T> &p;
    const Parts &parts;
    StageRing &ring;
    const int cluster = p.tiling.cluster_rows * p.tiling.cluster_columns;
    const int rank = blockIdx.x & (cluster - 1);
    const unsigned first_job = blockIdx.x >> (cluster - 1), clusters = gridDim.x >> (cluster - 1);

    __device__ Job job_at(unsigned index) const {
        int first = 0, end = tiles_in(p.k, depth);
        if (index >= parts.whole) {
            const unsigned part = (index - parts.whole) / parts.cut;
            index -= part * parts.cut;
            first = mb_part_start(end, parts.parts, part);
            end = mb_part_start(end, parts.parts, part + 1);
        }
        return {p.corner(index, rank), first, end};
    }

    // Each role finds its first job while the last kernel is still at work.
    __device__ void produce() const {
        Turn turn;
        for (unsigned index = first_job; index < parts.jobs; index += clusters) {
            const Job job = job_at(index);
            const Sources sources = sources_of(maps, p, job.corner, rank);
            if (index == first_job) {
                wait_for_previous_kernel();
                admit_next_kernel();
            }
#pragma unroll 1
            for (int step = job.first; step < job.end; step++, turn.advance(p.tiling.stages))
                Inputs(turn.stage)
                    .template request<BAlongN, AAlongM>(sources, ring.claim(turn, Inputs::bytes),
                                                        step * depth);
        }
        // The block must outlive the other one's signals to it.
        for (int i = 0; cluster > 1 && i < p.tiling.stages; i++, turn.advance(p.tiling.stages))
            ring.wait_until_free(turn);
    }

    // Both producers of a cluster write to this stage, so both must hear that it is free.
    __device__ void release(int stage) const {
        if (lane_index() < cluster)
            barrier_arrive_at(ring.emptied + stage, lane_index());
    }

    // `meanwhile` is called after each step is started, and `at_last` before the last is awaited.
    template <typename Meanwhile, typename AtLast>
    __device__ void multiply(float (&sums)[Columns / 2], Turn &turn, int warp, int steps,
                             Meanwhile meanwhile, AtLast at_last) const {
        int last_stage = 0;
        pin(sums);
#pragma unroll 1
        for (int step = 0; step < steps; step++, turn.advance(p.tiling.stages)) {
            ring.wait(turn);
            Inputs(turn.stage).template start_wgmma<T, BAlongN, AAlongM>(sums, warp / 4, step > 0);
            wgmma_wait<1>();
            if (step > 0)
                release(last_stage);
            last_stage = turn.stage;
            meanwhile();
        }
        at_last();
        wgmma_wait<0>();
        pin(sums);
        release(last_stage);
    }

    __device__ float4 *room_of(int warp) const {
        return parts.place(blockIdx.x, Rows / slab_rows * slabs, warp * slabs);
    }

    __device__ void set_aside(const float (&sums)[Columns / 2], int warp) const {
#pragma unroll
        for (int i = 0; i < Columns / 8; i++)
            room_of(warp)[32 * i] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2],
                                     sums[4 * i + 3]};
    }

    __device__ void take_back(float (&sums)[Columns / 2], int warp) const {
#pragma unroll
        for (int i = 0; i < Columns / 8; i++) {
            const float4 quad = room_of(warp)[32 * i];
            sums[4 * i] += quad.x, sums[4 * i + 1] += quad.y;
            sums[4 * i + 2] += quad.z, sums[4 * i + 3] += quad.w;
        }
    }

    __device__ void consume(int warp) const {
        Outbox<T, Columns> outbox{Inputs(p.tiling.stages).a.start +
                                  warp * MB_SLABS_PER_WARP * MB_SLAB_BYTES};
        const auto send_one = [&] {
            if (outbox.sent < slabs)
                outbox.send_one(maps, p);
        };
        const auto send_rest = [&] {
#pragma unroll 1
            while (outbox.sent < slabs)
                outbox.send_one(maps, p);
        };
        float sums[Columns / 2];
        Turn turn;
        Job job = job_at(first_job);
        wait_for_previous_kernel();
        for (unsigned index = first_job;; job = job_at(index)) {
            const mb_tile own = moved(job.corner, slab_rows * warp, 0);
            const bool is_whole = index < parts.whole;
            float2 biases[slabs];
#pragma unroll
            for (int i = 0; i < slabs; i++)
                biases[i] = p.slab_biases(own.column + 64 * i);
            bool resumes = false;
#pragma unroll 1
            for (int left = job.end - job.first;; resumes = true) {
                multiply(sums, turn, warp, min(left, MB_RUN_STEPS), send_one, send_rest);
                left -= MB_RUN_STEPS;
                if (resumes && own.row < p.m)
                    take_back(sums, warp);
                if ((left > 0 || !is_whole) && own.row < p.m)
                    set_aside(sums, warp);
                if (left <= 0)
                    break;
                memset(outbox.words, 0, sizeof outbox.words); // or they would stay in use
            }
            if (!is_whole)
                break; // a block has one part at most, and it comes last
#pragma unroll
            for (int i = 0; i < slabs; i++)
                p.activate_slab(sums + slab_sums * i, biases[i]);
            outbox.take(p, sums, own);
            outbox.first = own;
            index += clusters;
            if (index >= parts.jobs) {
                send_rest();
                break;
            }
        }
        wait_for_stores<0>();
    }
};

template <typename T, int Rows, int Columns, bool... Layout>
__global__ void __launch_bounds__(2 * Rows + warpgroup_threads, 1)
    multiply_specialized(const __grid_constant__ Maps maps, const __grid_constant__ Product<T> p,
                         const __grid_constant__ Parts parts) {
#if MB_HAS_WGMMA
    constexpr int consumer_warps = Rows / slab_rows;
    constexpr bool needs_registers = Rows == 128 && Columns > 128;
    __shared__ StageRing ring;
    const Specialized<T, Rows, Columns, Layout...> block{maps, p, parts, ring};
    const int warp = warp_index();
    if (warp == 0) {
        ring.init(p.tiling.stages, consumer_warps * block.cluster);
    } else if (threadIdx.x == 32) {
        prefetch_map(maps.a);
        prefetch_map(maps.b);
        if (maps.has_out)
            prefetch_map(maps.out);
    }
    __syncthreads();
    if (block.cluster > 1) {
        cluster_arrive();
        cluster_wait();
    }
    if (warp >= consumer_warps) {
        if constexpr (needs_registers)
            shrink_registers<40>();
        if (warp == consumer_warps && is_elected())
            block.produce();
        __syncwarp();
    } else {
        if constexpr (needs_registers)
            grow_registers<232>();
        block.consume(warp);
    }
#endif
}

// TMA stores a slab as one box, so a slab must not straddle two heads or two sequences.
template <typename T>
cudaError_t describe_output(Maps &maps, const Product<T> &p) {
    maps.has_out = sizeof(T) == 2 && p.out_in_packs &&
                   (p.dim == p.n || p.dim % MB_PANEL_WIDTH == 0) &&
                   (p.seq == p.m || p.seq % slab_rows == 0);
    if (!maps.has_out)
        return cudaSuccess;
    const int64_t head = int64_t{p.seq} * p.out_stride;
    const int64_t heads = mb_batch_count(&p) * (p.m / p.seq) * p.heads;
    return describe_array<T>(maps.out, p.out, {p.dim, p.seq, heads, p.n / (p.heads * p.dim)},
                             {p.out_stride, head, heads * head}, slab_rows);
}

template <typename T, bool... Layout>
auto kernel_for_tile(const mb_tiling &tiling) {
    if (tiling.rows == 64)
        return tiling.columns == 64    ? multiply_specialized<T, 64, 64, Layout...>
               : tiling.columns == 128 ? multiply_specialized<T, 64, 128, Layout...>
                                       : multiply_specialized<T, 64, 192, Layout...>;
    return tiling.columns == 64    ? multiply_specialized<T, 128, 64, Layout...>
           : tiling.columns == 128 ? multiply_specialized<T, 128, 128, Layout...>
           : tiling.columns == 192 ? multiply_specialized<T, 128, 192, Layout...>
                                   : multiply_specialized<T, 128, 256, Layout...>;
}

// Where only b lies along K, which no model's products do, a has been turned.
template <typename T>
auto kernel_for(const Product<T> &p) {
    constexpr bool turned = sizeof(T) == 2;
    return (p.b.along_k   ? kernel_for_tile<T, false, false>
            : p.a.along_k ? kernel_for_tile<T, turned, false>
                          : kernel_for_tile<T, turned, turned>)(p.tiling);
}

} // namespace mb

int mb_launch_matmul_specialized(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    return with_narrow_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        const Product<T> product(*plan);
        const Parts parts(product, workspace);
        Maps maps;
        cudaError_t error = describe_inputs(maps, product);
        if (!error)
            error = describe_output(maps, product);
        if (!error)
            error = launch(kernel_for(product), shape_of(*plan), stream, maps, product, parts);
        return error || !parts.cut
                   ? error
                   : launch_add_parts(product, parts, plan->dependent_launch, stream);
    });
}
