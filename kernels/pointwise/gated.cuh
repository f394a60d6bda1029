// The gated activations and their gradients, as the formulas of map.cuh.
#pragma once

#include "common/gelu.cuh"
#include "common/silu.cuh"

namespace mb {

// Each gives its value and its slope.
struct Silu {
    template <typename T>
    __device__ static float2 at(float x) {
        const float share = logistic<T>(x);
        return {x * share, share * fmaf(x, 1 - share, 1)};
    }
};

template <bool Tanh>
struct Gelu {
    template <typename T>
    __device__ static float2 at(float x) {
        return {gelu<T, Tanh>(x), gelu_slope<T, Tanh>(x)};
    }
};

// Of gate and up.
template <typename Activation>
struct Gated {
    static constexpr int inputs = 2, outputs = 1;

    template <typename T>
    __device__ static void apply(const float *in, float *out, const float *) {
        out[0] = Activation::template at<T>(in[0]).x * in[1];
    }
};

// Of gate, up and the result's gradient.
template <typename Activation>
struct GatedGradient {
    static constexpr int inputs = 3, outputs = 2;

    template <typename T>
    __device__ static void apply(const float *in, float *out, const float *) {
        const float2 active = Activation::template at<T>(in[0]);
        out[0] = in[2] * in[1] * active.y;
        out[1] = in[2] * active.x;
    }
};

} // namespace mb
