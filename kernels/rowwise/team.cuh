// The threads that work on one row, and how they combine their parts.
#pragma once

#include "common/ptx.cuh"
#include "kernels.h"

namespace mb {

struct Team {
    unsigned size;  // in this block: a power of two up to 32, or the whole block
    unsigned peers; // blocks in the cluster
    unsigned rank;  // of this block among them

    template <int Turn>
    __device__ static float2 *warps_parts() {
        __shared__ float2 parts[32];
        return parts;
    }

    // Combines a value over this block's part of the team. `Turn` differs from the last call's,
    // which gives it other shared memory and so saves a barrier.
    template <int Turn, typename Combine>
    __device__ float2 reduce(float2 value, Combine combine) const {
        const auto across_lanes = [&](unsigned lanes) {
#pragma unroll
            for (unsigned distance = 16; distance > 0; distance /= 2)
                if (distance < lanes)
                    value = combine(value, float2{__shfl_xor_sync(~0u, value.x, distance),
                                                  __shfl_xor_sync(~0u, value.y, distance)});
        };
        across_lanes(size);
        if (size > 32) {
            float2 *const of_warp = warps_parts<Turn>();
            if (threadIdx.x % 32 == 0)
                of_warp[threadIdx.x / 32] = value;
            __syncthreads();
            value = of_warp[threadIdx.x & (size / 32 - 1)];
            across_lanes(size / 32);
        }
        return value;
    }

    template <int Turn>
    __device__ float2 sums(float2 values) const {
        return reduce<Turn>(values,
                            [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
    }

    template <int Turn>
    __device__ float sum(float value) const {
        return reduce<Turn>({value}, [](float2 a, float2 b) { return float2{a.x + b.x}; }).x;
    }

    template <int Turn>
    __device__ float max(float value) const {
        return reduce<Turn>({value}, [](float2 a, float2 b) { return float2{fmaxf(a.x, b.x)}; }).x;
    }

    __device__ static uint64_t *mail_barrier() {
        __shared__ uint64_t barrier;
        return &barrier;
    }

    // A block may be written to only once it is ready. This is the first half of saying so.
    __device__ void assemble() const {
        if (peers == 1)
            return;
        if (threadIdx.x == 0) {
            barrier_init(mail_barrier());
            barrier_expect(mail_barrier(), peers * sizeof(float4));
        }
        cluster_arrive();
    }

    // Swaps statistics within a cluster, once. Each lane gets one block's, to be combined by
    // of_peers(). A block waits for all its mail, so none is written to after it exits.
    __device__ float4 exchange(float4 mine) const {
        __shared__ float4 of_peer[MB_MAX_CLUSTER];
        cluster_wait();
        if (threadIdx.x < peers)
            send_to_peer(&of_peer[rank], mail_barrier(), threadIdx.x, mine);
        barrier_wait_for_peers(mail_barrier());
        return of_peer[threadIdx.x & (peers - 1)];
    }

    __device__ Team of_peers() const {
        __builtin_assume(peers <= MB_MAX_CLUSTER);
        return {peers, 1, 0};
    }
};

} // namespace mb
