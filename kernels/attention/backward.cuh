// What the kernels of the backward pass share. With P for the weights, which are made again from
// the forward pass's statistics, G for the result's gradient, and D for each row's result times G:
//
//   S = P (G v' - D)      v's gradient is P' G      k's is scale S' q      q's is scale S k
//
// A block keeps a block of keys, and their gradients, and meets every query that sees them. So its
// scores are turned: a warp's rows are 16 keys. The queries' gradients are added up in the scratch,
// atomically, in float32, a slab at a time and as the tensor cores hold it.
#pragma once

#include <climits>

#include "attention/dropout.cuh"
#include "attention/head_tile.cuh"

namespace mb {

// Of two neighbouring queries.
struct alignas(16) Terms {
    float2 statistics, along; // the second is D
};

struct Gradient : Attention {
    mb_heads grad, of_q, of_k, of_v;
    int panels, padded_queries, group, key_blocks, band;
    float *sums;
    Terms *terms;

    explicit Gradient(const mb_plan &plan)
        : Attention(plan, plan.work.attention.replay), grad(plan.work.attention_gradient.grad),
          of_q(plan.work.attention_gradient.of_q), of_k(plan.work.attention_gradient.of_k),
          of_v(plan.work.attention_gradient.of_v), panels(tiles_in(dim, MB_PANEL_WIDTH)),
          padded_queries(tiles_in(queries, MB_BLOCK_SIDE) * MB_BLOCK_SIDE),
          group(heads / std::max(key_heads, 1)), key_blocks(tiles_in(keys, plan.tiling.rows)),
          band(plan.tiling.band), sums(plan.work.attention_gradient.scratch),
          terms(reinterpret_cast<Terms *>(sums + int64_t{batch} * heads * padded_queries * panels *
                                                     MB_PANEL_WIDTH)) {}

    // Heads are numbered across the batch.
    __device__ float *slab_at(unsigned head, int top, int panel) const {
        const int64_t row = (int64_t{head} * padded_queries + top) / slab_rows;
        return sums + (row * panels + panel) * (32 * slab_sums);
    }

    __device__ Terms *terms_at(unsigned head, int query) const {
        return terms + (int64_t{head} * padded_queries + query) / 2;
    }
};

__device__ inline void add_slab(float *slab, const float (&sums)[slab_sums]) {
#pragma unroll
    for (int i = 0; i < slab_sums; i += 4) {
        float *const quad = slab + 32 * i + 4 * lane_index();
#if __CUDA_ARCH__ >= 900
        atomicAdd(reinterpret_cast<float4 *>(quad),
                  {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
#else
#pragma unroll
        for (int j = 0; j < 4; j++)
            atomicAdd(quad + j, sums[i + j]);
#endif
    }
}

// A block's keys, and its way through the queries: each block of them in every head of the group,
// from the last. So all of a head's blocks start together, and find each other's reads in L2.
template <int Keys, int Queries>
struct KeyTile {
    int batch, key_head, first_key;
    mb_keys range;
    int lowest, query; // the first queries of the last block, and of the present one
    int member = 0;    // of the group

    __device__ KeyTile(const Gradient &p, unsigned index) {
        const mb_tile tile = mb_key_tile_at(index, p.batch * p.key_heads, p.key_blocks, p.band);
        batch = unsigned(tile.row) / p.key_heads;
        key_head = unsigned(tile.row) % p.key_heads;
        first_key = tile.column * Keys;
        range = p.range_of(batch);
        const int key = max(first_key, range.first), seer = max(key - range.lead + 1, 0);
        const bool is_seen = key < min(first_key + Keys, range.end) && seer < p.queries && p.group;
        query = (p.queries - 1) & -Queries;
        lowest = is_seen ? seer & -Queries : INT_MAX;
    }

    __device__ bool has_queries() const { return query >= lowest; }
    __device__ int head(const Gradient &p) const { return key_head * p.group + member; }
    __device__ unsigned head_number(const Gradient &p) const { return batch * p.heads + head(p); }

    __device__ void advance(const Gradient &p) {
        if (++member == p.group) {
            member = 0;
            query -= Queries;
        }
    }

    template <typename T>
    __device__ HeadRows<T> rows_of(const Gradient &p, const mb_heads &array) const {
        return {array, batch, key_head, range.first, range.end, p.dim};
    }

    // Scores become weights. `top` is the warp's first key.
    __device__ void weigh(float (&scores)[Queries / 2], const Gradient &p, const Terms *terms,
                          int top) const {
        const float rate = p.rate * p.sign;
#pragma unroll
        for (int i = 0; i < Queries / 2; i += 4) {
            const float2 own = terms[i + lane_index() % 4].statistics;
#pragma unroll
            for (int j = 0; j < 4; j++)
                scores[i + j] = quick_exp2(fmaf(scores[i + j], rate, j % 2 ? -own.y : -own.x));
        }
        if (top >= range.first && top + slab_rows <= mb_keys_end(range, query))
            return;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int key = top + lane_index() / 4 + 8 * half;
            const int seer = key < range.first || key >= range.end
                                 ? INT_MAX
                                 : key - range.lead + 1 - query - lane_index() % 4 * 2;
#pragma unroll
            for (int i = 0; i < Queries / 4; i++)
                if (i / 2 * 8 + i % 2 < seer)
                    scores[i / 2 * 4 + 2 * half + i % 2] = 0;
        }
    }

    // From the weights and G v', gives the kept weights and S, rounded.
    template <typename T, bool Drops>
    __device__ void find_slopes(uint32_t (&kept)[Queries / 4], uint32_t (&slopes)[Queries / 4],
                                const float (&weights)[Queries / 2],
                                const float (&pulls)[Queries / 2], const Gradient &p,
                                const Terms *terms, int top, uint32_t replay) const {
#pragma unroll
        for (int i = 0; i < Queries / 2; i += 4) {
            const float2 along = terms[i + lane_index() % 4].along;
            uint32_t masks[] = {~0U, ~0U};
            if constexpr (Drops)
                draw_turned_masks(masks, p, head_number(p), top, query + 2 * i, replay);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const float *weight = weights + i + 2 * half, *pull = pulls + i + 2 * half;
                const auto passed = [&](int j) {
                    return !Drops ? pull[j] : masks[half] >> 16 * j & 1 ? pull[j] * p.boost : 0;
                };
                kept[i / 2 + half] = round_pair<T>(weight[0], weight[1]) & masks[half];
                slopes[i / 2 + half] = round_pair<T>(weight[0] * (passed(0) - along.x),
                                                     weight[1] * (passed(1) - along.y));
            }
        }
    }

    template <typename T, int Count>
    __device__ void store(float (&of_keys)[Count], float (&of_values)[Count], const Gradient &p,
                          Panel staging, int top, int left) const {
#pragma unroll
        for (int i = 0; i < Count; i++) {
            of_keys[i] *= float(p.scale);
            of_values[i] *= p.boost;
        }
        store_rows<T>(of_keys, staging, p.of_k, batch, key_head, top, p.keys, left, p.dim);
        store_rows<T>(of_values, staging, p.of_v, batch, key_head, top, p.keys, left, p.dim);
    }
};

} // namespace mb
