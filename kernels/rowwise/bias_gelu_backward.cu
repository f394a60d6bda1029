// The gradients of bias_gelu: gradient * gelu'(x + bias), and the sums of its columns.
#include "common/gelu.cuh"
#include "rowwise/gradient.cuh"

namespace mb {

template <bool Tanh>
struct BiasGeluGradient {
    static constexpr int sum_count = 1;
    static constexpr bool is_norm = false;
    struct Terms {};

    template <typename ForEach, typename Args>
    __device__ static Terms terms_of(ForEach, GradientTeam &, const Args &, bool) {
        return {};
    }

    template <typename T>
    __device__ static float gradient(Terms, float x, float gradient, float bias, float,
                                     float &of_bias, float &) {
        const float found = gradient * gelu_slope<T, Tanh>(x + bias);
        of_bias += found;
        return found;
    }
};

} // namespace mb

int mb_launch_bias_gelu_backward(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    return with_narrow_dtype(plan->work.dtype, [&](auto element) {
        const GradientOperands<decltype(element)> args(*plan, workspace, /*is_norm=*/false);
        return plan->work.scalar != 0
                   ? launch_row_gradient<BiasGeluGradient<true>>(*plan, args, stream)
                   : launch_row_gradient<BiasGeluGradient<false>>(*plan, args, stream);
    });
}
