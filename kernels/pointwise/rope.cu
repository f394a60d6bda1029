// rope: each head's two halves are turned by its token's angles. The gradient is turned back.
//
// Neighbouring teams take the heads of one token, so its cosines and sines come from L1.
#include "common/launch.cuh"
#include "common/strip.cuh"

namespace mb {

template <typename T>
__device__ inline T *head_at(const mb_heads &array, unsigned batch, unsigned head, unsigned token) {
    return static_cast<T *>(array.data) + batch * array.batch_stride + head * array.head_stride +
           token * array.row_stride;
}

// Where a new token's key and value go in their caches; -1 if that is outside them.
__device__ inline int place_in_cache(const mb_rotary &p, unsigned batch, unsigned token) {
    const int64_t place = int64_t{p.key_range[2 * batch + 1]} - p.seq + token;
    return place >= 0 && place < p.cache_length ? place : -1;
}

// When it `Caches`, a key's team moves its value too.
template <typename T, typename Table, bool Packed, bool Caches>
__global__ void rope(const __grid_constant__ mb_rotary p, int half, unsigned lanes, bool back) {
    const unsigned shift = __ffs(lanes) - 1, heads = p.heads[0] + p.heads[1];
    const unsigned team = blockIdx.x * (blockDim.x >> shift) + (threadIdx.x >> shift);
    const unsigned position = team / heads, batch = position / p.seq, token = position % p.seq;
    const bool is_key = team % heads >= p.heads[0];
    const unsigned head = team % heads - (is_key ? p.heads[0] : 0);
    const T *x = head_at<T>(p.in[is_key], batch, head, token);
    const Strip<T, Packed> strip(0, threadIdx.x & (lanes - 1), lanes, half);

    wait_for_previous_kernel();
    admit_next_kernel();
    if (batch >= p.batch || !strip.has())
        return;
    const Pack<T> halves[] = {strip.load(x), strip.load(x + half)};
    const bool is_cached = Caches && is_key;
    const int place = is_cached ? place_in_cache(p, batch, token) : token;
    Pack<T> values[2];
#pragma unroll
    for (int k = 0; is_cached && k < 2; k++)
        values[k] = strip.load(head_at<T>(p.values, batch, head, token) + k * half);
    const Table *cos = head_at<Table>(p.cos, batch, 0, token);
    const Table *sin = head_at<Table>(p.sin, batch, 0, token);
    Pack<T> turned[2];
#pragma unroll
    for (int k = 0; k < 2; k++) {
        // The matrix's transpose has each sine in the other's place.
        const bool is_high = k != back;
        const Floats<T> own = Floats<T>::of(halves[k]), other = Floats<T>::of(halves[1 - k]);
        const Floats<T> sines = strip.floats(sin + (is_high ? half : 0));
        Floats<T> found = strip.floats(cos + k * half);
#pragma unroll
        for (int i = 0; i < strip.size; i++)
            found.value[i] = fmaf(sines.value[i] * other.value[i], is_high ? 1 : -1,
                                  own.value[i] * found.value[i]);
        turned[k] = found.rounded();
    }
#pragma unroll
    for (int k = 0; k < 2 && !(is_cached && place < 0); k++) {
        strip.store(head_at<T>(p.out[is_key], batch, head, place) + k * half, turned[k]);
        if (is_cached)
            strip.store(head_at<T>(p.value_cache, batch, head, place) + k * half, values[k]);
    }
}

template <typename T, typename Table, bool Packed>
auto rope_for(const mb_rotary &p) {
    return p.key_range ? rope<T, Table, Packed, true> : rope<T, Table, Packed, false>;
}

} // namespace mb

int mb_launch_rope(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    const mb_work &work = plan->work;
    return with_narrow_dtype(work.dtype, [&](auto element) {
        using T = decltype(element);
        const bool wide = work.rotary.wide_tables;
        const auto kernel =
            (plan->rows.ragged
                 ? (wide ? rope_for<T, float, false> : rope_for<T, T, false>)
                 : (wide ? rope_for<T, float, true> : rope_for<T, T, true>))(work.rotary);
        return launch(kernel, shape_of(*plan), stream, work.rotary, int(work.width / 2),
                      plan->rows.team, work.op == MB_ROPE_BACKWARD);
    });
}
