// An array times a float32 on the device. torch would round that factor to the array's dtype.
#include "pointwise/map.cuh"

namespace mb {

struct Rescale {
    static constexpr int inputs = 1, outputs = 1;

    template <typename T>
    __device__ static void apply(const float *in, float *out, const float *factor) {
        out[0] = in[0] * *factor;
    }
};

} // namespace mb

int mb_launch_rescale(const mb_plan *plan, void *, void *stream) {
    return mb::launch_map<mb::Rescale>(*plan, stream);
}
