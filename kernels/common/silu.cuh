// SiLU: x times the logistic function of x.
#pragma once

#include "common/ptx.cuh"

namespace mb {

// For a result that will be rounded to T.
template <typename T>
__device__ inline float logistic(float x) {
    return sizeof(T) == 2 ? quick_reciprocal(1 + quick_exp2(-float(M_LOG2E) * x))
                          : 1 / (1 + expf(-x));
}

} // namespace mb
