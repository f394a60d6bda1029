// Element types, and the 128-bit pack in which they travel.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "common/ptx.cuh"
#include "kernels.h"

namespace mb {

// The type in which arithmetic on T is done.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
struct alignas(MB_PACK_BYTES) Pack {
    static constexpr int size = MB_PACK_BYTES / sizeof(T);
    T element[size];
};

template <typename To, typename From>
__device__ inline To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Reads packs that need not start on a 16-byte boundary, with aligned 128-bit loads alone.
// A shifted pack costs two loads, but the second is the next thread's first, so it hits in L1.
template <typename T, bool Shifted>
struct PackReader {
    const uint4 *aligned;
    unsigned shift; // in bytes

    __device__ static PackReader starting_at(const T *first) {
        const unsigned shift = Shifted ? reinterpret_cast<uintptr_t>(first) % MB_PACK_BYTES : 0;
        return {reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(first) - shift),
                shift};
    }

    __device__ Pack<T> operator[](int64_t index) const {
        const uint4 low = aligned[index];
        if constexpr (Shifted) {
            const uint4 high = aligned[index + 1];
            unsigned word[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            // Selects, because indexing by `shift` would put the words in local memory.
#pragma unroll
            for (int i = 0; i < 6; i++)
                word[i] = shift & 8 ? word[i + 2] : word[i];
#pragma unroll
            for (int i = 0; i < 5; i++)
                word[i] = shift & 4 ? word[i + 1] : word[i];
            if constexpr (sizeof(T) == 2) {
#pragma unroll
                for (int i = 0; i < 4; i++)
                    word[i] = __funnelshift_r(word[i], word[i + 1], shift % 4 * 8);
            }
            return bit_cast<Pack<T>>(uint4{word[0], word[1], word[2], word[3]});
        } else {
            return bit_cast<Pack<T>>(low);
        }
    }
};

// Two at a time: single conversions run at an eighth of the speed.
template <typename T>
__device__ inline uint32_t round_pair(float low, float high) {
    if constexpr (std::is_same_v<T, __half>)
        return bit_cast<uint32_t>(__floats2half2_rn(low, high));
    else
        return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
}

template <typename T>
__device__ inline float2 unpack_pair(uint32_t word) {
    if constexpr (std::is_same_v<T, __half>)
        return __half22float2(bit_cast<__half2>(word));
    else
        return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
}

// The float32 weights that go with a pack of 16-bit elements.
struct WidePack {
    float4 low, high;
};

template <bool Shifted>
struct WidePackReader {
    PackReader<float, Shifted> halves;

    __device__ static WidePackReader starting_at(const float *first) {
        return {PackReader<float, Shifted>::starting_at(first)};
    }

    __device__ WidePack operator[](int64_t index) const {
        return {bit_cast<float4>(halves[2 * index]), bit_cast<float4>(halves[2 * index + 1])};
    }
};

// Of elements that go with those of a Pack<T>: T itself, or float.
template <typename Stored, typename T, bool Shifted>
using ReaderOf =
    std::conditional_t<std::is_same_v<Stored, T>, PackReader<T, Shifted>, WidePackReader<Shifted>>;

// A pack's elements in float32.
template <typename T>
struct Floats {
    static constexpr int size = Pack<T>::size;
    float value[size];

    __device__ static Floats of(const Pack<T> &pack) {
        Floats floats;
        const uint4 bits = bit_cast<uint4>(pack);
        const unsigned word[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
        for (int i = 0; i < size; i++) {
            if constexpr (std::is_same_v<T, __nv_bfloat16>) // one instruction, for either half
                floats.value[i] =
                    __uint_as_float(i % 2 ? word[i / 2] & 0xFFFF0000 : word[i / 2] << 16);
            else
                floats.value[i] = pack.element[i];
        }
        return floats;
    }

    __device__ static Floats all(float each) {
        Floats floats;
#pragma unroll
        for (float &one : floats.value)
            one = each;
        return floats;
    }

    __device__ static Floats of(const WidePack &pack) { return bit_cast<Floats>(pack); }

    __device__ Pack<T> rounded() const {
        if constexpr (sizeof(T) == 4) {
            return bit_cast<Pack<T>>(value);
        } else {
            unsigned word[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                word[i] = round_pair<T>(value[2 * i], value[2 * i + 1]);
            return bit_cast<Pack<T>>(word);
        }
    }
};

// How many elements lie between `first` and the next pack boundary.
template <typename T>
__device__ inline int elements_before_pack(const T *first) {
    return -reinterpret_cast<uintptr_t>(first) % MB_PACK_BYTES / sizeof(T);
}

template <typename T>
__device__ inline void store_pack(T *first, int64_t index, const Pack<T> &pack) {
    store_128_bits(reinterpret_cast<uint4 *>(first) + index, bit_cast<uint4>(pack));
}

} // namespace mb
