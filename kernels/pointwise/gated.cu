// swiglu and geglu: activation(gate) * up, in three passes; and their gradients, in five.
#include "pointwise/gated.cuh"
#include "pointwise/map.cuh"

namespace mb {

template <template <typename> class Formula>
cudaError_t launch_gated(const mb_plan &plan, bool is_silu, void *stream) {
    return is_silu                 ? launch_map<Formula<Silu>>(plan, stream)
           : plan.work.scalar != 0 ? launch_map<Formula<Gelu<true>>>(plan, stream)
                                   : launch_map<Formula<Gelu<false>>>(plan, stream);
}

} // namespace mb

int mb_launch_gated(const mb_plan *plan, void *, void *stream) {
    return mb::launch_gated<mb::Gated>(*plan, plan->work.op == MB_SWIGLU, stream);
}

int mb_launch_gated_backward(const mb_plan *plan, void *, void *stream) {
    return mb::launch_gated<mb::GatedGradient>(*plan, plan->work.op == MB_SWIGLU_BACKWARD, stream);
}
