// Division by a length that the host knows, in 4 instructions where the GPU's own takes 25.
#pragma once

#include <cstdint>

namespace mb {

struct Divisor {
    uint64_t inverse;
    unsigned value;

    struct Result {
        unsigned quotient, remainder;
    };

    explicit Divisor(unsigned value) : inverse(value ? UINT64_MAX / value : 0), value(value) {}

    // Exact for every dividend under 2**32 - 1.
    __device__ Result into(unsigned dividend) const {
        const unsigned quotient = __umul64hi(dividend + 1, inverse);
        return {quotient, dividend - quotient * value};
    }
};

} // namespace mb
