// The backward pass for Hopper. A producer thread fetches q and G by TMA, and two consumer
// warpgroups keep 64 keys each.
//
// The queries' gradient sums over both warpgroups' keys, so S goes through shared memory, and each
// makes half of it. They do that one step late. So neither waits for the other, and they can take
// turns at the exponentials, while the other's products run.
#include "attention/backward.cuh"
#include "attention/head_map.cuh"
#include "common/ptx_wgmma.cuh"

namespace mb {

constexpr int keys = MB_WGMMA_KEYS, consumer_warps = keys / slab_rows;
constexpr int consumer_threads = 32 * consumer_warps;

struct QueryMaps {
    CUtensorMap q, grad;
};

struct Barriers {
    Ring<3> q;
    Ring<3> terms; // every thread reads them, and frees them itself; they go with q's stages
    Ring<2> grad;
    uint64_t slopes; // a phase ends when every warp has stored its S
};

// Nearly all of an SM's shared memory.
template <typename T, int Dim>
struct Buffers {
    static constexpr int queries = 128 * 64 / Dim, q_stages = 3, grad_stages = 2;
    // A warp stores S once all have stored the last, and so have done with the third last.
    static constexpr int slope_stages = 3, terms_bytes = queries / 2 * sizeof(Terms);
    using Keys = HeadTile<T, keys, Dim>;
    using Queries = HeadTile<T, queries, Dim>;
    using Slopes = HeadTile<T, keys, queries>;

    __device__ static Keys k() { return {{first_panel()}}; }
    __device__ static Keys v() { return {k().after()}; }
    __device__ static Queries q(int stage) {
        return {{v().after().start + stage * Queries::bytes}};
    }
    __device__ static Queries grad(int stage) { return q(q_stages + stage); }

    __device__ static Slopes slopes(int stage) {
        return {{grad(grad_stages).first.start + stage * Slopes::bytes}};
    }

    __device__ static Terms *terms(int stage) {
        return shared_pointer<Terms>(slopes(slope_stages).first.start + stage * terms_bytes);
    }
};

template <typename T, int Dim>
__device__ void produce(const QueryMaps &maps, const Gradient &p, Barriers &barriers) {
    using Memory = Buffers<T, Dim>;
    constexpr int queries = Memory::queries, bytes = Memory::Queries::bytes;
    Turn q_turn, grad_turn;
    for (KeyTile<keys, queries> tile(p, blockIdx.x); tile.has_queries(); tile.advance(p)) {
        uint64_t *barrier = barriers.q.claim(q_turn, bytes);
        fetch_rows<queries, Dim>(Memory::q(q_turn.stage).first, maps.q, p.q, barrier, tile.query,
                                 tile.head(p), tile.batch);
        barrier = barriers.terms.claim(q_turn, Memory::terms_bytes);
        bulk_load(Memory::terms(q_turn.stage), p.terms_at(tile.head_number(p), tile.query),
                  Memory::terms_bytes, barrier);
        fetch_rows<queries, Dim>(Memory::grad(grad_turn.stage).first, maps.grad, p.grad,
                                 barriers.grad.claim(grad_turn, bytes), tile.query, tile.head(p),
                                 tile.batch);
        q_turn.advance(Memory::q_stages);
        grad_turn.advance(Memory::grad_stages);
    }
}

template <typename T, int Dim, bool Drops>
struct Consumer {
    using Memory = Buffers<T, Dim>;
    static constexpr int queries = Memory::queries;
    const Gradient &p;
    Barriers &barriers;
    const int warp, warpgroup = warp / 4;
    KeyTile<keys, queries> tile{p, blockIdx.x};
    const int top = tile.first_key + slab_rows * warp;
    const uint32_t replay = Drops ? p.replay_number() : 0;
    Turn q_turn, grad_turn;
    int slope_stage = 0;
    uint32_t slope_lap = 1; // of the last step
    float *owed = nullptr;  // where the last step's gradient of the queries goes
    float of_keys[Dim / 2] = {}, of_values[Dim / 2] = {};

