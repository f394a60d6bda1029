// Inline PTX for launches, memory and barriers; ptx_tiles.cuh and ptx_wgmma.cuh hold the rest. A
// wrapper compiles to nothing for a GPU that is too old for it, where no plan uses it.
#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define MB_AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define MB_AMPERE_ASM(...) (void)0
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define MB_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define MB_HOPPER_ASM(...) (void)0
#endif

// Only sm_90a has wgmma. For any other target, the kernels that need it are left empty.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define MB_HAS_WGMMA 1
#define MB_WGMMA_ASM(...) asm volatile(__VA_ARGS__)
#else
#define MB_HAS_WGMMA 0
#define MB_WGMMA_ASM(...) (void)0
#endif

namespace mb {

// Under programmatic dependent launch a kernel starts before the last one has finished, so every
// thread calls this before it reads or writes global memory. Kernels must not take
// `const __restrict__` pointers: nvcc may hoist such a load above the wait.
__device__ inline void wait_for_previous_kernel() {
    MB_HOPPER_ASM("griddepcontrol.wait;" ::: "memory");
}

// Lets the next kernel's blocks take their seats, where they wait as above. It comes after this
// kernel's own wait: the next one may read at once what the one before ours wrote.
__device__ inline void admit_next_kernel() {
    MB_HOPPER_ASM("griddepcontrol.launch_dependents;" ::: "memory");
}

// The same before the wait, for a kernel whose predecessor is ours and writes only the workspace.
__device__ inline void admit_next_kernel_at_once() {
    MB_HOPPER_ASM("griddepcontrol.launch_dependents;" ::: "memory");
}

__device__ inline uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Spelt out, because nvcc sometimes splits a uint4 store into four.
__device__ inline void store_128_bits(uint4 *global, uint4 value) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

// The same, but it takes no place in L1.
__device__ inline void store_past_l1(uint4 *global, uint4 value) {
    asm volatile("st.global.L1::no_allocate.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(
                     __cvta_generic_to_global(global)),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// True in one lane of a whole warp, and always the same. The compiler knows that it is alone, and
// so starts a TMA copy several times as quickly as under a test of the lane's number.
__device__ inline bool is_elected() {
    uint32_t elected = threadIdx.x % 32 == 0;
    MB_HOPPER_ASM("{\n.reg .pred one;\nelect.sync _|one, 0xFFFFFFFF;\nselp.u32 %0, 1, 0, one;\n}"
                  : "=r"(elected));
    return elected;
}

// Waits for `threads` of this block that name the same barrier, from 1 to 15.
__device__ inline void sync_part_of_block(unsigned barrier, unsigned threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts this thread among them, without waiting.
__device__ inline void signal_part_of_block(unsigned barrier, unsigned threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// `value`, plus that of the lane `distance` away if it is among the same `lanes`. In C++ the
// compiler would branch round each shuffle.
__device__ inline float add_from_lane(float value, unsigned distance, unsigned lanes) {
    const float other = __shfl_xor_sync(~0u, value, distance);
    asm("{\n.reg .pred near;\nsetp.lt.u32 near, %2, %3;\n@near add.f32 %0, %0, %1;\n}"
        : "+f"(value)
        : "f"(other), "r"(distance), "r"(lanes));
    return value;
}

// Of each bit. In C++ the compiler would make several instructions of it.
__device__ inline uint32_t majority(uint32_t a, uint32_t b, uint32_t c) {
    asm("lop3.b32 %0, %0, %1, %2, 0xE8;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Fills each half of a word with its top bit.
__device__ inline uint32_t spread_top_bits(uint32_t halves) {
    asm("prmt.b32 %0, %0, 0, 0xBB99;" : "+r"(halves));
    return halves;
}

__device__ inline void prefetch_into_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// A phase of a barrier ends when `arrivals` threads have arrived, and the bytes that they announced
// have been delivered.
__device__ inline void barrier_init(uint64_t *barrier, uint32_t arrivals = 1) {
    MB_HOPPER_ASM("mbarrier.init.shared.b64 [%0], %1;\n"
                  "fence.proxy.async.shared::cta;" ::"r"(shared_address(barrier)),
                  "r"(arrivals)
                  : "memory");
}

__device__ inline void barrier_arrive(uint64_t *barrier) {
    MB_HOPPER_ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// At the same barrier in a block of this cluster.
__device__ inline void barrier_arrive_at(uint64_t *barrier, unsigned rank) {
    MB_HOPPER_ASM(
        "{\n.reg .b32 there;\n"
        "mapa.shared::cluster.u32 there, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [there];\n}" ::"r"(shared_address(barrier)),
        "r"(rank)
        : "memory");
}

__device__ inline void barrier_expect(uint64_t *barrier, uint32_t bytes) {
    MB_HOPPER_ASM(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, parity 1 has ended already.
__device__ inline void barrier_wait(uint64_t *barrier, uint32_t parity = 0) {
    MB_HOPPER_ASM("{\n.reg .pred done;\n"
                  "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                  "@!done bra again;\n}" ::"r"(shared_address(barrier)),
                  "r"(parity)
                  : "memory");
}

// The same without waiting.
__device__ inline bool barrier_has_ended(uint64_t *barrier, uint32_t parity) {
    uint32_t has_ended = 0;
    MB_HOPPER_ASM("{\n.reg .pred done;\n"
                  "mbarrier.test_wait.parity.shared.b64 done, [%1], %2;\n"
                  "selp.u32 %0, 1, 0, done;\n}"
                  : "=r"(has_ended)
                  : "r"(shared_address(barrier)), "r"(parity)
                  : "memory");
    return has_ended;
}

// As barrier_wait, for a barrier's first phase, when other blocks send the bytes. Only shared
// memory is acquired: a full acquire would also empty L1, where a norm's weights are.
__device__ inline void barrier_wait_for_peers(uint64_t *barrier) {
    MB_HOPPER_ASM(
        "{\n.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.relaxed.cluster.shared.b64 done, [%0], 0;\n"
        "@!done bra again;\n"
        "fence.acquire.sync_restrict::shared::cluster.cluster;\n}" ::"r"(shared_address(barrier))
        : "memory");
}

// Both addresses and `bytes` must be multiples of 16. Not `.shared::cluster`, which on sm_120 is a
// call into the driver.
__device__ inline void bulk_load(void *shared, const void *global, uint32_t bytes,
                                 uint64_t *barrier) {
    MB_HOPPER_ASM("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"
                  " [%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                  "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(shared_address(barrier))
                  : "memory");
}

// A cluster's barrier, in two halves so that work can go between. Every thread calls both. It
// publishes this thread's barrier_init and orders nothing else, which keeps it cheap.
__device__ inline void cluster_arrive() {
    MB_HOPPER_ASM("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;" ::
                      : "memory");
}

__device__ inline void cluster_wait() {
    MB_HOPPER_ASM("barrier.cluster.wait;" ::: "memory");
}

// Writes to the same place in another block's shared memory, and tells that block's barrier.
__device__ inline void send_to_peer(float4 *place, uint64_t *barrier, unsigned rank, float4 value) {
    MB_HOPPER_ASM("{\n.reg .b32 there, bell;\n"
                  "mapa.shared::cluster.u32 there, %0, %2;\n"
                  "mapa.shared::cluster.u32 bell, %1, %2;\n"
                  "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                  " [there], {%3, %4, %5, %6}, [bell];\n}" ::"r"(shared_address(place)),
                  "r"(shared_address(barrier)), "r"(rank), "f"(value.x), "f"(value.y), "f"(value.z),
                  "f"(value.w)
                  : "memory");
}

// One instruction each, good to about 2**-22: far finer than a 16-bit result.
__device__ inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

} // namespace mb
