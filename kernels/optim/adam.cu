// Adam and AdamW. An element reads its parameter, gradient and two moments, and writes all but the
// gradient: 28 bytes in float32. AMSGrad also keeps the largest second moment.
//
// One launch covers many tensors: each block finds its own in a table, and does one pack a thread.
// Step counts live on the device, so a GradScaler can skip a step without the host knowing.
#include <cmath>

#include "common/launch.cuh"
#include "common/ptx.cuh"

namespace mb {

struct AdamTensor {
    void *param, *grad, *exp_avg, *exp_avg_sq, *max_exp_avg_sq;
    float *step;
    int64_t numel;
};

// It travels in a launch's parameters, so it needs no upload.
struct AdamTable {
    int count;
    uint32_t first_block[MB_ADAM_TENSORS + 1];
    AdamTensor tensors[MB_ADAM_TENSORS];
};

inline AdamTable table_of(const mb_work &work, int64_t tile) {
    AdamTable table{};
    table.count = static_cast<int>(work.list_length);
    for (int i = 0; i < table.count; i++) {
        const mb_work &item = work.list[i];
        const auto at = [&](int place) { return const_cast<void *>(item.in[place]); };
        table.tensors[i] = {
            at(MB_PARAM),      at(MB_GRAD),           at(MB_EXP_AVG),
            at(MB_EXP_AVG_SQ), at(MB_MAX_EXP_AVG_SQ), static_cast<float *>(at(MB_STEP)),
            item.numel};
        table.first_block[i + 1] = table.first_block[i] + (item.numel + tile - 1) / tile;
    }
    return table;
}

struct AdamRule {
    float lr, eps, beta2, rest1, rest2, log_beta1, log_beta2, sign, l2, shrink;
    const float *grad_scale, *found_inf, *lr_factor;

    // What is near 1 is taken from it here, in double.
    AdamRule(const mb_adam &s, const void *const *inputs)
        : lr(s.lr), eps(s.eps), beta2(s.beta2), rest1(1 - s.beta1), rest2(1 - s.beta2),
          log_beta1(std::log(s.beta1)), log_beta2(std::log(s.beta2)), sign(s.maximize ? -1 : 1),
          l2(s.decoupled ? 0 : s.weight_decay), shrink(s.decoupled ? s.lr * s.weight_decay : 0),
          grad_scale(static_cast<const float *>(inputs[MB_GRAD_SCALE])),
          found_inf(static_cast<const float *>(inputs[MB_FOUND_INF])),
          lr_factor(static_cast<const float *>(inputs[MB_LR_FACTOR])) {}

    __device__ bool skips() const { return found_inf && *found_inf != 0; }

    struct Step {
        float size, shrink, root_correction, grad_scale;
    };

    __device__ Step at(float step) const {
        const float factor = lr_factor ? *lr_factor : 1;
        return {lr * factor / -expm1f(step * log_beta1), shrink * factor,
                sqrtf(-expm1f(step * log_beta2)), grad_scale ? *grad_scale : 1};
    }

