// wgmma: attention for Hopper, with the softmax hidden behind the tensor cores.
//
// A block stays on its SM and walks through tiles. Two producer threads fetch by TMA. Two consumer
// warpgroups take 64 queries each, and take turns: while one's products run, the other does its
// softmax. A turn issues two products, this block of keys' scores and the last one's weights times
// V, and so the softmax also overlaps the second. The pairing carries on from one tile into the
// next, so the tensor cores do not drain between tiles.
//
// A tile's keys go last block first, since only that one can need a mask, unless the kernel is
// `Ranged`: then the keys have a range of their own, or the causal edge is anywhere.
#include "attention/dropout.cuh"
#include "attention/head_map.cuh"
#include "attention/head_tile.cuh"
#include "attention/softmax.cuh"
#include "common/ptx_wgmma.cuh"

namespace mb {

constexpr int side = MB_BLOCK_SIDE, stages = MB_ATTENTION_STAGES;
constexpr int consumer_warps = side / slab_rows, consumer_threads = 32 * consumer_warps;
static_assert(MB_WGMMA_KEYS == side, "or the causal edge would cross two blocks of keys");

struct HeadMaps {
    CUtensorMap q, k, v, out;
};

struct Rings {
    Ring<stages> q, k, v;
};

// Shared memory, in buffers of 128 rows: a ring each for Q, K and V, then the output's slabs.
template <int Dim>
struct Buffers {
    static constexpr int panels = Dim / 64, panel_bytes = side * MB_ROW_BYTES,
                         bytes = panels * panel_bytes;

    __device__ static Panel at(int number) { return {first_panel() + number * bytes}; }
    __device__ static Panel q(int stage) { return at(stage); }
    __device__ static Panel k(int stage) { return at(stages + stage); }
    __device__ static Panel v(int stage) { return at(2 * stages + stage); }
    __device__ static Panel out() { return at(3 * stages); }
};

template <bool Ranged>
struct Walk {
    const Attention &p;
    unsigned index = blockIdx.x * p.tiles_per_turn;

    __device__ QueryTile tile() const {
        const auto [head, within] = p.by_tiles_per_head.into(index);
        return p.tile<side, Ranged>(head, mb_zigzag(head, within, p.tiles_per_head));
    }

    __device__ bool advance() {
        index = mb_next_query_tile(index, p.tiles_per_turn, gridDim.x);
        return index < p.tiles;
    }
};

__device__ inline int first_block(const QueryTile &tile) {
    return tile.range.first & -side;
}

// A tile with no keys still has a block, all hidden.
template <bool Ranged>
__device__ inline int last_block(const QueryTile &tile) {
    return Ranged ? max((tile.end - 1) & -side, first_block(tile)) : (tile.end - 1) & -side;
}

// Before the wait, while DRAM is idle. L2 is coherent, so this leaves nothing stale if the last
// kernel is still writing q or k. But it may also be writing the key range, which is not read yet.
template <int Dim, bool Ranged>
__device__ void prefetch_first_step(const HeadMaps &maps, const Attention &p) {
    const QueryTile tile = Walk<false>{p}.tile();
    prefetch_rows<Dim>(maps.q, p.q, tile.first_query, tile.head, tile.batch);
    if (!Ranged)
        prefetch_rows<Dim>(maps.k, p.k, last_block<false>(tile), tile.key_head, tile.batch);
}

// One warp fetches Q and K, and another V, so that neither waits for the other's ring. Its first
// thread does it alone, except for a block that TMA would fill from outside the range.
template <typename T, int Dim, bool Ranged, bool Values>
__device__ void produce(const HeadMaps &maps, const Attention &p, Rings &rings) {
    using Memory = Buffers<Dim>;
    const mb_heads &array = Values ? p.v : p.k;
    Ring<stages> &ring = Values ? rings.v : rings.k;
    const bool leads = is_elected();
    if (!Ranged && !leads)
        return;
    Walk<Ranged> walk{p};
    Turn tile_turn, turn;
    do {
        const QueryTile tile = walk.tile();
        if (!Values && leads) {
            fetch_rows<side, Dim>(Memory::q(tile_turn.stage), maps.q, p.q,
                                  rings.q.claim(tile_turn, Memory::bytes), tile.first_query,
                                  tile.head, tile.batch);
            tile_turn.advance(stages);
        }
        for (int key = last_block<Ranged>(tile); key >= first_block(tile); key -= side) {
            const Panel buffer = Values ? Memory::v(turn.stage) : Memory::k(turn.stage);
            const mb_keys range = tile.range;
            if (Ranged && (key < range.first || min(key + side, p.keys) > range.end)) {
                __syncwarp();
                ring.wait_until_free(turn);
                HeadTile<T, side, Dim>{buffer}.template request_packs<32, 1>(
                    {array, tile.batch, tile.key_head, range.first, range.end, p.dim}, key,
                    lane_index());
                commit_copies();
                wait_for_copies<0>();
                fence_for_tma();
                __syncwarp();
                if (leads)
                    barrier_arrive(ring.filled + turn.stage);
            } else if (leads) {
                fetch_rows<side, Dim>(buffer, Values ? maps.v : maps.k, array,
                                      ring.claim(turn, Memory::bytes), key, tile.key_head,
                                      tile.batch);
            }
            turn.advance(stages);
        }
    } while (walk.advance());
}

template <typename T, int Dim, bool Drops, bool Ranged>
struct Consumer {
    using Memory = Buffers<Dim>;
    const HeadMaps &maps;
    const Attention &p;
    Rings &rings;
    const int warp, warpgroup = warp / 4;
    const uint32_t replay = Drops ? p.replay_number() : 0;
    Turn q_turn, k_turn, v_turn;
    Softmax softmax;
    float scores[side / 2], sums[Dim / 2];
    uint32_t weights[side / 4], masks[side / 4];
    // Q in registers spares shared memory a third of the scores' reads. Only narrow heads gain.
    static constexpr bool holds_queries = Dim == 64;
    uint32_t queries[Dim / 4];

