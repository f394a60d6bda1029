// The backward pass's first and last kernels, which go by queries: one makes the scratch ready, and
// the other rounds the sums in it.
#include "attention/backward.cuh"
#include "common/strip.cuh"

namespace mb {

constexpr int query_threads = 128;

// A block for each slab's rows, and eight lanes for each row. Those that only pad get no weight.
template <typename T, bool Packed>
__global__ void __launch_bounds__(query_threads) find_terms(const __grid_constant__ Gradient p) {
    constexpr int most_panels = MB_LARGEST_HEAD / MB_PANEL_WIDTH;
    const unsigned slabs = p.padded_queries / slab_rows, head = blockIdx.x / slabs;
    const int top = blockIdx.x % slabs * slab_rows, query = top + threadIdx.x / 8;
    const auto row_of = [&](const mb_heads &array) {
        return head_start<T>(array, head / p.heads, head % p.heads) + query * array.row_stride;
    };
    wait_for_previous_kernel();
    admit_next_kernel();
    const float statistic =
        query < p.queries ? p.statistics[int64_t{head} * p.queries + query] : INFINITY;
    Pack<T> results[most_panels], grads[most_panels];
#pragma unroll
    for (int i = 0; i < most_panels; i++) {
        const Strip<T, Packed> strip(i, threadIdx.x % 8, 8, query < p.queries ? p.dim : 0);
        results[i] = strip.load(row_of(p.out));
        grads[i] = strip.load(row_of(p.grad));
    }
    for (int i = threadIdx.x; i < p.panels * slab_quads * 32; i += query_threads)
        reinterpret_cast<float4 *>(p.slab_at(head, top, 0))[i] = {};
    float along = 0;
#pragma unroll
    for (int i = 0; i < most_panels; i++) {
        const Floats<T> result = Floats<T>::of(results[i]), grad = Floats<T>::of(grads[i]);
#pragma unroll
        for (int j = 0; j < grad.size; j++)
            along = fmaf(result.value[j], grad.value[j], along);
    }
#pragma unroll
    for (int distance = 4; distance > 0; distance /= 2)
        along += __shfl_xor_sync(~0U, along, distance);
    if (threadIdx.x % 8 == 0) {
        Terms &terms = *p.terms_at(head, query);
        (query % 2 ? terms.statistics.y : terms.statistics.x) = statistic;
        (query % 2 ? terms.along.y : terms.along.x) = along;
    }
}

// A warp for each slab, from the last, which are still in L2.
template <typename T>
__global__ void __launch_bounds__(query_threads) round_queries(const __grid_constant__ Gradient p) {
    constexpr int warps = query_threads / 32;
    __shared__ __align__(8 * MB_ROW_BYTES) char staging[warps][MB_SLAB_BYTES];
    const unsigned block = gridDim.x - 1 - blockIdx.x,
                   runs = p.padded_queries / (warps * slab_rows);
    const unsigned panel = block % p.panels, head = block / p.panels / runs;
    const int top = (block / p.panels % runs * warps + warp_index()) * slab_rows;
    const float4 *quads = reinterpret_cast<const float4 *>(p.slab_at(head, top, panel));
    wait_for_previous_kernel();
    admit_next_kernel();
    if (top >= p.queries)
        return;
    float sums[slab_sums];
#pragma unroll
    for (int i = 0; i < slab_quads; i++) {
        const float4 quad = quads[32 * i + lane_index()];
        memcpy(sums + 4 * i, &quad, sizeof quad);
    }
#pragma unroll
    for (float &sum : sums)
        sum *= float(p.scale);
    store_rows<T>(sums, Panel{shared_address(staging[warp_index()])}, p.of_q, head / p.heads,
                  head % p.heads, top, p.queries, 64 * panel, p.dim);
}

inline Shape shape_for(const mb_plan &plan, const Gradient &p, int rows, int panels) {
    return {unsigned(int64_t{p.batch} * p.heads * (p.padded_queries / rows) * panels),
            query_threads, 0, plan.dependent_launch};
}

} // namespace mb

int mb_launch_attention_terms(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    const Gradient p(*plan);
    return with_16_bit_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        return launch(p.out.in_packs && p.grad.in_packs ? find_terms<T, true>
                                                        : find_terms<T, false>,
                      shape_for(*plan, p, slab_rows, 1), stream, p);
    });
}

int mb_launch_query_gradient(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    const Gradient p(*plan);
    return with_16_bit_dtype(plan->work.dtype, [&](auto element) {
        return launch(round_queries<decltype(element)>,
                      shape_for(*plan, p, query_threads / 32 * slab_rows, p.panels), stream, p);
    });
}
