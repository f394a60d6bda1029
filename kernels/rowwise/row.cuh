// A team's stretch of one row, and the two ways to pass over it.
#pragma once

#include "common/pack.cuh"

namespace mb {

// When Ragged, operands may start anywhere; the elements outside whole packs then go one by one.
template <typename T, typename Index, bool Ragged, typename W = T>
struct Row {
    using Element = T;
    static constexpr int per_pack = Pack<T>::size;

    const T *x;
    const W *weight, *bias;
    T *out;
    Index width;
    unsigned lane, lanes;
    int64_t index, column; // of the row, and of the stretch in it

    // Gives the sum of `term(x)` over this thread's elements; a term is a float or a float2. Each
    // pack is summed apart, which keeps the rounding error down.
    template <typename Term, typename Add, typename Sum>
    __device__ Sum fold(Sum sum, Term term, Add add) const {
        const mb_split split =
            mb_split_at(Ragged ? elements_before_pack(x) : 0, width, per_pack, false);
        const auto packs = PackReader<T, false>::starting_at(x + split.head);
#pragma unroll 2
        for (Index at = lane; at < Index(split.packs); at += lanes) {
            const auto values = Floats<T>::of(packs[at]);
            Sum part = term(values.value[0]);
#pragma unroll
            for (int i = 1; i < per_pack; i++)
                part = add(part, term(values.value[i]));
            sum = add(sum, part);
        }
        if constexpr (Ragged)
            for (int k = lane; k < int(split.head + split.tail); k += lanes)
                sum = add(sum, term(x[mb_edge_index(split, width, k)]));
        return sum;
    }

    template <typename Term>
    __device__ float sum(Term term) const {
        return fold(0.0f, term, [](float a, float b) { return a + b; });
    }

    __device__ float weighted_sum() const {
        const int head = Ragged ? elements_before_pack(x) + per_pack : 0;
        const mb_split split = mb_split_at(head, width, per_pack, Ragged);
        const auto xs = PackReader<T, false>::starting_at(x + head);
        const auto weights = ReaderOf<W, T, Ragged>::starting_at(weight + head);
        float sum = 0;
#pragma unroll 2
        for (Index at = lane; at < Index(split.packs); at += lanes) {
            const Floats<T> values = Floats<T>::of(xs[at]), w = Floats<T>::of(weights[at]);
            float part = 0;
#pragma unroll
            for (int i = 0; i < per_pack; i++)
                part = fmaf(values.value[i], w.value[i], part);
            sum += part;
        }
        if constexpr (Ragged) {
            for (int k = lane; k < int(split.head + split.tail); k += lanes) {
                const Index i = mb_edge_index(split, width, k);
                sum = fmaf(x[i], weight[i], sum);
            }
        }
        return sum;
    }

    // Writes `formula(x, weight, bias)`. Unless asked for, weight is 1 and bias is -0.
    template <bool Weight, bool Bias, typename Formula>
    __device__ void write(Formula formula) const {
        using Reader = PackReader<T, Ragged>;
        const int head = Ragged ? elements_before_pack(out) + per_pack : 0;
        const mb_split split = mb_split_at(head, width, per_pack, Ragged);
        const Reader xs = Reader::starting_at(x + head);
        const auto weights = ReaderOf<W, T, Ragged>::starting_at(weight + head);
        const auto biases = ReaderOf<W, T, Ragged>::starting_at(bias + head);
        // Fetched in batches by hand: for all the compiler knows, a store may change them.
        constexpr int batch =
            !Weight && !Bias ? 1 : (Weight && Bias && !Ragged ? 4 : 2) * sizeof(T) / sizeof(W);
        const Index packs = split.packs;
#pragma unroll 1
        for (Index first = lane; first < packs; first += batch * lanes) {
            decltype(weights[0]) weight_packs[batch]{}, bias_packs[batch]{};
#pragma unroll
            for (int k = 0; k < batch; k++) {
                [[maybe_unused]] const Index at = min(Index(first + k * lanes), packs - 1);
                if constexpr (Weight)
                    weight_packs[k] = weights[at];
                if constexpr (Bias)
                    bias_packs[k] = biases[at];
            }
#pragma unroll
            for (int k = 0; k < batch; k++) {
                const Index at = first + k * lanes;
                if (at >= packs)
                    break;
                // Usually x lies as out does, and only the weights need shifting.
                Floats<T> values =
                    Floats<T>::of(xs.shift ? xs[at] : PackReader<T, false>{xs.aligned}[at]);
                const Floats<T> w = Floats<T>::of(weight_packs[k]),
                                b = Floats<T>::of(bias_packs[k]);
#pragma unroll
                for (int i = 0; i < per_pack; i++)
                    values.value[i] = formula(values.value[i], Weight ? w.value[i] : 1.0f,
                                              Bias ? b.value[i] : -0.0f);
                if constexpr (Weight && Bias && Ragged) // shifted, both lean hard on L1
                    store_past_l1(reinterpret_cast<uint4 *>(out + head) + at,
                                  bit_cast<uint4>(values.rounded()));
                else
                    store_pack(out + head, at, values.rounded());
            }
        }
        if constexpr (Ragged) {
            for (int k = lane; k < int(split.head + split.tail); k += lanes) {
                const Index i = mb_edge_index(split, width, k);
                out[i] = T(
                    formula(x[i], Weight ? float(weight[i]) : 1.0f, Bias ? float(bias[i]) : -0.0f));
            }
        }
    }
};

} // namespace mb