    __device__ void take_turn() const { sync_part_of_block(1 + warpgroup, consumer_threads); }
    __device__ void end_turn() const { signal_part_of_block(2 - warpgroup, consumer_threads); }

    __device__ void open_tile() {
        rings.q.wait(q_turn);
        if constexpr (holds_queries) {
#pragma unroll
            for (int step = 0; step < Dim / 16; step++)
                load_matrices(queries + 4 * step,
                              Memory::q(q_turn.stage).down(slab_rows * warp).square(step));
            pin(queries);
        }
    }

    __device__ void start_scores() {
        [[maybe_unused]] const uint64_t q =
            describe_panels(Memory::q(q_turn.stage).down(64 * warpgroup).start);
        const uint64_t k = describe_panels(Memory::k(k_turn.stage).start);
        pin(scores);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < Dim / 16; step++) {
            const int moved = (step / 4 * Memory::panel_bytes + step % 4 * 16 * sizeof(T)) / 16;
            if constexpr (holds_queries)
                wgmma<T, false>(scores, queries + 4 * step, k + moved, step > 0);
            else
                wgmma<T, false>(scores, q + moved, k + moved, step > 0);
        }
        wgmma_commit();
    }

    __device__ void start_sums(bool add) {
        const uint64_t v = describe_panels(Memory::v(v_turn.stage).start, Memory::panel_bytes);
        rings.v.wait(v_turn);
        pin(sums);
        pin(weights);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < side / 16; step++)
            wgmma<T, true>(sums, weights + 4 * step, v + step * MB_ROW_BYTES, add || step > 0);
        wgmma_commit();
    }

    __device__ void finish_sums() {
        wgmma_wait<0>();
        pin(sums);
        pin(weights);
        rings.v.release(v_turn.stage);
        v_turn.advance(stages);
    }

    // One block of keys, up to its weights. If `Paired`, the last block's weights meet V meanwhile,
    // and `add` says whether they were not their tile's first.
    template <bool Opens, bool Paired>
    __device__ void step(const QueryTile &tile, int first_key, bool add) {
        const int top = tile.first_query + slab_rows * warp;
        rings.k.wait(k_turn);
        take_turn();
        start_scores();
        if constexpr (Paired)
            start_sums(add);
        end_turn();
        if constexpr (Drops) { // while the warp has nothing else to do
            draw_masks(masks, p, tile, top, first_key, replay);
            pin(masks);
        }
        wgmma_wait<Paired>();
        pin(scores);
        rings.k.release(k_turn.stage);
        k_turn.advance(stages);

        apply_sign(scores, p);
        if constexpr (Opens)
            softmax = {};
        if constexpr (Opens || Ranged)
            hide_keys(scores, first_key, tile.range, top);
        // ptxas lifts the wait for the sums to just after the softmax's last branch. A wide head's
        // sums take long, so there one row's weights are made before that. Dropout gains too.
        softmax.absorb<Dim == 64 && !Drops ? 2 : 1>(scores, p.rate);
        pin(scores);
        if constexpr (Paired)
            finish_sums();
        round_sums<T>(weights, scores);
        if constexpr (Drops)
            drop(weights, masks);
    }

    __device__ void store(const QueryTile &tile, const float (&factors)[2]) {
        const Panel slabs = Memory::out().down(slab_rows * Memory::panels * warp);
        const int top = tile.first_query + slab_rows * warp;
        if (is_elected())
            wait_for_stores<0>();
        __syncwarp();
        scale_rows(sums, factors);
#pragma unroll
        for (int i = 0; i < Memory::panels; i++) {
            uint32_t words[slab_words];
            round_sums<T>(words, sums + slab_sums * i);
            stage_slab(slabs.down(slab_rows * i), words);
        }
        fence_for_tma();
        __syncwarp();
        if (top < p.queries && is_elected())
            for (int i = 0; i < Memory::panels; i++)
                store_box(maps.out, slabs.down(slab_rows * i).start, 64 * i, top, tile.head,
                          tile.batch);
        __syncwarp();
    }

    __device__ void run() {
        Walk<Ranged> walk{p};
        QueryTile tile = walk.tile();
        float factors[2];
        if (warpgroup == 1)
            end_turn();
        open_tile();
        step<true, false>(tile, last_block<Ranged>(tile), false);
        for (;;) {
            bool add = false;
#pragma unroll 1
            for (int key = last_block<Ranged>(tile) - side; key >= first_block(tile);
                 key -= side, add = true) {
                step<false, true>(tile, key, add);
                scale_rows(sums, softmax.shrink);
            }
            rings.q.release(q_turn.stage);
            q_turn.advance(stages);
            softmax.finish(factors, p, tile, tile.first_query + slab_rows * warp);
            if (!walk.advance())
                break;
            const QueryTile next = walk.tile();
            open_tile();
            step<true, true>(next, last_block<Ranged>(next), add);
            store(tile, factors);
            tile = next;
        }
        start_sums(last_block<Ranged>(tile) > first_block(tile));
        if (warpgroup == 0)
            take_turn(); // the one that the other warpgroup's last step offered
        finish_sums();
        store(tile, factors);
        wait_for_stores<0>();
    }
};

