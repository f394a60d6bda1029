// The kernel in which a producer thread keeps a ring of stages full, and each consumer warpgroup
// does nothing but wgmma. `Out` is its outbox: see outbox.cuh.
//
// Code that does not run still costs time. Each jump over it misses the instruction cache, and with
// a cold L2 whatever lies past a kernel's first 64 KiB runs far slower. So the usual kinds of
// product have kernels without the rest.
#pragma once

#include "matmul/parts.cuh"
#include "matmul/stage.cuh"

namespace mb {

using StageRing = Ring<MB_MAX_STAGES>;

// Each can also compute the kinds before it.
enum class Kind {
    plain,   // sums that are made in one go, may take a bias, and replace an aligned matrix
    aligned, // there may be an activation, and the result may be cut into heads
    any,
};

// A tile, and the steps along K that a block makes for it.
struct Job {
    mb_tile corner;
    int first, end;
};

template <typename T, int Rows, int Columns, typename Out, bool BAlongN, bool AAlongM>
struct Specialized {
    using Inputs = Stage<Rows, Columns>;
    static constexpr int slabs = Inputs::squares, depth = MB_ROW_BYTES / sizeof(T);
    static constexpr bool in_one_go = Out::kind != Kind::any;
    const typename Out::Maps &maps;
    const Product<T> &p;
    const Parts &parts;
    StageRing &ring;
    const int cluster = p.tiling.cluster_rows * p.tiling.cluster_columns;
    const int rank = blockIdx.x & (cluster - 1);
    const unsigned first_job = blockIdx.x >> (cluster - 1), clusters = gridDim.x >> (cluster - 1);

    __device__ bool is_whole(unsigned index) const { return in_one_go || index < parts.whole; }

    __device__ Job job_at(unsigned index) const {
        int first = 0, end = tiles_in(p.k, depth);
        if (!is_whole(index)) {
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
        Out outbox{Inputs(p.tiling.stages).a.start + warp * MB_SLABS_PER_WARP * MB_SLAB_BYTES};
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
            float2 biases[slabs];
#pragma unroll
            for (int i = 0; i < slabs && Out::has_epilogue; i++)
                biases[i] = p.slab_biases(own.column + 64 * i);
            bool resumes = false;
#pragma unroll 1
            for (int left = job.end - job.first;; resumes = true) {
                multiply(sums, turn, warp, min(left, MB_RUN_STEPS), send_one, send_rest);
                left -= MB_RUN_STEPS;
                if (in_one_go || (!resumes && left <= 0 && is_whole(index)))
                    break;
                if (resumes && own.row < p.m)
                    take_back(sums, warp);
                if ((left > 0 || !is_whole(index)) && own.row < p.m)
                    set_aside(sums, warp);
                if (left <= 0)
                    break;
                memset(outbox.words, 0, sizeof outbox.words); // or they would stay in use
            }
            if (!is_whole(index))
                break; // a block has one part at most, and it comes last
            if (Out::has_epilogue && p.bias) {
#pragma unroll
                for (int i = 0; i < slabs; i++)
                    p.add_biases(sums + slab_sums * i, biases[i]);
            }
            if constexpr (Out::has_epilogue && Out::kind != Kind::plain)
                p.template activate<Columns / 2>(sums);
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

template <typename T, int Rows, int Columns, typename Out, bool... Layout>
__global__ void __launch_bounds__(2 * Rows + warpgroup_threads, 1)
    multiply_specialized(const __grid_constant__ typename Out::Maps maps,
                         const __grid_constant__ Product<T> p,
                         const __grid_constant__ Parts parts) {
#if MB_HAS_WGMMA
    constexpr int consumer_warps = Rows / slab_rows;
    constexpr bool needs_registers = Rows == 128 && Columns > 128;
    __shared__ StageRing ring;
    const Specialized<T, Rows, Columns, Out, Layout...> block{maps, p, parts, ring};
    const int warp = warp_index();
    if (warp == 0) {
        ring.init(p.tiling.stages, consumer_warps * block.cluster);
    } else if (threadIdx.x == 32) {
        maps.prefetch();
    }
    __syncthreads();
    if (block.cluster > 1) {
        cluster_arrive();
        cluster_wait();
    }
    // The compiler puts the last branch first, which keeps the producer within the first 64 KiB.
    if (warp < consumer_warps) {
        if constexpr (needs_registers)
            grow_registers<232>();
        block.consume(warp);
    } else {
        if constexpr (needs_registers)
            shrink_registers<40>();
        if (warp == consumer_warps && is_elected())
            block.produce();
        __syncwarp();
    }
#endif
}

} // namespace mb
