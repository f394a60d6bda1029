// What TMA needs: a description of each array, and a ring of stages for its boxes to land in.
#pragma once

#include <cudaTypedefs.h>

#include "common/panel.cuh"

namespace mb {

// Boxes are `box_rows` rows of a panel. Axes are given from the contiguous one outwards, and
// strides in elements, for all axes but that one. Floats are rounded to TF32 as they arrive.
template <typename T, int Rank>
cudaError_t describe_array(CUtensorMap &map, const void *data, const int64_t (&lengths)[Rank],
                           const int64_t (&strides)[Rank - 1], int box_rows) {
    static const auto encode = [] {
        void *found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                         cudaEnableDefault);
        return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
    }();
    if (!encode)
        return cudaErrorSymbolNotFound;
    cuuint64_t sizes[Rank], steps[Rank];
    cuuint32_t box[Rank], ones[Rank];
    for (int axis = 0; axis < Rank; axis++) {
        sizes[axis] = lengths[axis];
        steps[axis] = axis + 1 < Rank ? sizeof(T) * strides[axis] : 0;
        box[axis] = axis == 0 ? MB_ROW_BYTES / sizeof(T) : axis == 1 ? box_rows : 1;
        ones[axis] = 1;
    }
    const auto type =
        sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    // The driver and the runtime number their common errors alike.
    return static_cast<cudaError_t>(
        encode(&map, type, Rank, const_cast<void *>(data), sizes, steps, box, ones,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

// A thread's place in a ring.
struct Turn {
    int stage = 0;
    uint32_t lap = 0; // its parity

    __device__ void advance(int stages) {
        if (++stage == stages) {
            stage = 0;
            lap ^= 1;
        }
    }
};

// In shared memory. One thread claims a stage and asks TMA to fill it; warps wait for it, use it
// and arrive at `emptied`.
template <int Capacity>
struct Ring {
    uint64_t filled[Capacity], emptied[Capacity];

    // By a whole warp.
    __device__ void init(int stages, int users) {
        const int lane = lane_index();
        if (lane < 2 * stages)
            barrier_init((lane % 2 ? emptied : filled) + lane / 2, lane % 2 ? users : 1);
    }

    __device__ void wait_until_free(Turn turn) { barrier_wait(emptied + turn.stage, turn.lap ^ 1); }

    // Gives the barrier that the copies must tell.
    __device__ uint64_t *claim(Turn turn, uint32_t bytes) {
        wait_until_free(turn);
        barrier_expect(filled + turn.stage, bytes);
        return filled + turn.stage;
    }

    __device__ void wait(Turn turn) { barrier_wait(filled + turn.stage, turn.lap); }

    __device__ void release(int stage) {
        if (lane_index() == 0)
            barrier_arrive(emptied + stage);
    }
};

} // namespace mb
