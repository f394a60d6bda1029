// The backward kernel of the ops that have a row of weights. It reads each input once.
//
// One block stays on each SM. Its teams take rows in a fixed order, hold them in registers, and add
// to their own sums of the columns. A second kernel adds the blocks' sums. So a weight's gradient
// has the same bits on every run.
//
// The sums leave room for few warps, which cannot hide a branch or a load. So what lies past a
// row's end is computed too, on zeros, and weights wait in shared memory as floats. So do a
// second set of sums, which would spill.
//
// A row that a block cannot hold is cut into slices, and a first kernel finds what they share.
#pragma once

#include "common/strip.cuh"
#include "rowwise/column_sums.cuh"

namespace mb {

template <typename T>
struct GradientOperands {
    using Element = T;
    const T *in[MB_WHOLE_INPUTS]; // x, the result's gradient, and null or one to add to x's
    mb_rows starts[MB_WHOLE_INPUTS];
    bool evenly_spaced;
    const void *weight; // or the bias, of an op that has only that
    bool wide_weights;
    T *out;
    float *sums; // null if they are not wanted
    void *terms; // of each row, if it is in slices
    int64_t rows, width;
    mb_row_split split;
    float scalar, inverse_width;

    GradientOperands(const mb_plan &plan, void *workspace, bool is_norm)
        : in{}, starts{}, evenly_spaced(true), weight(is_norm ? plan.work.weight : plan.work.bias),
          wide_weights(plan.work.rowwise.wide_weights), out(static_cast<T *>(plan.work.out[0])),
          rows(plan.work.numel / plan.work.width), width(plan.work.width), split(plan.rows),
          scalar(float(plan.work.scalar)), inverse_width(1 / float(width)) {
        for (int k = 0; k < MB_WHOLE_INPUTS - !is_norm; k++) {
            in[k] = static_cast<const T *>(plan.work.in[k]);
            starts[k] = plan.work.rowwise.rows[k];
            evenly_spaced &= !starts[k].lengths[0];
        }
        char *room = static_cast<char *>(workspace) + MB_MAILBOX_BYTES;
        terms = plan.variant == MB_REREAD ? room : nullptr;
        room += terms ? rows * MB_ROW_TERMS_BYTES : 0;
        sums = plan.work.rowwise.column_sums ? reinterpret_cast<float *>(room) : nullptr;
    }

    __device__ void find(const T *(&places)[MB_WHOLE_INPUTS], int64_t row, int64_t column) const {
#pragma unroll
        for (int k = 0; k < MB_WHOLE_INPUTS; k++)
            places[k] = in[k] + column + row * starts[k].strides[0];
        if (!evenly_spaced) {
#pragma unroll
            for (int k = 0; k < MB_WHOLE_INPUTS; k++)
                places[k] = in[k] + column + mb_row_start(&starts[k], row);
        }
    }

    // Calls `visit` with a function from a strip to its weights. Past the end they are any at all.
    template <typename Visit>
    __device__ void with_weights(int64_t column, Visit visit) const {
        const auto from = [&](const auto *row) {
            visit([&](auto strip) {
                strip.first = strip.has() ? strip.first : 0;
                return strip.floats(row + column);
            });
        };
        if (!weight)
            visit([](auto) { return Floats<T>::all(1); });
        else if (sizeof(T) == 2 && wide_weights)
            from(static_cast<const float *>(weight));
        else
            from(static_cast<const T *>(weight));
    }
};

// The threads on one row: a power of two within a warp, or some whole warps of the block.
struct GradientTeam {
    unsigned size, index, lane;
    unsigned side = 0; // of the shared memory; it alternates, which saves a barrier

    template <int N>
    __device__ static void across_lanes(float (&sums)[N], unsigned lanes, unsigned most) {
#pragma unroll
        for (unsigned distance = most / 2; distance > 0; distance /= 2)
#pragma unroll
            for (float &sum : sums)
                sum = add_from_lane(sum, distance, lanes);
    }

