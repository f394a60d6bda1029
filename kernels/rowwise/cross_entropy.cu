// cross_entropy reads the logits once. Its backward pass reads them again and writes their
// gradient, softmax(logits) - target's share; it gives the rows' losses too, which cost nothing.
#include "rowwise/exponentials.cuh"
#include "rowwise/rowwise.cuh"

namespace mb {

struct Targets {
    const void *data;
    mb_rows places;
    bool wide;
    int64_t ignored;

    explicit Targets(const mb_work &work)
        : data(work.in[MB_TARGET]), places(work.rowwise.targets), wide(work.rowwise.wide_targets),
          ignored(work.rowwise.loss.ignore_index) {}

    __device__ int64_t operator[](int64_t row) const {
        const int64_t at = mb_row_start(&places, row);
        return wide ? static_cast<const int64_t *>(data)[at]
                    : static_cast<const int32_t *>(data)[at];
    }
};

template <typename T>
struct LossOperands : RowOperands<T> {
    Targets targets;
    float smoothing;
    float *losses;
    const float *grad, *count; // the second is null but for a mean
    bool grad_for_each;

    LossOperands(const mb_plan &plan, float *losses, const float *count)
        : RowOperands<T>(plan), targets(plan.work),
          smoothing(float(plan.work.rowwise.loss.smoothing)), losses(losses),
          grad(static_cast<const float *>(plan.work.in[MB_LOSS_GRAD])), count(count),
          grad_for_each(plan.work.rowwise.loss.reduction == MB_EACH) {}
};

template <bool Backward>
struct CrossEntropy {
    // Also gives how far the mean logit is below the peak, if that is needed.
    template <typename Row, typename Args>
    __device__ static auto exponentials_of(const Row &row, const Team &team, const Args &args,
                                           float &depth) {
        auto all = Exponentials<typename Row::Element>::of_slice(row, team);
        depth = args.smoothing == 0 ? 0 : team.sum<0>(row.sum([&](float x) {
            return (all.peak - x) * args.inverse_width;
        }));
        if (team.peers > 1) {
            const float4 part = team.exchange({all.peak, all.sum.x, all.sum.y, depth});
            const int64_t column = (threadIdx.x & (team.peers - 1)) * args.split.slice_width;
            const float share =
                min(args.split.slice_width, args.width - column) * args.inverse_width;
            all = all.of_row({part.x, {part.y, part.z}}, team.of_peers());
            if (args.smoothing != 0)
                depth =
                    team.of_peers().sum<0>(share > 0 ? fmaf(all.peak - part.x, share, part.w) : 0);
        }
        return all;
    }

    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &team, const Args &args) {
        const int64_t index = min(row.index, args.rows - 1), target = args.targets[index];
        [[maybe_unused]] const float grad =
            Backward ? args.grad[args.grad_for_each ? index : 0] : 0;
        [[maybe_unused]] const float count = Backward && args.count ? *args.count : 1;
        float depth;
        const auto all = exponentials_of(row, team, args, depth);

        // One thread of the slice that holds the target speaks for the row.
        const bool counts = target != args.targets.ignored;
        const bool is_class = counts && target >= 0 && target < args.width;
        const int64_t place = (is_class ? target : 0) - row.column;
        const bool speaks = row.lane == 0 && place >= 0 && place < row.width;
        const float chosen = speaks ? float(row.x[place]) : 0, kept = 1 - args.smoothing;
        if (speaks) {
            const float loss =
                logf(all.total()) + fmaf(kept, all.peak - chosen, args.smoothing * depth);
            args.losses[index] = is_class ? loss : counts ? NAN : 0;
        }
        if constexpr (Backward) {
            const float each = is_class ? grad / count : NAN, scale = each / all.total();
            const float spread = each * args.smoothing * args.inverse_width;
            __syncthreads(); // the logits may be written over
            row.template write<false, false>([&](float x, float, float) {
                return counts ? fmaf(all.term(x), scale, -spread) : 0;
            });
            __syncthreads();
            if (speaks && is_class)
                row.out[place] = fmaf(all.term(chosen) / all.total() - kept, each, -spread);
        }
    }
};

constexpr unsigned reducing_threads = 1024;

// With no losses, it gives how many rows count.
__global__ void reduce_losses(const float *losses, Targets targets, int64_t rows, bool is_mean,
                              float *out) {
    __shared__ double2 parts[reducing_threads / 32];
    double2 sums{};
    const auto across_lanes = [&] {
        for (unsigned distance = 16; distance > 0; distance /= 2)
            sums = {sums.x + __shfl_xor_sync(~0u, sums.x, distance),
                    sums.y + __shfl_xor_sync(~0u, sums.y, distance)};
    };
    wait_for_previous_kernel();
    admit_next_kernel();
#pragma unroll 4
    for (int64_t row = threadIdx.x; row < rows; row += reducing_threads)
        sums = {sums.x + (losses ? losses[row] : 0), sums.y + (targets[row] != targets.ignored)};
    across_lanes();
    if (threadIdx.x % 32 == 0)
        parts[threadIdx.x / 32] = sums;
    __syncthreads();
    sums = parts[threadIdx.x % 32];
    across_lanes();
    if (threadIdx.x == 0)
        *out = float(!losses ? sums.y : is_mean ? sums.x / sums.y : sums.x);
}

template <bool Backward>
cudaError_t launch_rows(const mb_plan &plan, float *losses, const float *count, void *stream) {
    return with_narrow_dtype(plan.work.dtype, [&](auto element) {
        const LossOperands<decltype(element)> args(plan, losses, count);
        return args.rows ? launch_on_rows<CrossEntropy<Backward>>(plan, args, stream) : cudaSuccess;
    });
}

} // namespace mb

int mb_launch_cross_entropy(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    const mb_work &work = plan->work;
    float *const room =
        workspace ? static_cast<float *>(workspace) + MB_MAILBOX_BYTES / sizeof(float) : nullptr;
    const auto reduce = [&](const float *losses, float *out) {
        return launch(reduce_losses, {1, reducing_threads, 0, plan->dependent_launch}, stream,
                      losses, Targets(work), work.numel / work.width,
                      work.rowwise.loss.reduction == MB_MEAN, out);
    };
    if (work.op == MB_CROSS_ENTROPY_BACKWARD) {
        const cudaError_t error = room ? reduce(nullptr, room) : cudaSuccess;
        return error ? error
                     : launch_rows<true>(*plan, static_cast<float *>(work.out[1]), room, stream);
    }
    float *const out = static_cast<float *>(work.out[0]);
    const cudaError_t error = launch_rows<false>(*plan, room ? room : out, nullptr, stream);
    return error || !room ? error : reduce(room, out);
}
