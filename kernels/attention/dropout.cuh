// Dropout's mask. Each weight's draw depends only on the seed, the head, the query and the key, so
// it is the same in every variant; docs/attention.md gives the rule.
#pragma once

#include "attention/problem.cuh"

namespace mb {

// Philox4x32 (Salmon et al., 2011), with the seven rounds at which it passes BigCrush.
__device__ inline uint4 philox(uint4 counter, uint64_t seed) {
    uint32_t low = seed, high = seed >> 32;
#pragma unroll
    for (int round = 0; round < 7; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
        const uint64_t first = uint64_t{0xD2511F53} * counter.x,
                       second = uint64_t{0xCD9E8D57} * counter.z;
        counter = {uint32_t(second >> 32) ^ counter.y ^ low, uint32_t(second),
                   uint32_t(first >> 32) ^ counter.w ^ high, uint32_t(first)};
    }
    return counter;
}

// Ones in each half that reaches the threshold: __vcmpgeu2, in four instructions and not seven. The
// top bits decide, or where they are alike, a subtraction of the lower fifteen.
__device__ inline uint32_t kept_of(uint32_t draws, const Attention &p) {
    const uint32_t tops = 0x80008000, least = p.threshold * 0x10001;
    return spread_top_bits(majority(draws, ~least, (draws | tops) - (least & ~tops)));
}

// For each rounded pair of a warp's weights, ones over those that are kept. One call of the
// generator serves the eight that a lane has among 32 keys of a row.
template <int Words>
__device__ inline void draw_masks(uint32_t (&masks)[Words], const Attention &p,
                                  const QueryTile &tile, int top, int first_key, uint32_t replay) {
    const unsigned head = tile.batch * p.heads + tile.head, lane = lane_index();
#pragma unroll
    for (int call = 0; call < Words / 4; call++) {
        const unsigned half = call % 2, run = call / 2;
        const uint4 drawn = philox(
            {first_key / 8U + 4 * run + lane % 4, top + lane / 4 + 8 * half, head, replay}, p.seed);
        const uint32_t draws[] = {drawn.x, drawn.y, drawn.z, drawn.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            masks[8 * run + 2 * i + half] = kept_of(draws[i], p);
    }
}

// The same where a warp's rows are 16 keys, for eight queries of head number `head`.
__device__ inline void draw_turned_masks(uint32_t *masks, const Attention &p, unsigned head,
                                         unsigned top_key, unsigned first_query, uint32_t replay) {
    const unsigned lane = lane_index();
    const uint4 drawn =
        philox({top_key / 32 * 4 + lane % 4, first_query + lane / 4, head, replay}, p.seed);
    masks[0] = transposed(kept_of(top_key % 32 ? drawn.z : drawn.x, p));
    masks[1] = transposed(kept_of(top_key % 32 ? drawn.w : drawn.y, p));
}

template <int Words>
__device__ inline void drop(uint32_t (&weights)[Words], const uint32_t (&masks)[Words]) {
#pragma unroll
    for (int i = 0; i < Words; i++)
        weights[i] &= masks[i];
}

} // namespace mb
