// The kernel of the elementwise ops whose inputs' rows may have strides: one pack a thread.
#pragma once

#include "common/launch.cuh"
#include "common/strip.cuh"

namespace mb {

template <typename T>
struct MapOperands {
    const void *in[MB_WHOLE_INPUTS];
    T *out[2];
    mb_rows starts[MB_WHOLE_INPUTS];
    int64_t rows, width, turns;
    unsigned lanes;

    explicit MapOperands(const mb_plan &plan)
        : out{static_cast<T *>(plan.work.out[0]), static_cast<T *>(plan.work.out[1])},
          rows(plan.work.numel / plan.work.width), width(plan.work.width),
          turns((width - 1) / (plan.rows.team * Pack<T>::size) + 1), lanes(plan.rows.team) {
        for (int k = 0; k < MB_WHOLE_INPUTS; k++) {
            in[k] = plan.work.in[k];
            starts[k] = plan.work.rowwise.rows[k];
        }
    }
};

// A Formula says how many whole `inputs` and `outputs` it has. Its `apply` gets one element of
// each, and the address of the input after those.
template <typename Formula, typename T, bool Packed>
__global__ void map_rows(const __grid_constant__ MapOperands<T> args) {
    constexpr int inputs = Formula::inputs, outputs = Formula::outputs;
    const int64_t team =
        (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(args.lanes) - 1);
    const int64_t row = args.rows == 1 ? 0 : team / args.turns, reach = args.lanes * Pack<T>::size;
    const int64_t column = (team - row * args.turns) * reach;
    const Strip<T, Packed> strip(0, threadIdx.x & (args.lanes - 1), args.lanes,
                                 min(args.width - column, reach));
    const T *sources[inputs];
#pragma unroll
    for (int k = 0; k < inputs; k++)
        sources[k] = static_cast<const T *>(args.in[k]) + column +
                     (row ? mb_row_start(&args.starts[k], row) : 0);

    wait_for_previous_kernel();
    admit_next_kernel();
    if (row >= args.rows || !strip.has())
        return;
    Floats<T> given[inputs], found[outputs];
#pragma unroll
    for (int k = 0; k < inputs; k++)
        given[k] = strip.floats(sources[k]);
#pragma unroll
    for (int i = 0; i < strip.size; i++) {
        float in[inputs], out[outputs];
#pragma unroll
        for (int k = 0; k < inputs; k++)
            in[k] = given[k].value[i];
        Formula::template apply<T>(in, out,
                                   static_cast<const float *>(args.in[inputs % MB_WHOLE_INPUTS]));
#pragma unroll
        for (int k = 0; k < outputs; k++)
            found[k].value[i] = out[k];
    }
#pragma unroll
    for (int k = 0; k < outputs; k++)
        strip.store(args.out[k] + row * args.width + column, found[k].rounded());
}

template <typename Formula>
cudaError_t launch_map(const mb_plan &plan, void *stream) {
    return with_narrow_dtype(plan.work.dtype, [&](auto element) {
        using T = decltype(element);
        return launch(plan.rows.ragged ? map_rows<Formula, T, false> : map_rows<Formula, T, true>,
                      shape_of(plan), stream, MapOperands<T>(plan));
    });
}

} // namespace mb