template <typename T, int Dim, bool Drops, bool Ranged>
__global__ void __launch_bounds__(consumer_threads + warpgroup_threads, 1)
    attend_by_wgmma(const __grid_constant__ HeadMaps maps, const __grid_constant__ Attention p) {
#if MB_HAS_WGMMA
    __shared__ Rings rings;
    const int warp = warp_index();
    if (warp < 3) {
        (warp == 0 ? rings.q : warp == 1 ? rings.k : rings.v).init(stages, consumer_warps);
    } else if (threadIdx.x == consumer_threads) {
        prefetch_map(maps.q);
        prefetch_map(maps.k);
        prefetch_map(maps.v);
    }
    __syncthreads();
    if (warp == consumer_warps && is_elected())
        prefetch_first_step<Dim, Ranged>(maps, p);
    wait_for_previous_kernel();
    admit_next_kernel();
    p.note_replay();
    if (warp >= consumer_warps) {
        shrink_registers<40>();
        if (warp == consumer_warps)
            produce<T, Dim, Ranged, false>(maps, p, rings);
        else if (warp == consumer_warps + 1)
            produce<T, Dim, Ranged, true>(maps, p, rings);
    } else {
        grow_registers<232>();
        Consumer<T, Dim, Drops, Ranged>{maps, p, rings, warp}.run();
    }
#endif
}

inline cudaError_t describe_operands(HeadMaps &maps, const Attention &p) {
    cudaError_t error = describe_heads(maps.q, p, p.q, p.queries, p.heads, side);
    error = error ? error : describe_heads(maps.k, p, p.k, p.keys, p.key_heads, side);
    error = error ? error : describe_heads(maps.v, p, p.v, p.keys, p.key_heads, side);
    return error ? error : describe_heads(maps.out, p, p.out, p.queries, p.heads, slab_rows);
}

} // namespace mb

int mb_launch_attention_wgmma(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    const Attention p(*plan, replay_counter(*plan, workspace));
    HeadMaps maps;
    if (const cudaError_t error = describe_operands(maps, p))
        return error;
    return with_attention<128>(plan->work.dtype, p, [&](auto element, auto dim, auto drops) {
        using T = decltype(element);
        return launch(p.is_ranged() ? attend_by_wgmma<T, dim, drops, true>
                                    : attend_by_wgmma<T, dim, drops, false>,
                      shape_of(*plan), stream, maps, p);
    });
}
