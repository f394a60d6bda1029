// specialized, persistent and multicast: one kernel, on three grids.
//
//   specialized  a block for each tile
//   persistent   a block for each SM, so the ring stays full from one tile to the next
//   multicast    in clusters of two, which read the input that they share once for both
#include "matmul/outbox.cuh"
#include "matmul/specialized.cuh"

namespace mb {

// TMA stores a slab as one box, so a slab must not straddle two heads or two sequences.
template <typename T>
cudaError_t describe_output(MapsWithOut &maps, const Product<T> &p) {
    maps.has_out = sizeof(T) == 2 && p.out_in_packs &&
                   (p.dim == p.n || p.dim % MB_PANEL_WIDTH == 0) &&
                   (p.seq == p.m || p.seq % slab_rows == 0);
    if (!maps.has_out)
        return cudaSuccess;
    const int64_t head = int64_t{p.seq} * p.out_stride;
    const int64_t heads = mb_batch_count(&p) * (p.m / p.seq) * p.heads;
    return describe_array<T>(maps.out, p.out, {p.dim, p.seq, heads, p.n / (p.heads * p.dim)},
                             {p.out_stride, head, heads * head}, slab_rows);
}

template <typename T, int Rows, int Columns, bool... Layout>
constexpr auto plain_kernel = multiply_specialized<T, Rows, Columns, Outbox<T, Columns>, Layout...>;

template <typename T, bool... Layout>
auto kernel_for_tile(const mb_tiling &tiling) {
    if (tiling.rows == 64)
        return tiling.columns == 64    ? plain_kernel<T, 64, 64, Layout...>
               : tiling.columns == 128 ? plain_kernel<T, 64, 128, Layout...>
                                       : plain_kernel<T, 64, 192, Layout...>;
    return tiling.columns == 64    ? plain_kernel<T, 128, 64, Layout...>
           : tiling.columns == 128 ? plain_kernel<T, 128, 128, Layout...>
           : tiling.columns == 192 ? plain_kernel<T, 128, 192, Layout...>
                                   : plain_kernel<T, 128, 256, Layout...>;
}

// Where only b lies along K, which no model's products do, a has been turned.
template <typename T>
auto kernel_for(const Product<T> &p) {
    constexpr bool turned = sizeof(T) == 2;
    return (p.b.along_k   ? kernel_for_tile<T, false, false>
            : p.a.along_k ? kernel_for_tile<T, turned, false>
                          : kernel_for_tile<T, turned, turned>)(p.tiling);
}

} // namespace mb

int mb_launch_matmul_specialized(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    return with_narrow_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        const Product<T> product(*plan);
        const Parts parts(product, workspace);
        MapsWithOut maps;
        cudaError_t error = describe_inputs(maps, product);
        if (!error)
            error = describe_output(maps, product);
        if (!error)
            error = launch(kernel_for(product), shape_of(*plan), stream, maps, product, parts);
        return error || !parts.cut
                   ? error
                   : launch_add_parts(product, parts, plan->dependent_launch, stream);
    });
}
