// A captured launch keeps its seed. So where the caller gave none, the replays are counted, and the
// count joins the seed.
#include "attention/problem.cuh"

namespace mb {

__global__ void count_replay(uint32_t *count) {
    wait_for_previous_kernel();
    admit_next_kernel();
    ++*count;
}

} // namespace mb

int mb_launch_count_replay(const mb_plan *plan, void *workspace, void *stream) {
    return mb::launch(mb::count_replay, {1, 1, 0, plan->dependent_launch}, stream,
                      mb::replay_counter(*plan, workspace));
}
