// add_rms_norm: sum = x + residual, and rms_norm(sum). It reads both inputs once and writes both
// results once: four passes, where an add and then a norm make five.
#include "rowwise/norms.cuh"

int mb_launch_add_rms_norm(const mb_plan *plan, void *, void *stream) {
    return mb::launch_norm<mb::WithResidual<mb::RmsNorm>>(*plan, stream);
}
