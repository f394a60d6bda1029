// layer_norm and rms_norm. Each reads x once and writes the result once.
#include "rowwise/norms.cuh"

int mb_launch_norm(const mb_plan *plan, void *, void *stream) {
    return plan->work.op == MB_LAYER_NORM ? mb::launch_norm<mb::LayerNorm>(*plan, stream)
                                          : mb::launch_norm<mb::RmsNorm>(*plan, stream);
}