    template <int N>
    __device__ void add_up(float (&sums)[N]) {
        constexpr unsigned warps = MB_GRADIENT_THREADS / 32;
        __shared__ __align__(16) float of_warp[2][warps][N];
        across_lanes(sums, size, 32);
        if (size <= 32)
            return;
        side ^= 1;
#pragma unroll
        for (int k = 0; k < N; k++)
            if (threadIdx.x % 32 == 0)
                of_warp[side][threadIdx.x / 32][k] = sums[k];
        sync_part_of_block(1 + index, size);
        const unsigned other = lane % warps;
#pragma unroll
        for (int k = 0; k < N; k++)
            sums[k] = other < size / 32 ? of_warp[side][index * (size / 32) + other][k] : 0;
        across_lanes(sums, warps, warps);
    }
};

// Or the compiler would keep one pass's floats for the next, in registers that it lacks.
template <typename T>
__device__ inline Floats<T> unpacked_anew(const Pack<T> &pack) {
    uint4 bits = bit_cast<uint4>(pack);
    asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
    return Floats<T>::of(bit_cast<Pack<T>>(bits));
}

// A strip of floats for each of `count` threads and each turn, laid out with no bank conflicts.
template <typename T>
struct SharedStrips {
    static constexpr int quads = Pack<T>::size / 4;
    float4 *mine;
    unsigned count;

    __device__ Floats<T> operator[](int turn) const {
        float4 parts[quads];
#pragma unroll
        for (int k = 0; k < quads; k++)
            parts[k] = mine[(turn * quads + k) * count];
        return bit_cast<Floats<T>>(parts);
    }

