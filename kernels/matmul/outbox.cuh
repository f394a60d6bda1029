// Every SM finishes a tile at about the same moment, and L2 takes microseconds to swallow that
// burst. So finished sums wait in registers, rounded, and leave during the next tile's first steps.
//
// An outbox `take`s a tile's sums, and `send_one` is then called until all its slabs are `sent`.
#pragma once

#include "matmul/specialized.cuh"

namespace mb {

struct MapsWithOut : Maps {
    CUtensorMap out;
    bool has_out;

    __device__ void prefetch() const {
        Maps::prefetch();
        if (has_out)
            prefetch_map(out);
    }
};

// A warp's 16 rows of the last tile.
template <typename T, int Columns, Kind Of>
struct Outbox {
    using Maps = MapsWithOut;
    static constexpr Kind kind = Of;
    static constexpr bool has_epilogue = true;
    static constexpr int slabs = Columns / 64;
    const uint32_t buffers;
    uint32_t words[slabs][slab_words];
    mb_tile first;
    int sent = slabs, buffer = 0;

    __device__ void take(const Product<T> &p, const float *sums, mb_tile own) {
        sent = 0;
        if (kind != Kind::any || !p.accumulates) {
#pragma unroll
            for (int i = 0; i < slabs; i++)
                round_sums<T>(words[i], sums + slab_sums * i);
            return;
        }
        wait_for_stores<0>(); // which may still be reading the buffers
        __syncwarp();
#pragma unroll
        for (int i = 0; i < slabs; i++)
            p.fetch_slab(words[i], {buffers}, moved(own, 0, 64 * i));
#pragma unroll
        for (int i = 0; i < slabs; i++)
            p.add_to_slab(words[i], sums + slab_sums * i);
    }

    __device__ void send_one(const Maps &maps, const Product<T> &p) {
        const int number = sent++;
        const mb_tile to = moved(first, 0, 64 * number);
        if (to.row >= p.m || to.column >= p.n)
            return;
        const Panel slab{buffers + buffer * MB_SLAB_BYTES};
        buffer = (buffer + 1) % MB_SLABS_PER_WARP;
        if (is_elected())
            wait_for_stores<MB_SLABS_PER_WARP - 1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < slabs; i++) // registers cannot be indexed
            if (i == number)
                stage_slab(slab, words[i]);
        if (kind == Kind::any && !maps.has_out)
            return p.store_staged(slab, to);
        fence_for_tma();
        __syncwarp();
        if (kind == Kind::plain || p.dim == p.n) {
            if (is_elected())
                store_box(maps.out, slab.start, to.column, to.row, to.batch, 0);
        } else if (is_elected()) {
            const auto [sequence, token] = p.by_seq.into(to.row);
            const auto [number, within] = p.by_dim.into(to.column);
            const auto [group, head] = p.by_heads.into(number);
            store_box(maps.out, slab.start, within, token, (to.batch + sequence) * p.heads + head,
                      group);
        }
        __syncwarp();
    }
};

// The same for floats, of which the registers can hold back only half.
template <int Columns, Kind Of>
struct Outbox<float, Columns, Of> {
    using Maps = MapsWithOut;
    static constexpr Kind kind = Of;
    static constexpr bool has_epilogue = true;
    static constexpr int slabs = Columns / 64, held = slabs / 2;
    const uint32_t buffers;
    float words[slabs][slab_sums];
    mb_tile first;
    int sent = slabs;

    __device__ void take(const Product<float> &p, float *sums, mb_tile own) {
        sent = kind != Kind::any || (p.is_packed_matrix() && !p.accumulates) ? slabs - held : slabs;
#pragma unroll
        for (int i = 0; i < slabs; i++) {
            if (i < sent && kind != Kind::any)
                p.store_pairs(moved(own, 0, 64 * i), sums + slab_sums * i);
            else if (i < sent)
                p.store_floats(moved(own, 0, 64 * i), sums + slab_sums * i);
            memcpy(words[i], sums + slab_sums * i, sizeof words[i]);
        }
    }

    __device__ void send_one(const Maps &, const Product<float> &p) {
        const int number = sent++;
#pragma unroll
        for (int i = slabs - held; i < slabs; i++)
            if (i == number)
                p.store_pairs(moved(first, 0, 64 * i), words[i]);
    }
};

} // namespace mb
