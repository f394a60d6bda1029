// layer_norm: (x - mean) / sqrt(variance + eps) * weight + bias. rms_norm: the same with no mean.
//
// Where a row's sums overflow float32, they are taken again, of its values times `shrunk`.
#pragma once

#include <cfloat>

#include "rowwise/rowwise.cuh"

namespace mb {

// Times this, 2**46 of the largest floats can be squared and added.
constexpr float shrunk = 0x1p-88f;

template <typename Row>
constexpr bool can_overflow = !std::is_same_v<typename Row::Element, __half>;

// The teams of a warp shuffle together, so if one goes again they all do.
__device__ inline bool any_in_warp(bool mine) {
    return __any_sync(~0u, mine);
}

// `squares` is of values that were multiplied by `unit`. A positive eps stays so.
template <typename Result, typename Args>
__device__ inline float inverse_root(float squares, float unit, const Args &args) {
    const float eps =
        unit == 1 || args.scalar == 0 ? args.scalar : fmaxf(args.scalar * shrunk * shrunk, FLT_MIN);
    if constexpr (sizeof(Result) == 2)
        return rsqrtf(fmaf(squares, args.inverse_width, eps));
    else
        return __frsqrt_rn(squares / float(args.width) + eps);
}

// The variance is taken about an estimate of the mean, so a large mean cannot cancel it. The same
// pass finds how far that estimate is off, which makes a constant row exactly zero.
struct LayerNorm {
    struct Moments {
        float estimate, offset, squares;
    };

    template <typename Row>
    __device__ static Moments about(float estimate, const Row &row, const Team &team, float unit) {
        const float2 sums = team.sums<1>(row.fold(
            float2{},
            [&](float x) {
                const float apart = x * unit - estimate;
                return float2{apart, apart * apart};
            },
            [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; }));
        const float count = max(float(row.width), 1.0f);
        const float offset = sums.x / count;
        return {estimate, offset, sums.y - sums.x * offset};
    }

    template <typename Row>
    static constexpr bool is_long = sizeof(decltype(Row::width)) > sizeof(int);

    template <typename Row>
    __device__ static Moments in_two_passes(const Row &row, const Team &team, float unit) {
        // A row too long for the chip is summed about its first element, or rounding would leave
        // the estimate further off than the second pass can find exactly.
        const float origin = is_long<Row> && row.width ? float(row.x[0]) * unit : 0;
        const float sum = team.sum<0>(
            row.sum([&](float x) { return is_long<Row> ? x * unit - origin : x * unit; }));
        const float estimate = __fdividef(sum, max(float(row.width), 1.0f));
        return about(is_long<Row> ? estimate + origin : estimate, row, team, unit);
    }

    // For 16 bits, the first element is estimate enough if it is within four deviations: the
    // cancelling then takes four of float32's bits. Each row decides for itself.
    template <typename Row>
    __device__ static Moments of_slice(const Row &row, const Team &team, float &unit) {
        Moments once{};
        bool is_enough = false;
        if constexpr (sizeof(typename Row::Element) == 2 && !is_long<Row>) {
            once = about(row.width ? float(row.x[0]) : 0, row, team, 1);
            is_enough = isfinite(once.squares) &&
                        once.offset * once.offset * (row.width / 16.0f) <= once.squares;
            if (!any_in_warp(!is_enough))
                return once;
        }
        Moments twice = in_two_passes(row, team, 1);
        if (can_overflow<Row> && any_in_warp(!isfinite(twice.squares))) {
            unit = is_enough || isfinite(twice.squares) ? 1 : shrunk;
            twice = in_two_passes(row, team, unit);
        }
        return is_enough ? once : twice;
    }

    // Each lane has one slice's. They are measured from the first, so that equal means give exactly
    // that mean.
    __device__ static Moments of_row(Moments part, float count, const Team &peers,
                                     float inverse_width) {
        const float estimate = __shfl_sync(~0u, part.estimate, 0);
        const float offset = __shfl_sync(~0u, part.offset, 0);
        const float apart = ((part.estimate - estimate) + part.offset) - offset;
        const float shift = peers.sum<0>(count * apart) * inverse_width;
        return {estimate, offset + shift,
                peers.sum<0>(part.squares + count * (apart - shift) * (apart - shift))};
    }

    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &team, const Args &args) {
        float unit = 1;
        Moments all = of_slice(row, team, unit);
        if (team.peers > 1) {
            // A slice that was shrunk sends its count negated.
            const float4 part = team.exchange({all.estimate, all.offset, all.squares,
                                               unit == 1 ? float(row.width) : -float(row.width)});
            unit = 1;
            all = of_row({part.x, part.y, part.z}, part.w, team.of_peers(), args.inverse_width);
            if (can_overflow<Row> && any_in_warp(part.w < 0 || !isfinite(all.squares))) {
                const float by = part.w < 0 ? 1 : shrunk;
                unit = shrunk;
                all = of_row({part.x * by, part.y * by, part.z * by * by}, fabsf(part.w),
                             team.of_peers(), args.inverse_width);
            }
        }
        const float scale =
            inverse_root<typename Row::Element>(all.squares < 0 ? 0 : all.squares, unit, args);
        // What rounding takes from the mean goes back in with the scale, at no cost to an element.
        const float mean = all.estimate + all.offset;
        const float lost = ((mean - all.estimate) - all.offset) * scale;
        const auto formula = [&](float x, float weight, float bias) {
            return fmaf(fmaf(fmaf(x, unit, -mean), scale, lost), weight, bias);
        };
        if (args.weight && args.bias)
            row.template write<true, true>(formula);
        else if (args.weight)
            row.template write<true, false>(formula);
        else if (args.bias)
            row.template write<false, true>(formula);
        else
            row.template write<false, false>(formula);
    }
};

// Four packs of weights and four of biases in flight are worth more than the threads they displace.
template <>
constexpr int most_registers<LayerNorm> = 64;

struct RmsNorm {
    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &team, const Args &args) {
        // The sum of the squares, and the same of the shrunk values.
        float2 squares{team.sum<0>(row.sum([](float x) { return x * x; }))};
        squares.y = squares.x * shrunk * shrunk;
        if (can_overflow<Row> && any_in_warp(isinf(squares.x)))
            squares.y = team.sum<1>(row.sum([](float x) { return (x * shrunk) * (x * shrunk); }));
        if (team.peers > 1) {
            const float4 part = team.exchange({squares.x, squares.y});
            squares.x = team.of_peers().sum<0>(part.x);
            if (isinf(squares.x))
                squares.y = team.of_peers().sum<0>(part.y);
        }
        float scale = inverse_root<typename Row::Element>(squares.x, 1, args);
        if (isinf(squares.x)) // if it still is when shrunk, the row holds an infinity
            scale = isinf(squares.y)
                        ? NAN
                        : inverse_root<typename Row::Element>(squares.y, shrunk, args) * shrunk;
        const auto formula = [&](float x, float weight, float) { return x * scale * weight; };
        if (args.weight)
            row.template write<true, false>(formula);
        else
            row.template write<false, false>(formula);
    }
};

template <typename Op>
cudaError_t launch_norm(const mb_plan &plan, void *stream) {
    if (!plan.work.rowwise.wide_weights)
        return launch_rowwise<Op>(plan, stream);
    return with_16_bit_dtype(plan.work.dtype, [&](auto element) {
        return launch_on_rows<Op>(plan, RowOperands<decltype(element), float>(plan), stream);
    });
}

} // namespace mb
