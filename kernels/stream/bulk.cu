// Elementwise, third rung (Hopper): the copy engine fetches a block's tile into shared memory.
//
// One instruction asks for the whole tile, so its requests reach DRAM together and sooner than a
// block's warps could issue them. Results go straight from registers to memory: a bulk store would
// add a barrier and gains nothing.
#include "common/ptx.cuh"
#include "stream/formulas.cuh"

namespace mb {

// All that a tile needs, in one line of the constant cache: a small launch would feel a second
// miss.
template <typename T>
struct Tiles {
    const T *a, *b;
    T *out;
    Real<T> alpha;
    unsigned packs, last, last_packs; // of a tile; the last one's number, and its packs
    bool has_edges;

    Tiles(const mb_plan &plan, const Operands<T> &all)
        : a(all.a + all.split.head), b(all.b + all.split.head), out(all.out + all.split.head),
          alpha(all.alpha), packs(plan.tile_packs), last(plan.blocks - 1),
          last_packs(all.split.packs - int64_t{last} * packs),
          has_edges(all.split.head + all.split.tail > 0) {}
};

template <typename Formula, typename T, bool Shifted>
__global__ void __launch_bounds__(1024) map_bulk(Tiles<T> tiles, Operands<T> all) {
    using Reader = PackReader<T, Shifted>;
    extern __shared__ __align__(128) uint4 staged[];
    __shared__ uint64_t arrived;

    const int64_t first = uint64_t{blockIdx.x} * tiles.packs;
    const unsigned packs = blockIdx.x == tiles.last ? tiles.last_packs : tiles.packs;
    const Reader a = Reader::starting_at(tiles.a), b = Reader::starting_at(tiles.b);
    uint4 *const tile_a = staged, *const tile_b = staged + tiles.packs + Shifted;

    if (threadIdx.x == 0)
        barrier_init(&arrived);
    wait_for_previous_kernel();
    admit_next_kernel();
    if (threadIdx.x < 32 && packs > 0 && is_elected()) {
        const unsigned bytes = (packs + Shifted) * MB_PACK_BYTES;
        barrier_expect(&arrived, bytes * Formula::inputs);
        bulk_load(tile_a, a.aligned + first, bytes, &arrived);
        if (Formula::inputs == 2)
            bulk_load(tile_b, b.aligned + first, bytes, &arrived);
    }
    __syncthreads();
    if (packs > 0)
        barrier_wait(&arrived);
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < packs; index += blockDim.x)
        store_pack(tiles.out, first + index,
                   map_pack<Formula>(Reader{tile_a, a.shift}, Reader{tile_b, b.shift}, index,
                                     tiles.alpha));
    if (tiles.has_edges)
        map_edges<Formula>(all);
}

} // namespace mb

int mb_launch_bulk(const mb_plan *plan, void *, void *stream) {
    using namespace mb;
    return with_formula(plan->work, [&](auto formula, auto element) {
        using Formula = decltype(formula);
        using T = decltype(element);
        const Operands<T> all(*plan);
        return launch(plan->split.shifted ? map_bulk<Formula, T, true>
                                          : map_bulk<Formula, T, false>,
                      shape_of(*plan), stream, Tiles<T>(*plan, all), all);
    });
}