    __device__ void take_turn() const { sync_part_of_block(1 + warpgroup, consumer_threads); }
    __device__ void end_turn() const { signal_part_of_block(2 - warpgroup, consumer_threads); }

    // sums = own keys' rows times the queries' rows.
    __device__ void start_scores(float (&sums)[queries / 2], typename Memory::Keys own,
                                 typename Memory::Queries other) const {
        const uint64_t a = describe_panels(own.first.down(64 * warpgroup).start);
        const uint64_t b = describe_panels(other.first.start);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < Dim / 16; step++)
            wgmma<T, false>(sums, a + step / 4 * keys * 8 + step % 4 * 2,
                            b + step / 4 * queries * 8 + step % 4 * 2, step > 0);
        wgmma_commit();
    }

    __device__ void start_adding(float (&sums)[Dim / 2], uint32_t (&words)[queries / 4],
                                 typename Memory::Queries rows) const {
        const uint64_t b = describe_panels(rows.first.start, queries * MB_ROW_BYTES);
        pin(words);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < queries / 16; step++)
            wgmma<T, true>(sums, words + 4 * step, b + step * MB_ROW_BYTES, true);
        wgmma_commit();
    }

    // A warpgroup has half of the last step's queries, or half of their columns.
    __device__ void start_queries(float (&sums)[slab_sums]) const {
        const int stage = (slope_stage ? slope_stage : Memory::slope_stages) - 1;
        const uint64_t a =
            describe_panels(Memory::slopes(stage).panel(Dim == 64 ? warpgroup : 0).start);
        const uint64_t b = describe_panels(Memory::k().panel(Dim == 64 ? 0 : warpgroup).start);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < keys / 16; step++)
            wgmma<T, true, true>(sums, a + step * MB_ROW_BYTES, b + step * MB_ROW_BYTES, step > 0);
        wgmma_commit();
    }

    __device__ void share(const uint32_t (&slopes)[queries / 4]) const {
#pragma unroll
        for (int i = 0; i < queries / 64; i++)
            stage_slab(Memory::slopes(slope_stage).panel(i).down(slab_rows * warp),
                       slopes + slab_words * i);
        fence_for_tma();
        __syncwarp();
        if (lane_index() == 0)
            barrier_arrive(&barriers.slopes);
    }

    __device__ void step() {
        const auto q = Memory::q(q_turn.stage), grad = Memory::grad(grad_turn.stage);
        const Terms *terms = Memory::terms(q_turn.stage);
        float scores[queries / 2], pulls[queries / 2], of_queries[slab_sums];
        uint32_t kept[queries / 4], slopes[queries / 4];
        barriers.q.wait(q_turn);
        barriers.grad.wait(grad_turn);
        start_scores(scores, Memory::k(), q);
        start_scores(pulls, Memory::v(), grad);
        barriers.terms.wait(q_turn);
        wgmma_wait<1>();
        pin(scores);
        take_turn();
        tile.weigh(scores, p, terms, top);
        pin(scores);
        end_turn();
        wgmma_wait<0>();
        pin(pulls);
        tile.template find_slopes<T, Drops>(kept, slopes, scores, pulls, p, terms, top, replay);
        pin(slopes);

        start_adding(of_values, kept, grad);
        barrier_wait(&barriers.slopes, slope_lap);
        share(slopes);
        start_queries(of_queries); // in the first step it is of nothing, and goes nowhere
        start_adding(of_keys, slopes, q);
        wgmma_wait<2>();
        pin(kept);
        barriers.grad.release(grad_turn.stage);
        wgmma_wait<1>();
        pin(of_queries);
        if (owed)
            add_slab(owed, of_queries);
        wgmma_wait<0>();
        pin(slopes);
        pin(of_keys);
        pin(of_values);
        barrier_arrive(barriers.terms.emptied + q_turn.stage);
        barriers.q.release(q_turn.stage);

        owed =
            p.slab_at(tile.head_number(p), tile.query + slab_rows * (Dim == 64 ? warp : warp % 4),
                      Dim == 64 ? 0 : warpgroup);
        q_turn.advance(Memory::q_stages);
        grad_turn.advance(Memory::grad_stages);
        slope_stage = slope_stage == Memory::slope_stages - 1 ? 0 : slope_stage + 1;
        slope_lap ^= 1;
    }

    __device__ void meet_all_queries() {
        // Not by TMA, which would read past a key range.
        Memory::k().template request_packs<consumer_threads>(tile.template rows_of<T>(p, p.k),
                                                             tile.first_key, threadIdx.x);
        Memory::v().template request_packs<consumer_threads>(tile.template rows_of<T>(p, p.v),
                                                             tile.first_key, threadIdx.x);
        commit_copies();
        wait_for_copies<0>();
        fence_for_tma();
        sync_part_of_block(3, consumer_threads);
        if (warpgroup == 1)
            end_turn();
        pin(of_keys);
        pin(of_values);
#pragma unroll 1
        do {
            step();
            tile.advance(p);
        } while (tile.has_queries());
        if (warpgroup == 0)
            take_turn(); // the one that the other warpgroup's last step offered
        float of_queries[slab_sums];
        barrier_wait(&barriers.slopes, slope_lap);
        start_queries(of_queries);
        wgmma_wait<0>();
        pin(of_queries);
        add_slab(owed, of_queries);
    }

    __device__ void run() {
        if (tile.has_queries())
            meet_all_queries();
        // Only this warpgroup's finished products have read its rows of v.
        tile.template store<T>(of_keys, of_values, p, Memory::v().first.down(slab_rows * warp), top,
                               0);
    }
};