    // Leaves `g` unscaled, as a GradScaler expects to find it.
    // Without AMSGrad, `most` is `v` itself.
    __device__ void update(Step step, float &p, float &g, float &m, float &v, float &most) const {
        if (grad_scale)
            g /= step.grad_scale;
        const float gradient = l2 != 0 ? fmaf(l2, p, sign * g) : sign * g;
        m = rest1 < 0.5f ? fmaf(rest1, gradient - m, m) : fmaf(rest1 - 1, gradient - m, gradient);
        v = fmaf(rest2 * gradient, gradient, beta2 * v);
        most = most > v || isnan(most) ? most : v;
        if (shrink != 0)
            p = fmaf(-step.shrink, p, p);
        p = fmaf(-step.size, m / (sqrtf(most) / step.root_correction + eps), p);
    }
};

// A launch of its own, because every block of the next reads the counts.
__global__ void count_steps(const __grid_constant__ AdamTable table, AdamRule rule) {
    wait_for_previous_kernel();
    admit_next_kernel();
    if (threadIdx.x < table.count && !rule.skips())
        *table.tensors[threadIdx.x].step += 1;
}

__device__ inline int tensor_of_block(const AdamTable &table) {
    int low = 0;
#pragma unroll
    for (int stride = 128; stride > 0; stride /= 2)
        if (low + stride < table.count && table.first_block[low + stride] <= blockIdx.x)
            low += stride;
    static_assert(MB_ADAM_TENSORS <= 256);
    return low;
}

template <typename T, bool Amsgrad>
__global__ void __launch_bounds__(MB_ADAM_THREADS)
    adam(const __grid_constant__ AdamTable table, AdamRule rule) {
    constexpr int n = Pack<T>::size, tile = MB_ADAM_THREADS * n, kept = 4 + Amsgrad;
    enum { P, G, M, V };
    const int index = tensor_of_block(table);
    const AdamTensor &tensor = table.tensors[index];
    const int64_t first = int64_t{blockIdx.x - table.first_block[index]} * tile;
    const int count = min(int64_t{tile}, tensor.numel - first);
    T *const arrays[] = {
        static_cast<T *>(tensor.param) + first, static_cast<T *>(tensor.grad) + first,
        static_cast<T *>(tensor.exp_avg) + first, static_cast<T *>(tensor.exp_avg_sq) + first,
        static_cast<T *>(tensor.max_exp_avg_sq) + first};
    // A tensor's last tile, or one that starts off a pack, goes by single coalesced elements.
    bool whole = count == tile;
#pragma unroll
    for (int k = 0; k < kept; k++)
        whole &= elements_before_pack(arrays[k]) == 0;

    wait_for_previous_kernel();
    admit_next_kernel();
    if (rule.skips())
        return;
    const float steps = *tensor.step;
    Pack<T> packs[kept] = {};
    if (whole) {
#pragma unroll
        for (int k = 0; k < kept; k++)
            packs[k] = PackReader<T, false>::starting_at(arrays[k])[threadIdx.x];
    } else {
#pragma unroll
        for (int i = 0; i < kept * n; i++)
            if (const int at = i % n * MB_ADAM_THREADS + threadIdx.x; at < count)
                packs[i / n].element[i % n] = arrays[i / n][at];
    }
    const AdamRule::Step step = rule.at(steps);
    Floats<T> values[kept];
#pragma unroll
    for (int k = 0; k < kept; k++)
        values[k] = Floats<T>::of(packs[k]);
#pragma unroll
    for (int i = 0; i < n; i++)
        rule.update(step, values[P].value[i], values[G].value[i], values[M].value[i],
                    values[V].value[i], values[kept - 1].value[i]);
#pragma unroll
    for (int k = 0; k < kept; k++) {
        if (k == G && !rule.grad_scale)
            continue;
        const Pack<T> pack = values[k].rounded();
        if (whole)
            store_pack(arrays[k], threadIdx.x, pack);
#pragma unroll
        for (int i = 0; i < n; i++)
            if (const int at = i * MB_ADAM_THREADS + threadIdx.x; !whole && at < count)
                arrays[k][at] = pack.element[i];
    }
}

} // namespace mb

int mb_launch_adam(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_narrow_dtype(plan->work.dtype, [&](auto element) {
        using T = decltype(element);
        const AdamRule rule(plan->work.adam, plan->work.in);
        const AdamTable table = table_of(plan->work, MB_ADAM_THREADS * Pack<T>::size);
        const Shape counting{1, MB_ADAM_TENSORS, 0, plan->dependent_launch};
        const cudaError_t error = launch(count_steps, counting, stream, table, rule);
        if (error || table.first_block[table.count] == 0)
            return error;
        return launch(plan->work.in[MB_MAX_EXP_AVG_SQ] ? adam<T, true> : adam<T, false>,
                      shape_of(*plan), stream, table, rule);
    });
}
