// GELU: y times the normal distribution's CDF at y, or its tanh likeness.
//
// At the memory's speed a 16-bit element has time for about 40 instructions, and erff alone takes
// most of that. So 16-bit dtypes use cheaper forms, whose error is a fiftieth of their rounding.
#pragma once

#include "common/ptx.cuh"

namespace mb {

// The tail's logarithm is nearly a parabola. This minimax fit of it has a relative error of 1e-5
// up to |y| = 3 and 7e-5 up to 4.5; past 6 the tail is under 1e-9.
__device__ inline float quick_normal_cdf(float y) {
    const float t = fabsf(y);
    float exponent = 3.11499171e-5f;
    exponent = fmaf(exponent, t, -7.38011100e-4f);
    exponent = fmaf(exponent, t, 7.92237098e-3f);
    exponent = fmaf(exponent, t, -5.30713124e-2f);
    exponent = fmaf(exponent, t, -4.59090468e-1f);
    exponent = fmaf(exponent, t, -1.15109131f);
    const float tail = t > 6 ? 0 : quick_exp2(fmaf(exponent, t, -1));
    return y > 0 ? 1 - tail : tail;
}

// For a result that will be rounded to T.
template <typename T, bool Tanh = false>
__device__ inline float gelu(float y) {
    [[maybe_unused]] constexpr float root = M_SQRT2 * M_2_SQRTPI / 2, cubic = 0.044715f;
    [[maybe_unused]] constexpr float slope = -2 * M_LOG2E * root;
    if constexpr (sizeof(T) == 2 && Tanh) // (1 + tanh u) / 2 is 1 / (1 + exp(-2u))
        return y * quick_reciprocal(1 + quick_exp2(y * fmaf(y * y, slope * cubic, slope)));
    else if constexpr (sizeof(T) == 2)
        return y * quick_normal_cdf(y);
    else if constexpr (Tanh)
        return 0.5f * y * (1 + tanhf(root * fmaf(cubic, y * y * y, y)));
    else
        return 0.5f * y * (1 + erff(y * float(M_SQRT1_2)));
}

// GELU's derivative. It shares most of its work with `gelu`, which the compiler finds.
template <typename T, bool Tanh>
__device__ inline float gelu_slope(float y) {
    [[maybe_unused]] constexpr float root = M_SQRT2 * M_2_SQRTPI / 2, cubic = 0.044715f;
    [[maybe_unused]] constexpr float slope = -2 * M_LOG2E * root;
    [[maybe_unused]] const float pace = fmaf(y * y, 6 * root * cubic, 2 * root);
    if constexpr (sizeof(T) == 2 && Tanh) {
        const float share = quick_reciprocal(1 + quick_exp2(y * fmaf(y * y, slope * cubic, slope)));
        return fmaf(share * (1 - share) * y, pace, share);
    } else if constexpr (Tanh) {
        const float tanh = tanhf(root * fmaf(cubic, y * y * y, y));
        return fmaf(0.25f * fmaf(-tanh, tanh, 1) * y, pace, 0.5f * (1 + tanh));
    } else if constexpr (sizeof(T) == 2) {
        return fmaf(y * (root / 2), quick_exp2(y * y * float(-M_LOG2E / 2)), quick_normal_cdf(y));
    } else {
        return fmaf(y * (root / 2), expf(-0.5f * y * y), 0.5f * (1 + erff(y * float(M_SQRT1_2))));
    }
}

} // namespace mb