    __device__ void set(int turn, const Floats<T> &floats) const {
#pragma unroll
        for (int k = 0; k < quads; k++) {
            const float *quad = floats.value + 4 * k;
            mine[(turn * quads + k) * count] = {quad[0], quad[1], quad[2], quad[3]};
        }
    }
};

// Only an Op that `is_norm` takes a third input. An Op has `sum_count` rows of weights, the `Terms`
// that a row's elements share, `terms_of` to find them, and the `gradient` of an element, which
// also adds to its column's sums.
template <typename Op, typename T, bool Packed>
__global__ void __launch_bounds__(MB_GRADIENT_THREADS, 1)
    row_gradient(const __grid_constant__ GradientOperands<T> args) {
    constexpr int turns = Packed ? MB_HELD_PACKS : MB_HELD_RAGGED_PACKS;
    const unsigned lanes = args.split.team, teams = blockDim.x / lanes, slices = args.split.slices;
    GradientTeam team{lanes, threadIdx.x / lanes, threadIdx.x % lanes};
    const unsigned group = blockIdx.x / slices, stride = gridDim.x / slices * teams;
    const int64_t column = blockIdx.x % slices * args.split.slice_width;
    const int width = min(args.split.slice_width, args.width - column);
    constexpr bool sums_twice = Op::sum_count == 2;
    // It starts with a pack of the third input for each thread and turn.
    extern __shared__ __align__(128) uint4 staged[];
    const auto addend_of = [&](int turn) { return staged + turn * blockDim.x + threadIdx.x; };
    float4 *const floats = reinterpret_cast<float4 *>(staged + turns * blockDim.x);
    const SharedStrips<T> weights{floats + team.lane, lanes};
    const SharedStrips<T> second_sums{floats + turns * weights.quads * lanes + threadIdx.x,
                                      blockDim.x};
    Floats<T> sums[turns] = {};

    const auto prefetch = [&](int64_t row) {
        const int first = team.lane * turns * Pack<T>::size;
        const T *places[MB_WHOLE_INPUTS];
        args.find(places, row, column + first);
        if (row < args.rows && first < width) {
            prefetch_into_l2(places[0]);
            prefetch_into_l2(places[1]);
        }
    };

    wait_for_previous_kernel();
    admit_next_kernel();
    prefetch(group * teams + team.index);
    if (team.index == 0) {
        args.with_weights(column, [&](auto of_strip) {
#pragma unroll
            for (int turn = 0; turn < turns; turn++)
                weights.set(turn, of_strip(Strip<T, Packed>(turn, team.lane, lanes, width)));
        });
    }
#pragma unroll
    for (int turn = 0; turn < turns; turn++) {
        *addend_of(turn) = {};
        if constexpr (sums_twice)
            second_sums.set(turn, {});
    }
    __syncthreads();

    // A block's teams make equally many turns. One that is past the last row has only zeros.
    const int64_t end = args.rows + team.index;
#pragma unroll 1
    for (int64_t row = group * teams + team.index; row < end; row += stride) {
        const auto strip_of = [&, own = row < args.rows ? width : 0](int turn) {
            return Strip<T, Packed>(turn, team.lane, lanes, own);
        };
        const T *places[MB_WHOLE_INPUTS];
        Pack<T> xs[turns], grads[turns];
        args.find(places, row, column);
#pragma unroll
        for (int turn = 0; turn < turns; turn++) {
            xs[turn] = strip_of(turn).load(places[0]);
            grads[turn] = strip_of(turn).load(places[1]);
        }
        if (Op::is_norm && args.in[2]) {
#pragma unroll
            for (int turn = 0; turn < turns; turn++)
                strip_of(turn).stage(places[2], addend_of(turn));
            commit_copies();
        } else if (Op::is_norm && teams == 1) {
            // Else the memory is busy enough, and fetching ahead only scatters its accesses.
            prefetch(row + stride);
        }

        const auto for_each = [&](auto visit) {
#pragma unroll
            for (int turn = 0; turn < turns; turn++)
                visit(turn, strip_of(turn), unpacked_anew(xs[turn]), unpacked_anew(grads[turn]),
                      weights[turn]);
        };
        typename Op::Terms terms{};
        if (!args.terms)
            terms = Op::terms_of(for_each, team, args, row < args.rows);
        else if (row < args.rows)
            terms = static_cast<const typename Op::Terms *>(args.terms)[row];
        wait_for_copies<0>();
        for_each([&](int turn, const auto &strip, Floats<T> x, const Floats<T> &grad,
                     const Floats<T> &weight) {
            const auto addend = Floats<T>::of(bit_cast<Pack<T>>(*addend_of(turn)));
            Floats<T> second = sums_twice ? second_sums[turn] : Floats<T>{};
#pragma unroll
            for (int i = 0; i < strip.size; i++)
                x.value[i] =
                    Op::template gradient<T>(terms, x.value[i], grad.value[i], weight.value[i],
                                             addend.value[i], sums[turn].value[i], second.value[i]);
            if constexpr (sums_twice)
                second_sums.set(turn, second);
            strip.store(args.out + row * args.width + column, x.rounded());
        });
    }
#pragma unroll 1
    for (int k = 0; args.sums && k < Op::sum_count; k++) {
        post_sums<Packed>(sums, lanes, team.lane, width, reinterpret_cast<float *>(staged),
                          args.sums + (int64_t{group} * Op::sum_count + k) * args.width + column);
#pragma unroll
        for (int turn = 0; sums_twice && turn < turns; turn++)
            sums[turn] = second_sums[turn];
    }
}

template <typename Op, typename T>
cudaError_t launch_row_gradient(const mb_plan &plan, const GradientOperands<T> &args,
                                void *stream) {
    const auto kernel = plan.rows.ragged ? row_gradient<Op, T, false> : row_gradient<Op, T, true>;
    const cudaError_t error = launch(kernel, shape_of(plan), stream, args);
    return error || !args.sums ? error : launch_add_sums<T>(plan, args.sums, Op::sum_count, stream);
}

} // namespace mb
