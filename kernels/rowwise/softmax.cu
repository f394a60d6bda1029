// softmax: exp(x - max) / sum. Each exponential is taken twice, which is cheaper than keeping it.
// Its gradient is result * (gradient - sum(result * gradient)).
#include "rowwise/exponentials.cuh"
#include "rowwise/rowwise.cuh"

namespace mb {

struct Softmax {
    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &team, const Args &) {
        using T = typename Row::Element;
        auto all = Exponentials<T>::of_slice(row, team);
        if (team.peers > 1) {
            const float4 part = team.exchange({all.peak, all.sum.x, all.sum.y});
            all = all.of_row({part.x, {part.y, part.z}}, team.of_peers());
        }
        const float total = all.total(), rest = all.sum.y - (total - all.sum.x);
        const float scale = 1 / total;
        row.template write<false, false>([&](float x, float, float) {
            const float term = all.term(x), share = term * scale;
            // In float32, one correction makes the product as good as a division by the exact sum.
            return sizeof(T) == 2
                       ? share
                       : fmaf(fmaf(-share, rest, fmaf(-share, total, term)), scale, share);
        });
    }
};

struct SoftmaxGradient {
    template <typename Row, typename Args>
    __device__ static void apply(const Row &row, const Team &team, const Args &) {
        float mean = team.sum<0>(row.weighted_sum());
        if (team.peers > 1)
            mean = team.of_peers().sum<0>(team.exchange({mean}).x);
        row.template write<true, false>(
            [&](float share, float gradient, float) { return share * (gradient - mean); });
    }
};

template <>
constexpr bool is_weighted_by_second<SoftmaxGradient> = true;

} // namespace mb

int mb_launch_softmax(const mb_plan *plan, void *, void *stream) {
    return mb::launch_rowwise<mb::Softmax>(*plan, stream);
}

int mb_launch_softmax_backward(const mb_plan *plan, void *, void *stream) {
    return mb::launch_rowwise<mb::SoftmaxGradient>(*plan, stream);
}
