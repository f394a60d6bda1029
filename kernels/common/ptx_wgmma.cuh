// Inline PTX for wgmma: four warps together multiply 64 rows by 16 by up to 256 columns, from
// shared memory and in the background.
#pragma once

#include "common/ptx_tiles.cuh"

namespace mb {

constexpr int warpgroup_threads = 128;

// A matrix in swizzled panels (see panel.cuh). `panel_bytes` apart matters only when it is
// transposed and wider than one panel. Adding n to the result moves it by 16 n bytes.
__device__ inline uint64_t describe_panels(uint32_t place, uint32_t panel_bytes = 0) {
    constexpr uint64_t swizzled_128_bytes = 1ULL << 62, eight_rows = 1024ULL / 16 << 32;
    return swizzled_128_bytes | eight_rows | (panel_bytes / 16 << 16 | (place & 0x3FFFF) / 16);
}

// Before the first of a batch, and after any other use of its registers.
__device__ inline void wgmma_begin() {
    MB_WGMMA_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
    MB_WGMMA_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ inline void wgmma_wait() {
    MB_WGMMA_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that wgmma uses registers after it is issued. This keeps other uses
// of them on their own side of a begin or a wait.
template <typename Word, int Count>
__device__ inline void pin(Word (&words)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
        if constexpr (std::is_same_v<Word, float>)
            asm volatile("" : "+f"(words[i])::"memory");
        else
            asm volatile("" : "+r"(words[i])::"memory");
    }
}

// A warpgroup that only issues copies gives its registers to those that multiply.
template <int Registers>
__device__ inline void shrink_registers() {
    MB_WGMMA_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void grow_registers() {
    MB_WGMMA_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// The instruction names each of a thread's sums, and so must its operand list.
// clang-format off
#define MB_NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MB_NAMES_64 MB_NAMES_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MB_NAMES_96 MB_NAMES_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define MB_NAMES_128 MB_NAMES_96 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MB_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define MB_SIXTEEN(i) MB_FOUR(i), MB_FOUR(i + 4), MB_FOUR(i + 8), MB_FOUR(i + 12)
#define MB_SUMS_32 MB_SIXTEEN(0), MB_SIXTEEN(16)
#define MB_SUMS_64 MB_SUMS_32, MB_SIXTEEN(32), MB_SIXTEEN(48)
#define MB_SUMS_96 MB_SUMS_64, MB_SIXTEEN(64), MB_SIXTEEN(80)
#define MB_SUMS_128 MB_SUMS_96, MB_SIXTEEN(96), MB_SIXTEEN(112)

#define MB_WGMMA_OF(kind, columns, count, flag, rest, ...) \
    MB_WGMMA_ASM("{\n.reg .pred add;\nsetp.ne.b32 add, " flag ", 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n" #columns kind " {" MB_NAMES_##count "}, " rest ";\n}" \
                 : MB_SUMS_##count : "r"(int{add}), __VA_ARGS__)
#define MB_WGMMA_IF(columns, count, flag, factors, turns, ...) \
    if constexpr (Count == count && std::is_same_v<T, __half>) \
        MB_WGMMA_OF("k16.f32.f16.f16", columns, count, flag, factors ", add, 1, 1, " turns, __VA_ARGS__); \
    else if constexpr (Count == count && std::is_same_v<T, float>) \
        MB_WGMMA_OF("k8.f32.tf32.tf32", columns, count, flag, factors ", add, 1, 1", __VA_ARGS__); \
    else if constexpr (Count == count) \
        MB_WGMMA_OF("k16.f32.bf16.bf16", columns, count, flag, factors ", add, 1, 1, " turns, __VA_ARGS__)
#define MB_IN_SHARED "l"(a), "l"(b), "n"(int{AAlongM}), "n"(int{BAlongN})
#define MB_IN_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{BAlongN})
// clang-format on

// sums = a b, plus the old sums if `add`, over 32 bytes of K. Rows in shared memory run along K,
// unless the flags say otherwise. Floats count as TF32, and cannot be turned.
template <typename T, bool BAlongN, bool AAlongM = false, int Count>
__device__ inline void wgmma(float (&sums)[Count], uint64_t a, uint64_t b, bool add) {
    static_assert(Count % 32 == 0 && Count <= 128 && (sizeof(T) == 2 || !(AAlongM || BAlongN)));
    MB_WGMMA_IF(64, 32, "%32", "%33, %34", "%35, %36", MB_IN_SHARED);
    MB_WGMMA_IF(128, 64, "%64", "%65, %66", "%67, %68", MB_IN_SHARED);
    MB_WGMMA_IF(192, 96, "%96", "%97, %98", "%99, %100", MB_IN_SHARED);
    MB_WGMMA_IF(256, 128, "%128", "%129, %130", "%131, %132", MB_IN_SHARED);
}

// With a in registers, laid out as for mma.
template <typename T, bool BAlongN, int Count>
__device__ inline void wgmma(float (&sums)[Count], const uint32_t *a, uint64_t b, bool add) {
    static_assert(Count == 32 || Count == 64);
    MB_WGMMA_IF(64, 32, "%32", "{%33, %34, %35, %36}, %37", "%38", MB_IN_REGISTERS);
    MB_WGMMA_IF(128, 64, "%64", "{%65, %66, %67, %68}, %69", "%70", MB_IN_REGISTERS);
}

} // namespace mb
