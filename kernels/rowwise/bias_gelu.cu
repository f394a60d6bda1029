// bias_gelu: gelu(x + bias). It reads x once and writes the result once.
#include "common/gelu.cuh"
#include "rowwise/rowwise.cuh"

namespace mb {

template <bool Tanh>
struct BiasGelu {
    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &, const Args &) {
        row.template write<false, true>(
            [](float x, float, float bias) { return gelu<typename Row::Element, Tanh>(x + bias); });
    }
};

template <bool Tanh>
constexpr bool passes_once<BiasGelu<Tanh>> = true;

} // namespace mb

int mb_launch_bias_gelu(const mb_plan *plan, void *, void *stream) {
    return plan->work.scalar != 0 ? mb::launch_rowwise<mb::BiasGelu<true>>(*plan, stream)
                                  : mb::launch_rowwise<mb::BiasGelu<false>>(*plan, stream);
}
