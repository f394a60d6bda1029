// The online softmax of a warp's 16 rows, in float32, on sums laid out as in slab.cuh. Each lane
// has part of two rows, and the four lanes of a row meet by shuffle.
#pragma once

#include "attention/problem.cuh"

namespace mb {

// Hides the keys before `first`, and from the end of each of the lane's two rows on.
template <int Count>
__device__ inline void hide_keys(float (&scores)[Count], int first_key, int first,
                                 const int (&ends)[2]) {
    const int own = first_key + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Count; i++) {
        const int key = i / 4 * 8 + i % 2;
        if (key >= ends[i / 2 % 2] - own || (first && key < first - own))
            scores[i] = -INFINITY;
    }
}

// The same for a warp's 16 queries, if any of them needs it.
template <int Count>
__device__ inline void hide_keys(float (&scores)[Count], int first_key, mb_keys range, int top) {
    const int query = top + lane_index() / 4;
    if (first_key < range.first || first_key + 2 * Count > mb_keys_end(range, top))
        hide_keys(scores, first_key, range.first,
                  {mb_keys_end(range, query), mb_keys_end(range, query + 8)});
}

template <int Count>
__device__ inline void apply_sign(float (&scores)[Count], const Attention &p) {
    if (p.sign != 1) {
#pragma unroll
        for (float &score : scores)
            score *= p.sign;
    }
}

struct Softmax {
    float largest[2] = {-INFINITY, -INFINITY};
    float total[2] = {}; // of this lane's weights only, until the end
    float shrink[2];     // what the last block did to all earlier weights

    // Turns a block of scores into weights, relative to the largest score so far. It takes `Rows`
    // of the lane's two at a time.
    template <int Rows = 2, int Count>
    __device__ void absorb(float (&scores)[Count], float rate) {
#pragma unroll
        for (int first = 0; first < 2; first += Rows)
            absorb_rows<Rows>(scores, rate, first);
    }

    template <int Rows, int Count>
    __device__ void absorb_rows(float (&scores)[Count], float rate, int first) {
        const auto each_score = [&](auto visit) {
#pragma unroll
            for (int i = 0; i < Count; i++)
                if (Rows == 2 || i / 2 % 2 == first)
                    visit(scores[i], i / 2 % 2);
        };
        float base[2], offset[2];
        bool is_far[2] = {};
#pragma unroll
        for (int half = first; half < first + Rows; half++) {
            constexpr int chains = 4 / Rows;
            float top[] = {largest[half], -INFINITY, -INFINITY, -INFINITY};
#pragma unroll
            for (int i = 0; i < Count / 2; i++)
                top[i % chains] = fmaxf(top[i % chains], scores[i / 2 * 4 + 2 * half + i % 2]);
            float all = fmaxf(top[0], top[1]);
            if (chains > 2)
                all = fmaxf(all, fmaxf(top[2], top[3]));
            all = fmaxf(all, __shfl_xor_sync(~0U, all, 1));
            all = fmaxf(all, __shfl_xor_sync(~0U, all, 2));
            base[half] = all == -INFINITY ? 0 : all;
            shrink[half] = quick_exp2((largest[half] - base[half]) * rate);
            offset[half] = base[half] * rate;
            is_far[half] = fabsf(offset[half]) > 256;
            largest[half] = all;
        }
        // One FMA a score is enough while the offset's own rounding error is harmless.
        if (__any_sync(~0U, is_far[0] || is_far[1])) {
#pragma unroll
            for (int half = first; half < first + Rows; half++) {
                base[half] = is_far[half] ? base[half] : 0;
                offset[half] = is_far[half] ? 0 : offset[half];
            }
            each_score([&](float &score, int half) { score -= base[half]; });
        }
#pragma unroll
        for (int half = first; half < first + Rows; half++)
            total[half] *= shrink[half];
        each_score([&](float &score, int half) {
            score = quick_exp2(fmaf(score, rate, -offset[half]));
            total[half] += score;
        });
    }

    __device__ float total_of(int half) const {
        const float pair = total[half] + __shfl_xor_sync(~0U, total[half], 1);
        return pair + __shfl_xor_sync(~0U, pair, 2);
    }

    // Finds what turns a row's weighted sum into its output, and keeps the statistics if they are
    // wanted. A row with no weight gives zeros, and gets no gradient.
    __device__ void finish(float (&factors)[2], const Attention &p, const QueryTile &tile,
                           int top) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float all = total_of(half);
            const int query = top + lane_index() / 4 + 8 * half;
            factors[half] = all == 0 ? 0 : p.boost * quick_reciprocal(all);
            if (p.statistics && lane_index() % 4 == 0 && query < p.queries)
                p.statistics[(int64_t{tile.batch} * p.heads + tile.head) * p.queries + query] =
                    all == 0 ? INFINITY : fmaf(largest[half], p.rate, __log2f(all));
        }
    }
};

template <int Count>
__device__ inline void scale_rows(float (&sums)[Count], const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        sums[i] *= factors[i / 2 % 2];
}

} // namespace mb
