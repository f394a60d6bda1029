// The kernel that the rowwise ops share. It reads each input once and writes each output once.
//
// A block owns a contiguous tile: several narrow rows, one wide row, or a slice of a very wide one,
// whose blocks then form a cluster. OnChip fetches the tile into shared memory with one bulk copy,
// and an op passes over it there as often as it likes. That takes few registers and no unrolling by
// width, and leaves several blocks on an SM, so that some load while others compute.
// Without OnChip the passes read global memory again: for rows that no cluster can hold, and for
// narrow ones with a stride, which L1 serves.
#pragma once

#include <algorithm>

#include "common/launch.cuh"
#include "rowwise/team.cuh"
#include "rowwise/tile.cuh"

namespace mb {

template <typename T, typename W = T>
struct RowOperands {
    using Element = T;
    using Weight = W;
    const T *x;
    const W *weight, *bias;
    T *out;
    int64_t rows, width;
    mb_row_split split;
    unsigned rows_per_block;
    float scalar, inverse_width;
    const T *second; // the whole input after x, of an op that has one
    T *sum;
    bool strided; // only a ragged kernel looks at these
    mb_rows starts[2];

    explicit RowOperands(const mb_plan &plan)
        : x(static_cast<const T *>(plan.work.in[0])),
          weight(static_cast<const W *>(plan.work.weight)),
          bias(static_cast<const W *>(plan.work.bias)), out(static_cast<T *>(plan.work.out[0])),
          rows(plan.work.numel / plan.work.width), width(plan.work.width), split(plan.rows),
          rows_per_block(plan.threads / plan.rows.team),
          scalar(static_cast<float>(plan.work.scalar)),
          inverse_width(1.0f / static_cast<float>(width)),
          second(static_cast<const T *>(plan.work.in[1])), sum(static_cast<T *>(plan.work.out[1])),
          strided(plan.work.rowwise.strided),
          starts{plan.work.rowwise.rows[0], plan.work.rowwise.rows[1]} {}
};

// Op, applied to the rounded sum of x and a second input. That sum is the second output.
template <typename Op>
struct WithResidual : Op {};

template <typename Op>
constexpr bool adds_residual = false;
template <typename Op>
constexpr bool adds_residual<WithResidual<Op>> = true;

// Whether an op's rows take the second input's as their weights.
template <typename Op>
constexpr bool is_weighted_by_second = false;

// Whether an op passes over a row only once. With strides it then needs no tile.
template <typename Op>
constexpr bool passes_once = false;

// This cap keeps 1536 threads on an SM. An op may raise it.
template <typename Op>
constexpr int most_registers = 40;
template <typename Op>
constexpr int most_registers<WithResidual<Op>> = most_registers<Op>;

// Ragged rows take more: float32 on chip still fits a ninth block of 128 threads.
template <typename Op, typename T, bool OnChip>
constexpr int most_ragged_registers =
    std::max(most_registers<Op>, OnChip && sizeof(T) == 4 ? 56 : 64);

template <typename Op, typename Args, bool OnChip, bool Ragged, typename T = typename Args::Element>
__global__ void __maxnreg__((Ragged ? most_ragged_registers<Op, T, OnChip> : most_registers<Op>))
    rowwise(Args args) {
    using Index = std::conditional_t<OnChip, int, int64_t>;
    const mb_row_split &split = args.split;
    const unsigned slice = split.slices > 1 ? blockIdx.x % split.slices : 0;
    const int64_t first_row =
        split.slices > 1 ? blockIdx.x / split.slices : int64_t{blockIdx.x} * args.rows_per_block;
    const int64_t column = min(slice * split.slice_width, args.width);
    const Index width = min(split.slice_width, args.width - column);
    const int rows = min(int64_t{args.rows_per_block}, args.rows - first_row);
    const int64_t start = first_row * args.width + column;
    const int row = threadIdx.x >> (__ffs(split.team) - 1);
    const Team team{split.team, split.clustered ? split.slices : 1, slice};

    const unsigned lane = threadIdx.x & (split.team - 1);
    // A team past the last row has nothing to do, but takes part in its warp's shuffles.
    const Index own_width = row < rows ? width : 0;
    const T *tile = args.x + start, *second = args.second + start;
    if (Ragged && !(OnChip && passes_once<Op>) && args.strided) {
        const int own = OnChip ? 0 : row; // a tile on the chip is then one row
        tile = args.x + mb_row_start(&args.starts[0], first_row + own) + column - own * width;
        second =
            args.second + mb_row_start(&args.starts[1], first_row + own) + column - own * width;
    }

    team.assemble();
    wait_for_previous_kernel();
    admit_next_kernel();
    if constexpr (adds_residual<Op> && OnChip) {
        tile = stage_sum<Ragged>(tile, second, args.sum + start, rows * width);
    } else if constexpr (adds_residual<Op>) {
        write_sum(tile + row * width, second + row * width, args.sum + start + row * width,
                  own_width, lane, split.team);
        tile = args.sum + start;
    } else if constexpr (is_weighted_by_second<Op> && OnChip) {
        T *tiles[2];
        stage<Ragged>(tiles, {tile, second}, rows * width);
        tile = tiles[0], second = tiles[1];
    } else if constexpr (OnChip) {
        tile = stage<Ragged>(tile, rows * width);
    }
    Row<T, Index, Ragged, typename Args::Weight> mine{tile + row * width,
                                                      args.weight + column,
                                                      args.bias + column,
                                                      args.out + start + row * width,
                                                      own_width,
                                                      lane,
                                                      split.team,
                                                      first_row + row,
                                                      column};
    if constexpr (is_weighted_by_second<Op>)
        mine.weight = second + row * width;
    Op::apply(mine, team, args);
}

// Beside wide weights, ragged rows are always read again.
template <typename Op, typename Args>
cudaError_t launch_on_rows(const mb_plan &plan, const Args &args, void *stream) {
    constexpr bool is_usual = std::is_same_v<typename Args::Weight, typename Args::Element>;
    const auto kernel = plan.variant == MB_REREAD ? rowwise<Op, Args, false, true>
                        : plan.rows.ragged        ? rowwise<Op, Args, is_usual, true>
                                                  : rowwise<Op, Args, true, false>;
    return launch(kernel, shape_of(plan), stream, args);
}

template <typename Op>
cudaError_t launch_rowwise(const mb_plan &plan, void *stream) {
    return with_narrow_dtype(plan.work.dtype, [&](auto element) {
        return launch_on_rows<Op>(plan, RowOperands<decltype(element)>(plan), stream);
    });
}

} // namespace mb
