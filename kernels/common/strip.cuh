// A pack's worth of one row's elements, for kernels that hold their operands in registers.
#pragma once

#include "common/pack.cuh"
#include "common/ptx_tiles.cuh"

namespace mb {

// When Packed, the row starts and ends on a pack, and the strip is one. Otherwise its elements lie
// a team apart, so that a warp's single loads still coalesce. Those past the end read as zeros.
template <typename T, bool Packed>
struct Strip {
    static constexpr int size = Pack<T>::size;
    int first, step, width;

    // A team of `lanes` threads covers the row in turns.
    __device__ Strip(int turn, unsigned lane, unsigned lanes, int width)
        : first(turn * lanes * size + (Packed ? lane * size : lane)), step(Packed ? 1 : lanes),
          width(width) {}

    __device__ int column(int i) const { return first + i * step; }
    __device__ bool has(int i = 0) const { return (Packed ? first : column(i)) < width; }

    __device__ Pack<T> load(const T *row) const {
        if constexpr (Packed) {
            return bit_cast<Pack<T>>(has() ? *reinterpret_cast<const uint4 *>(row + first)
                                           : uint4{});
        } else {
            Pack<T> pack;
#pragma unroll
            for (int i = 0; i < size; i++)
                pack.element[i] = has(i) ? row[column(i)] : T{};
            return pack;
        }
    }

    // Into shared memory, where it is once this thread has waited for its copies.
    __device__ void stage(const T *row, uint4 *place) const {
#if __CUDA_ARCH__ >= 800
        constexpr bool is_async = Packed;
#else
        constexpr bool is_async = false;
#endif
        if (!is_async)
            *place = bit_cast<uint4>(load(row));
        else if (has())
            copy_async(shared_address(place), row + first, MB_PACK_BYTES);
    }

    // Of a row of T, or of float32. A packed strip must be inside it.
    template <typename Stored>
    __device__ Floats<T> floats(const Stored *row) const {
        if constexpr (Packed) {
            return Floats<T>::of(ReaderOf<Stored, T, false>::starting_at(row + first)[0]);
        } else {
            Floats<T> values;
#pragma unroll
            for (int i = 0; i < size; i++)
                values.value[i] = has(i) ? float(row[column(i)]) : 0;
            return values;
        }
    }

    __device__ void store(T *row, const Pack<T> &pack) const {
        if (Packed && has())
            store_pack(row + first, 0, pack);
#pragma unroll
        for (int i = 0; i < size; i++)
            if (!Packed && has(i))
                row[column(i)] = pack.element[i];
    }
};

} // namespace mb