template <typename T, int Dim, bool Drops>
__global__ void __launch_bounds__(consumer_threads + warpgroup_threads, 1)
    go_back_by_wgmma(const __grid_constant__ QueryMaps maps, const __grid_constant__ Gradient p) {
#if MB_HAS_WGMMA
    __shared__ Barriers barriers;
    const int warp = warp_index();
    if (warp == 0) {
        barriers.q.init(Buffers<T, Dim>::q_stages, consumer_warps);
    } else if (warp == 1) {
        barriers.grad.init(Buffers<T, Dim>::grad_stages, consumer_warps);
    } else if (warp == 2) {
        barriers.terms.init(Buffers<T, Dim>::q_stages, consumer_threads);
    } else if (threadIdx.x == consumer_threads) {
        barrier_init(&barriers.slopes, consumer_warps);
        prefetch_map(maps.q);
        prefetch_map(maps.grad);
    }
    __syncthreads();
    wait_for_previous_kernel();
    admit_next_kernel();
    if (warp >= consumer_warps) {
        shrink_registers<24>();
        if (warp == consumer_warps && is_elected())
            produce<T, Dim>(maps, p, barriers);
    } else {
        grow_registers<240>();
        Consumer<T, Dim, Drops>{p, barriers, warp}.run();
    }
#endif
}

} // namespace mb

int mb_launch_attention_backward_wgmma(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    const Gradient p(*plan);
    return with_attention<128>(plan->work.dtype, p, [&](auto element, auto dim, auto drops) {
        using T = decltype(element);
        constexpr int queries = Buffers<T, dim>::queries;
        QueryMaps maps;
        cudaError_t error = describe_heads(maps.q, p, p.q, p.queries, p.heads, queries);
        error = error ? error : describe_heads(maps.grad, p, p.grad, p.queries, p.heads, queries);
        return error ? error
                     : launch(go_back_by_wgmma<T, dim, drops>, shape_of(*plan), stream, maps, p);
    });
}
