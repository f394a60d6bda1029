// add_layer_norm: sum = x + residual, and layer_norm(sum), in four passes.
#include "rowwise/norms.cuh"

int mb_launch_add_layer_norm(const mb_plan *plan, void *, void *stream) {
    return mb::launch_norm<mb::WithResidual<mb::LayerNorm>>(*plan, stream);
}
