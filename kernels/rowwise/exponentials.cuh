// A row's peak, and the sum of its exponentials about that: what softmax and its loss share.
#pragma once

#include <cfloat>

#include "rowwise/team.cuh"

namespace mb {

// Adds two (sum, rounding error) pairs. One term often dwarfs the rest, and then each plain
// addition after it would cost up to half a place of the largest output.
__device__ inline float2 add_carefully(float2 a, float2 b) {
    const float sum = a.x + b.x, from_b = sum - a.x;
    return {sum, (a.y + b.y) + ((a.x - (sum - from_b)) + (b.x - from_b))};
}

template <typename T>
struct Exponentials {
    float peak;
    float2 sum;

    __device__ float term(float x) const {
        return sizeof(T) == 2 ? quick_exp2((x - peak) * float(M_LOG2E)) : expf(x - peak);
    }

    __device__ float total() const { return sizeof(T) == 2 ? sum.x : sum.x + sum.y; }

    __device__ static float2 add(float2 a, float2 b) {
        return sizeof(T) == 2 ? float2{a.x + b.x, 0} : add_carefully(a, b);
    }

    template <typename Row>
    __device__ static Exponentials of_slice(const Row &row, const Team &team) {
        // Finite, so that a slice of -inf sums to 0. A whole row of it ends as 0 / 0, as in torch.
        Exponentials found{team.max<0>(row.fold(
            -FLT_MAX, [](float x) { return x; }, [](float a, float b) { return fmaxf(a, b); }))};
        const auto term_of = [&](float x) { return float2{found.term(x), 0}; };
        const auto both = [](float2 a, float2 b) { return add(a, b); };
        found.sum = team.reduce<1>(row.fold(float2{}, term_of, both), both);
        return found;
    }

    // Each lane has one slice's, whose sum is about its own peak.
    __device__ static Exponentials of_row(Exponentials part, const Team &peers) {
        Exponentials found{peers.max<0>(part.peak)};
        if constexpr (sizeof(T) == 2) {
            found.sum.x = part.sum.x * found.term(part.peak);
        } else {
            const double exact =
                (double{part.sum.x} + part.sum.y) * exp(double{part.peak} - found.peak);
            found.sum = {float(exact), float(exact - float(exact))};
        }
        found.sum = peers.reduce<1>(found.sum, [](float2 a, float2 b) { return add(a, b); });
        return found;
    }
};

} // namespace mb
