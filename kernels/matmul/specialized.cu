// specialized, persistent and multicast: one kernel, on three grids.
//
//   specialized  a block for each tile
//   persistent   a block for each SM, so the ring stays full from one tile to the next
//   multicast    in clusters of two, which read the input that they share once for both
#include "matmul/outbox.cuh"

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

template <typename T, int Rows, int Columns, Kind Of, bool... Layout>
constexpr auto kernel = multiply_specialized<T, Rows, Columns, Outbox<T, Columns, Of>, Layout...>;

template <typename T, Kind Of, bool... Layout>
auto kernel_for_tile(const mb_tiling &tiling) {
    if (tiling.rows == 64)
        return tiling.columns == 64    ? kernel<T, 64, 64, Of, Layout...>
               : tiling.columns == 128 ? kernel<T, 64, 128, Of, Layout...>
                                       : kernel<T, 64, 192, Of, Layout...>;
    return tiling.columns == 64    ? kernel<T, 128, 64, Of, Layout...>
           : tiling.columns == 128 ? kernel<T, 128, 128, Of, Layout...>
           : tiling.columns == 192 ? kernel<T, 128, 192, Of, Layout...>
                                   : kernel<T, 128, 256, Of, Layout...>;
}

// For a turned a, or TF32, the middle kind is too rare to be worth the compiler's time.
template <typename T, bool BAlongN, bool AAlongM>
auto kernel_for_layout(Kind kind, const mb_tiling &tiling) {
    constexpr Kind aligned = AAlongM || sizeof(T) == 4 ? Kind::any : Kind::aligned;
    return (kind == Kind::plain     ? kernel_for_tile<T, Kind::plain, BAlongN, AAlongM>
            : kind == Kind::aligned ? kernel_for_tile<T, aligned, BAlongN, AAlongM>
                                    : kernel_for_tile<T, Kind::any, BAlongN, AAlongM>)(tiling);
}

// Where only b lies along K, which no model's products do, a has been turned.
template <typename T>
auto kernel_for(const Product<T> &p, Kind kind) {
    constexpr bool turned = sizeof(T) == 2;
    return (p.b.along_k   ? kernel_for_layout<T, false, false>
            : p.a.along_k ? kernel_for_layout<T, turned, false>
                          : kernel_for_layout<T, turned, turned>)(kind, p.tiling);
}

template <typename T>
Kind kind_of(const Product<T> &p, const Parts &parts, const MapsWithOut &maps) {
    const bool is_aligned = sizeof(T) == 2 ? maps.has_out : p.is_packed_matrix();
    return parts.cut || p.is_long() || p.accumulates || !is_aligned ? Kind::any
           : p.activation == MB_NO_ACTIVATION && p.dim == p.n       ? Kind::plain
                                                                    : Kind::aligned;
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
            error = launch(kernel_for(product, kind_of(product, parts, maps)), shape_of(*plan),
                           stream, maps, product, parts);
        return error || !parts.cut
                   ? error
                   : launch_add_parts(product, parts, plan->dependent_launch, stream);
    });
}
