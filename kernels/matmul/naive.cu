// naive: a thread for each sum, which reads its own row of a and column of b. Only the caches give
// it any reuse.
#include "matmul/product.cuh"

namespace mb {

// It only waits for loads, so it asks for a full SM. Some other cards hold fewer threads.
template <typename T>
__global__ void __launch_bounds__(256, MB_HAS_WGMMA ? 8 : 4) multiply_naively(const Product<T> p) {
    const mb_tile own =
        moved(p.corner(blockIdx.x), threadIdx.x / p.tiling.columns, threadIdx.x % p.tiling.columns);
    wait_for_previous_kernel();
    if (own.row >= p.m || own.column >= p.n)
        return;
    const T *a = p.a_of(own.batch).data + own.row * p.a.stride;
    const T *b = p.b_of(own.batch).data + (p.b.along_k ? own.column * p.b.stride : own.column);
    const int64_t b_step = p.b.along_k ? 1 : p.b.stride;
    float sum = 0;
    SetAside<1>().in_runs(&sum, p.k, p.run, [&](int from, int to) {
#pragma unroll 32
        for (int i = from; i < to; i++, a++, b += b_step)
            sum = fmaf(*a, *b, sum);
    });
    p.store(own, sum);
}

} // namespace mb

int mb_launch_matmul_naive(const mb_plan *plan, void *, void *stream) {
    return mb::with_narrow_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        return mb::launch(mb::multiply_naively<T>, mb::shape_of(*plan), stream,
                          mb::Product<T>(*plan));
    });
}
