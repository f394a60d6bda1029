// What the variants of attention share: the problem, and the tiles of queries that it is cut in.
//
// softmax(scale q k') v must move only q, k, v and the output. A tile of queries meets the keys a
// block at a time, and its scores never leave the registers.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "common/slab.cuh"

namespace mb {

struct QueryTile {
    int batch, head, key_head;
    int first_query;
    mb_keys range;
    int end; // of the keys that any of its queries may see
};

struct Attention : mb_attention {
    // A score's weight is exp2(rate sign score). The rate is positive, so that the largest of
    // `sign score` has the largest weight; the sign is 1, -1 or 0.
    float rate, sign;
    float boost;             // of the weights that dropout keeps
    uint32_t threshold;      // below which a 16-bit draw drops its weight
    const uint32_t *replays; // so far, of the graph that this is in; or null
    int tiles_per_head, tiles_per_turn;
    unsigned tiles;
    Divisor by_tiles_per_head, by_heads, by_group;

    Attention(const mb_plan &plan, const void *replays)
        : mb_attention(plan.work.attention), rate(std::abs(scale) * M_LOG2E),
          sign(rate < FLT_MIN ? 0
               : scale < 0    ? -1
                              : 1),
          boost(1 / (1 - dropout)), threshold(std::fmin(std::nearbyint(dropout * 65536), 65535)),
          replays(static_cast<const uint32_t *>(replays)),
          tiles_per_head(tiles_in(queries, std::max(plan.tiling.rows, 1))),
          tiles_per_turn(plan.tiling.tiles_per_turn),
          tiles(unsigned(tiles_per_head) * batch * heads), by_tiles_per_head(tiles_per_head),
          by_heads(heads), by_group(heads / std::max(key_heads, 1)) {
        rate = sign ? rate : 1;
    }

    bool is_ranged() const { return key_range || aligns_last; }

    template <bool Ranged = true>
    __device__ mb_keys range_of(int batch) const {
        if (!Ranged)
            return {0, keys, causal ? 1 : keys};
        return mb_keys_within(this, key_range ? key_range[2 * batch] : 0,
                              key_range ? key_range[2 * batch + 1] : keys);
    }

    // `position` counts a head's tiles from its first query.
    template <int Side, bool Ranged = true>
    __device__ QueryTile tile(unsigned head_number, int position) const {
        const auto [batch, head] = by_heads.into(head_number);
        const int first = position * Side;
        const mb_keys range = range_of<Ranged>(batch);
        return {int(batch), int(head), int(by_group.into(head).quotient),
                first,      range,     mb_keys_end(range, first + Side - 1)};
    }

    __device__ uint32_t replay_number() const { return replays ? *replays : 0; }

    // For the backward pass.
    __device__ void note_replay() const {
        if (replay && blockIdx.x == 0 && threadIdx.x == 0)
            *replay = replay_number();
    }
};

inline uint32_t *replay_counter(const mb_plan &plan, void *workspace) {
    return plan.counts_replays && plan.in_graph ? static_cast<uint32_t *>(workspace) : nullptr;
}

// Calls `visit` with a value of the element type, and the padded head size and whether any weight
// is dropped, as constants.
template <int Widest, typename Visit>
cudaError_t with_attention(mb_dtype dtype, const Attention &problem, Visit visit) {
    return with_16_bit_dtype(dtype, [&](auto element) {
        return with_flag(problem.threshold > 0, [&](auto drops) {
            return problem.dim <= 64 ? visit(element, std::integral_constant<int, 64>{}, drops)
                   : problem.dim <= 128
                       ? visit(element, std::integral_constant<int, 128>{}, drops)
                       : visit(element, std::integral_constant<int, Widest>{}, drops);
        });
    });
}

} // namespace mb
