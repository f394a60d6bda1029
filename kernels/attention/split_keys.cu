// split_keys: a few queries and a long cache, as in decoding. It is all reading of K and V.
//
// The heads that share a key head are packed into the tensor cores' 16 rows, so the cache is read
// once for all. The warps of as many blocks as fill the GPU take turns at the keys in range, so
// DRAM is read in order. Each has stages of its own, and waits for no other. Their parts are merged
// in a fixed order: a block's in shared memory, and the blocks' by a second kernel.
#include "attention/head_tile.cuh"
#include "attention/softmax.cuh"

namespace mb {

constexpr int merge_threads = 256;

// Four columns of a row, from some of the keys. In memory a row's quads are followed by one that
// has its `largest` and `total`.
struct Part {
    float4 sums = {};
    float largest = -INFINITY, total = 0;

    __device__ static Part read(const float4 *row, int quad, int quads) {
        const float4 terms = row[quads];
        return {row[quad], terms.x, terms.y};
    }

    __device__ void write(float4 *row, int quad, int quads) const {
        row[quad] = sums;
        if (quad == 0)
            row[quads] = {largest, total, 0, 0};
    }

    __device__ void merge(const Part &other, float rate) {
        const float top = fmaxf(largest, other.largest), base = top == -INFINITY ? 0 : top;
        const float own = quick_exp2((largest - base) * rate);
        const float its = quick_exp2((other.largest - base) * rate);
        const auto both = [&](float a, float b) { return fmaf(a, own, b * its); };
        *this = {{both(sums.x, other.sums.x), both(sums.y, other.sums.y),
                  both(sums.z, other.sums.z), both(sums.w, other.sums.w)},
                 top,
                 both(total, other.total)};
    }

    // Rows are numbered by batch, head and query.
    template <typename T>
    __device__ void store(const Attention &p, int64_t row, int quad) const {
        if (4 * quad >= p.dim)
            return;
        const unsigned head = row / p.queries;
        const float factor = total == 0 ? 0 : quick_reciprocal(total);
        const uint2 bits = {round_pair<T>(sums.x * factor, sums.y * factor),
                            round_pair<T>(sums.z * factor, sums.w * factor)};
        T *place = head_start<T>(p.out, head / p.heads, head % p.heads) +
                   (row - int64_t{head} * p.queries) * p.out.row_stride + 4 * quad;
        if (p.out.in_packs)
            *reinterpret_cast<uint2 *>(place) = bits;
        else
            memcpy(place, &bits, sizeof bits);
    }
};

template <typename T, int Dim>
__global__ void __launch_bounds__(128, 2)
    attend_in_parts(const __grid_constant__ Attention p, int parts, float4 *room) {
#if __CUDA_ARCH__ >= 800
    constexpr int step_keys = Dim == 64 ? 32 : 16, stages = MB_SPLIT_KEY_STAGES, quads = Dim / 4;
    using Keys = HeadTile<T, step_keys, Dim>;
    const int warp = warp_index(), lane = lane_index(), warps = blockDim.x / 32;
    const auto memory_of = [](int warp) { return first_panel() + warp * stages * 2 * Keys::bytes; };
    const auto keys_at = [&](int stage) {
        return Keys{{memory_of(warp) + stage * 2 * Keys::bytes}};
    };
    const unsigned group = p.heads / p.key_heads, rows = group * p.queries;
    const unsigned row_tiles = tiles_in(rows, MB_PACKED_ROWS), stretch = blockIdx.x / row_tiles;
    const int top = blockIdx.x % row_tiles * MB_PACKED_ROWS, part = stretch % parts;
    const int batch = stretch / parts / p.key_heads, key_head = stretch / parts % p.key_heads;

    wait_for_previous_kernel();
    admit_next_kernel();
    const mb_keys range = p.range_of(batch);
    uint32_t queries[Dim / 4];
    int ends[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const unsigned row = top + lane / 4 + 8 * half, query = row % p.queries;
        const T *q = head_start<T>(p.q, batch, key_head * group + row / p.queries) +
                     query * p.q.row_stride + lane % 4 * 2;
#pragma unroll
        for (int pack = 0; pack < Dim / 8; pack++)
            queries[2 * pack + half] = row < rows && 8 * pack < p.dim
                                           ? *reinterpret_cast<const uint32_t *>(q + 8 * pack)
                                           : 0;
        ends[half] = mb_keys_end(range, query);
    }
    const int start = range.first + (part * warps + warp) * step_keys;
    const int end = mb_keys_end(range, p.queries - 1), pace = parts * warps * step_keys;
    const HeadRows<T> k(p.k, batch, key_head, 0, end, p.dim),
        v(p.v, batch, key_head, 0, end, p.dim);
    const auto request = [&](int stage, int first_key) {
        if (first_key < end) {
            keys_at(stage).template request_packs<32>(k, first_key, lane);
            Keys{keys_at(stage).after()}.template request_packs<32>(v, first_key, lane);
        }
        commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++)
        request(stage, start + stage * pace);

    float sums[Dim / 2] = {};
    Softmax softmax;
#pragma unroll 1
    for (int first_key = start, stage = 0; first_key < end; first_key += pace) {
        const Keys keys = keys_at(stage), values{keys.after()};
        float scores[step_keys / 2] = {};
        uint32_t weights[step_keys / 4];
        wait_for_copies<stages - 1>();
        __syncwarp();
#pragma unroll
        for (int step = 0; step < Dim / 16; step++)
            add_product<T, false>(scores, queries + 4 * step, keys.first, step_keys, step);
        apply_sign(scores, p);
        hide_keys(scores, first_key, 0, ends);
        softmax.absorb(scores, p.rate);
        scale_rows(sums, softmax.shrink);
        round_sums<T>(weights, scores);
#pragma unroll
        for (int step = 0; step < step_keys / 16; step++)
            add_product<T, true>(sums, weights + 4 * step, values.first, step_keys, step);
        __syncwarp();
        request(stage, first_key + stages * pace);
        stage = stage == stages - 1 ? 0 : stage + 1;
    }

    const auto row_of = [&](int warp, int row) {
        return shared_pointer<float4>(memory_of(warp)) + row * (quads + 1);
    };
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float4 *const row = row_of(warp, lane / 4 + 8 * half);
        const float total = softmax.total_of(half);
        if (lane % 4 == 0)
            row[quads] = {softmax.largest[half], total, 0, 0};
#pragma unroll
        for (int i = 0; i < Dim / 8; i++)
            reinterpret_cast<float2 *>(row)[4 * i + lane % 4] = {sums[4 * i + 2 * half],
                                                                 sums[4 * i + 2 * half + 1]};
    }
    __syncthreads();
    for (int at = threadIdx.x; at < min(rows - top, MB_PACKED_ROWS) * quads; at += blockDim.x) {
        const int quad = at % quads;
        const int64_t row = int64_t{stretch / parts} * rows + top + at / quads;
        Part all;
        for (int other = 0; other < warps; other++)
            all.merge(Part::read(row_of(other, at / quads), quad, quads), p.rate);
        if (parts == 1)
            all.store<T>(p, row, quad);
        else
            all.write(room + (row * parts + part) * (quads + 1), quad, quads);
    }
#endif
}

