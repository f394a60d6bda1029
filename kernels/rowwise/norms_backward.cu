// The gradients of layer_norm and rms_norm. A row's statistics are taken again, which costs no
// traffic. With n for the normed row and p for weight * gradient, x's gradient is
// (p - n * mean(p * n) - mean(p)) / deviation, where rms_norm lacks the last mean.
#include "rowwise/gradient.cuh"
#include "rowwise/norms.cuh"

namespace mb {

template <bool Centres>
struct NormGradient {
    static constexpr int sum_count = 1 + Centres;
    static constexpr bool is_norm = true;

    // n is (x * unit - origin) * scale + rest.
    struct alignas(MB_ROW_TERMS_BYTES) Terms {
        float unit, origin, scale, rest;
        float along, shift; // the two means
    };

    // One pass gives all the sums. It is made again if the squares overflow, and if the mean is so
    // large that it cancels the variance. `for_each` visits the thread's strips.
    template <typename ForEach, typename Args>
    __device__ static Terms terms_of(ForEach for_each, GradientTeam &team, const Args &args,
                                     bool is_row) {
        const bool is_coarse = sizeof(typename Args::Element) == 2 && !args.wide_weights;
        const float least_left = is_coarse ? 0x1p-8f : 0.5f; // of the squares, by the mean
        float unit = 1, origin = 0, offset, squares;
        enum {
            SQUARES,
            PULL_ALONG,
            APART = 2 * Centres,
            PULL = 3 * Centres,
            COUNT = 2 + 2 * Centres
        };
        float sums[COUNT];
#pragma unroll 1
        for (int pass = 0;; pass++) {
#pragma unroll
            for (float &sum : sums)
                sum = 0;
            for_each([&](int, const auto &strip, const auto &x, const auto &grad,
                         const auto &weight) {
#pragma unroll
                for (int i = 0; i < strip.size; i++) {
                    const float apart = Centres ? fmaf(x.value[i], unit, strip.has(i) ? -origin : 0)
                                                : x.value[i] * unit;
                    const float pull = grad.value[i] * weight.value[i];
                    sums[SQUARES] = fmaf(apart, apart, sums[SQUARES]);
                    sums[PULL_ALONG] = fmaf(pull, apart, sums[PULL_ALONG]);
                    if constexpr (Centres) {
                        sums[APART] += apart;
                        sums[PULL] += pull;
                    }
                }
            });
            team.add_up(sums);
            offset = Centres ? sums[APART] * args.inverse_width : 0;
            squares = Centres ? fmaf(-sums[APART], offset, sums[SQUARES]) : sums[SQUARES];
            const bool overflows = unit == 1 && !isfinite(sums[SQUARES]);
            const bool cancels = Centres && squares < least_left * sums[SQUARES];
            if (pass == 2 || !any_in_warp(overflows || cancels))
                break;
            origin = overflows ? origin * shrunk : cancels ? origin + offset : origin;
            unit = overflows ? shrunk : unit;
        }
        const float scale = is_row ? inverse_root<float>(squares < 0 ? 0 : squares, unit, args) : 0;
        const float pull = Centres ? sums[PULL] : 0;
        const float along = fmaf(-offset, pull, sums[PULL_ALONG]) * scale;
        return {unit,
                origin,
                scale,
                -offset * scale,
                along * args.inverse_width,
                pull * args.inverse_width};
    }

    template <typename T>
    __device__ static float gradient(const Terms &by, float x, float gradient, float weight,
                                     float addend, float &of_weight, float &of_bias) {
        const float inverse_deviation = by.scale * by.unit;
        const float normed =
            Centres ? fmaf(fmaf(x, by.unit, -by.origin), by.scale, by.rest) : x * inverse_deviation;
        of_weight = fmaf(gradient, normed, of_weight);
        if constexpr (Centres)
            of_bias += gradient;
        const float pull = Centres ? fmaf(gradient, weight, -by.shift) : gradient * weight;
        return fmaf(fmaf(-normed, by.along, pull), inverse_deviation, addend);
    }
};

// A block for each row that is too wide to hold.
template <typename Op, typename T, bool Packed>
__global__ void __launch_bounds__(MB_GRADIENT_THREADS, 2)
    row_terms(const __grid_constant__ GradientOperands<T> args) {
    constexpr int64_t reach = MB_GRADIENT_THREADS * Pack<T>::size;
    GradientTeam team{MB_GRADIENT_THREADS, 0, threadIdx.x};
    const T *places[MB_WHOLE_INPUTS];
    args.find(places, blockIdx.x, 0);
    const auto for_each = [&](auto visit) {
#pragma unroll 1
        for (int64_t column = 0; column < args.width; column += reach) {
            const Strip<T, Packed> strip(0, team.lane, team.size, min(args.width - column, reach));
            const Pack<T> x = strip.load(places[0] + column), grad = strip.load(places[1] + column);
            Floats<T> weights;
            args.with_weights(column, [&](auto of_strip) { weights = of_strip(strip); });
            visit(0, strip, Floats<T>::of(x), Floats<T>::of(grad), weights);
        }
    };
    wait_for_previous_kernel();
    admit_next_kernel();
    const auto terms = Op::terms_of(for_each, team, args, true);
    if (threadIdx.x == 0)
        static_cast<typename Op::Terms *>(args.terms)[blockIdx.x] = terms;
}

template <typename Op>
cudaError_t launch_norm_gradient(const mb_plan &plan, void *workspace, void *stream) {
    static_assert(sizeof(typename Op::Terms) == MB_ROW_TERMS_BYTES);
    return with_narrow_dtype(plan.work.dtype, [&](auto element) {
        using T = decltype(element);
        const GradientOperands<T> args(plan, workspace, Op::is_norm);
        const auto first = plan.rows.ragged ? row_terms<Op, T, false> : row_terms<Op, T, true>;
        const Shape each_row{unsigned(args.rows), MB_GRADIENT_THREADS, 0, plan.dependent_launch};
        const cudaError_t error =
            args.terms && args.rows ? launch(first, each_row, stream, args) : cudaSuccess;
        return error ? error : launch_row_gradient<Op>(plan, args, stream);
    });
}

} // namespace mb

int mb_launch_layer_norm_backward(const mb_plan *plan, void *workspace, void *stream) {
    return mb::launch_norm_gradient<mb::NormGradient<true>>(*plan, workspace, stream);
}

int mb_launch_rms_norm_backward(const mb_plan *plan, void *workspace, void *stream) {
    return mb::launch_norm_gradient<mb::NormGradient<false>>(*plan, workspace, stream);
}
