// Inline PTX that moves tiles (cp.async, TMA, ldmatrix) and multiplies them in one warp.
// Places in shared memory are 32-bit addresses.
#pragma once

#include <cuda.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "common/ptx.cuh"

namespace mb {

// Fills 16 bytes of shared memory: `bytes` of them from `global`, and the rest with zeros.
__device__ inline void copy_async(uint32_t place, const void *global, int bytes) {
    MB_AMPERE_ASM("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(place),
                  "l"(__cvta_generic_to_global(global)), "r"(bytes)
                  : "memory");
}

__device__ inline void commit_copies() {
    MB_AMPERE_ASM("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
__device__ inline void wait_for_copies() {
    MB_AMPERE_ASM("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

template <typename T>
__device__ inline T *shared_pointer(uint32_t place) {
    return static_cast<T *>(__cvta_shared_to_generic(place));
}

// Four 8 x 8 matrices. Each lane names one of their 32 rows.
template <bool Transposed = false>
__device__ inline void load_matrices(uint32_t *words, uint32_t row) {
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(row)
                     : "memory");
}

// Of an 8 x 8 matrix, in which a lane has a pair.
__device__ inline uint32_t transposed(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

__device__ inline void store_matrices(uint32_t row, const uint32_t *words) {
    MB_HOPPER_ASM("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                  "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                  : "memory");
}

#define MB_MMA_ASM(type)                                                                           \
    MB_AMPERE_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"                    \
                  " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
                  : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                     \
                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// 16 x 8 sums += a (16 x 16) times b (16 x 8).
template <typename T>
__device__ inline void mma(float *sums, const uint32_t *a, const uint32_t *b) {
    if constexpr (std::is_same_v<T, __half>)
        MB_MMA_ASM("f16");
    else
        MB_MMA_ASM("bf16");
}

__device__ inline void prefetch_map(const CUtensorMap &map) {
    MB_HOPPER_ASM("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// TMA. Whatever lies outside the array is read as zero, and is not written.
__device__ inline void load_box(uint32_t place, const CUtensorMap &map, uint64_t *barrier,
                                int column, int row, int head, int batch) {
    MB_HOPPER_ASM("cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes"
                  " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(place),
                  "l"(&map), "r"(shared_address(barrier)), "r"(column), "r"(row), "r"(head),
                  "r"(batch)
                  : "memory");
}

__device__ inline void prefetch_box(const CUtensorMap &map, int column, int row, int head,
                                    int batch) {
    MB_HOPPER_ASM("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                  "r"(column), "r"(row), "r"(head), "r"(batch)
                  : "memory");
}

// One read of L2 fills the same place, and tells the same barrier, in both blocks of a cluster.
__device__ inline void load_box_for_pair(uint32_t place, const CUtensorMap &map, uint64_t *barrier,
                                         int column, int row, int head, int batch) {
    MB_WGMMA_ASM("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(place),
                 "l"(&map), "r"(shared_address(barrier)), "r"(column), "r"(row), "r"(head),
                 "r"(batch), "h"(uint16_t{3})
                 : "memory");
}

// Between this thread's use of shared memory and TMA's.
__device__ inline void fence_for_tma() {
    MB_HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void store_box(const CUtensorMap &map, uint32_t place, int column, int row,
                                 int head, int batch) {
    MB_HOPPER_ASM("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
                  " [%0, {%2, %3, %4, %5}], [%1];\n"
                  "cp.async.bulk.commit_group;" ::"l"(&map),
                  "r"(place), "r"(column), "r"(row), "r"(head), "r"(batch)
                  : "memory");
}

// Until all but the last `Pending` of this thread's boxes have left shared memory.
template <int Pending>
__device__ inline void wait_for_stores() {
    MB_HOPPER_ASM("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

} // namespace mb