// A block for each row.
template <typename T, int Dim>
__global__ void __launch_bounds__(merge_threads)
    merge_parts(const __grid_constant__ Attention p, int parts, const float4 *room) {
    constexpr int quads = Dim / 4, ways = merge_threads / quads, batch = 5;
    __shared__ float4 of_way[ways][quads + 1];
    const int quad = threadIdx.x % quads, way = threadIdx.x / quads;
    const float4 *const row = room + int64_t{blockIdx.x} * parts * (quads + 1);
    Part all;
    admit_next_kernel_at_once(); // which may then fetch constant weights while both of these run
    wait_for_previous_kernel();
    for (int first = way; first < parts; first += batch * ways) {
        Part more[batch];
#pragma unroll
        for (int i = 0; i < batch; i++)
            if (first + i * ways < parts)
                more[i] = Part::read(row + (first + i * ways) * (quads + 1), quad, quads);
#pragma unroll
        for (const Part &one : more)
            all.merge(one, p.rate);
    }
    all.write(of_way[way], quad, quads);
    __syncthreads();
    if (way > 0)
        return;
#pragma unroll
    for (int other = 1; other < ways; other++)
        all.merge(Part::read(of_way[other], quad, quads), p.rate);
    all.store<T>(p, blockIdx.x, quad);
}

} // namespace mb

int mb_launch_attention_split_keys(const mb_plan *plan, void *workspace, void *stream) {
    using namespace mb;
    const Attention p(*plan, nullptr);
    const int parts = plan->tiling.parts;
    float4 *const room =
        parts > 1 ? static_cast<float4 *>(workspace) + MB_MAILBOX_BYTES / 16 : nullptr;
    return with_attention<MB_LARGEST_HEAD>(plan->work.dtype, p, [&](auto element, auto dim, auto) {
        using T = decltype(element);
        const Shape each_row{unsigned(p.batch) * p.heads * p.queries, merge_threads, 0,
                             plan->dependent_launch};
        const cudaError_t error =
            launch(attend_in_parts<T, dim>, shape_of(*plan), stream, p, parts, room);
        return error || parts == 1 ? error
                                   : launch(merge_parts<T, dim>, each_row, stream, p, parts, room);
    });
}
