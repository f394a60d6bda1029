/* A walk over two arrays of one shape, whatever their dtypes and strides. It compares them, or
 * makes one from the other. The GPU and the host share every line. */
#ifndef MB_PAIRING_H
#define MB_PAIRING_H

#include "reference.h"

enum { MB_STRIDED_DIMS = 16 };

/* Elements that are not one of our dtypes are taken as integers. */
typedef struct {
    char *data;
    int64_t strides[MB_STRIDED_DIMS]; /* in bytes */
    mb_dtype dtype;
    int integer_bytes; /* 0 for a float; negative when signed */
} mb_strided;

typedef enum {
    MB_PAIR_COMPARE, /* allows atol + rtol * |expected| + gain * spread */
    MB_PAIR_MATCH,   /* only counts the integers that differ */
    MB_PAIR_SURVEY,  /* of `expected`; it also counts where `got` is lower */
    MB_PAIR_SPREAD,  /* raises `spread` to `gain` times the distance between the two */
    /* These write `got`, from `expected`. */
    MB_PAIR_MOVE,    /* integers, as they are */
    MB_PAIR_BEND,    /* small values shrink to `gain` of their size; those far over `atol` do not */
    MB_PAIR_JITTER,  /* by a random share of up to `rtol`, to a magnitude of at most `atol` */
    MB_PAIR_SQUEEZE, /* multiplies by `gain` the bits that the next narrower float lacks */
} mb_pair_task;

typedef struct {
    mb_pair_task task;
    mb_strided got, expected, spread; /* the last may have no data */
    int ndim;
    int64_t shape[MB_STRIDED_DIMS], numel;
    double rtol, atol, gain;
    double noise; /* an expected value under this is never lost */
    uint64_t seed;
} mb_pairing;

/* Over the finite expected values y, with their errors e and their tolerances t. */
typedef struct {
    double max_abs_error, max_rel_error, largest;
    double finite, squares, squared_errors;
    double wrong;                  /* e > t */
    double lost;                   /* runs of values that have all but vanished */
    double shares, squared_shares; /* of e / t; the first is capped, against outliers */
    double agreement, weight;      /* e y / t^2 and y^2 / t^2, whose ratio is the bias */
    double sum, nonzero, exponents, fractions, descents;
} mb_pair_tally;

enum { MB_LOST_RUN = 8, MB_LARGEST_SHARE = 100 };

#ifdef __cplusplus
extern "C" {
#endif
/* Writes MB_TALLY_COUNT partial tallies. */
int mb_launch_pairing(const mb_pairing *pairing, mb_pair_tally *tallies, void *stream);
#ifdef __cplusplus
}
#endif

typedef struct {
    char *got, *expected, *spread;
} mb_places;

MB_SHARED mb_places mb_places_of(const mb_pairing *pair, int64_t index) {
    mb_places at = {pair->got.data, pair->expected.data, pair->spread.data};
#ifdef __CUDA_ARCH__ /* unrolled, CUDA 13.0 reads the wrong parameters from four axes on */
#pragma unroll 1
#endif
    for (int axis = pair->ndim - 1; axis >= 0; axis--) {
        const int64_t outer = axis ? index / pair->shape[axis] : 0;
        const int64_t position = index - outer * pair->shape[axis];
        at.got += position * pair->got.strides[axis];
        at.expected += position * pair->expected.strides[axis];
        if (at.spread)
            at.spread += position * pair->spread.strides[axis];
        index = outer;
    }
    return at;
}

MB_SHARED int64_t mb_load_integer(const char *at, int bytes) {
    switch (bytes) {
    case 1:
        return *(const uint8_t *)at;
    case -1:
        return *(const int8_t *)at;
    case 2:
        return *(const uint16_t *)at;
    case -2:
        return *(const int16_t *)at;
    case 4:
        return *(const uint32_t *)at;
    case -4:
        return *(const int32_t *)at;
    default:
        return *(const int64_t *)at;
    }
}

MB_SHARED double mb_load_strided(const mb_strided *array, const char *at) {
    return array->integer_bytes ? (double)mb_load_integer(at, array->integer_bytes)
                                : mb_load(at, array->dtype, 0);
}

/* A value that rounding cannot have brought about, of which the candidate has kept nothing. */
MB_SHARED bool mb_is_lost(const mb_pairing *pair, int64_t index) {
    const mb_places at = mb_places_of(pair, index);
    const double expected = mb_load_strided(&pair->expected, at.expected);
    const double spread = mb_load_strided(&pair->spread, at.spread);
    const double smallest = pair->got.dtype == MB_FLOAT16 ? 0x1p-14 : 0x1p-100;
    return fabs(expected) > smallest + pair->noise + 2 * spread &&
           fabs(mb_load_strided(&pair->got, at.got)) < 0.1 * fabs(expected);
}

MB_SHARED bool mb_starts_a_lost_run(const mb_pairing *pair, int64_t index) {
    bool lost = index % MB_LOST_RUN == 0 && index + MB_LOST_RUN <= pair->numel;
    for (int step = 0; lost && step < MB_LOST_RUN; step++)
        lost = mb_is_lost(pair, index + step);
    return lost;
}

/* NaN matches NaN, and an infinity itself. */
MB_SHARED void mb_compare_pair(mb_pair_tally *tally, const mb_pairing *pair, int64_t index) {
    const mb_places at = mb_places_of(pair, index);
    const double got = mb_load_strided(&pair->got, at.got);
    const double expected = mb_load_strided(&pair->expected, at.expected);
    if (!isfinite(expected) || !isfinite(got)) {
        if (got != expected && !(isnan(got) && isnan(expected))) {
            tally->max_abs_error = tally->max_rel_error = (double)INFINITY;
            tally->wrong += 1;
        }
        return;
    }
    const double spread = at.spread ? mb_load_strided(&pair->spread, at.spread) : 0;
    const double tolerance = pair->atol + pair->rtol * fabs(expected) + pair->gain * spread;
    const double inverse = tolerance > 0x1p-1000 ? 1 / tolerance : 0;
    const double error = fabs(got - expected), share = error * inverse, size = expected * inverse;
    tally->finite += 1;
    tally->squares += expected * expected;
    tally->weight += size * size;
    if (got == expected) {
        if (pair->got.integer_bytes && pair->expected.integer_bytes) /* past 2**53 */
            tally->wrong += mb_load_integer(at.got, pair->got.integer_bytes) !=
                            mb_load_integer(at.expected, pair->expected.integer_bytes);
        return;
    }
    tally->max_abs_error = mb_larger(tally->max_abs_error, error);
    if (expected != 0 && error > tally->max_rel_error * fabs(expected))
        tally->max_rel_error = error / fabs(expected);
    tally->squared_errors += error * error;
    tally->wrong += error > tolerance;
    tally->lost += at.spread && mb_starts_a_lost_run(pair, index);
    tally->shares += fmin(share, MB_LARGEST_SHARE);
    tally->squared_shares += share * share;
    tally->agreement += (got - expected) * inverse * size;
}

MB_SHARED void mb_survey_pair(mb_pair_tally *tally, double got, double expected) {
    const double size = fabs(expected);
    uint64_t bits;
    if (!isfinite(expected))
        return;
    memcpy(&bits, &size, sizeof bits);
    tally->finite += 1;
    tally->sum += expected;
    tally->squares += size * size;
    tally->largest = mb_larger(tally->largest, size);
    tally->fractions += size < 0x1p52 && size != (double)(int64_t)size;
    tally->descents += got < expected;
    if (size > 0) {
        tally->nonzero += 1;
        tally->exponents += (double)(int64_t)bits * 0x1p-52 - 1023; /* nearly log2 */
    }
}

MB_SHARED double mb_squeezed(double value, mb_dtype dtype, double gain) {
    /* As a float64, a float32 has 29 zeros below the 13 bits that TF32 and float16 lack. */
    const uint64_t mask = ((uint64_t)1 << (dtype == MB_FLOAT64 ? 29 : 42)) - 1;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits & ~mask) | (uint64_t)((double)(bits & mask) * gain);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* Signs and zeros are kept, and so is the order of values unless they are jittered. */
MB_SHARED double mb_changed(const mb_pairing *pair, double value, int64_t index) {
    const double size = fabs(value);
    if (!isfinite(value) || size == 0)
        return value;
    if (pair->task == MB_PAIR_BEND)
        return value * (pair->gain + (1 - pair->gain) * (size / (size + pair->atol)));
    if (pair->task == MB_PAIR_SQUEEZE)
        return mb_squeezed(value, pair->got.dtype, pair->gain);
    const double draw =
        0x1p-52 * (double)(int64_t)(mb_random_bits(pair->seed, (uint64_t)index) >> 11);
    return copysign(fmin(size * (1 + pair->rtol * (draw - 1)), pair->atol), value);
}

MB_SHARED void mb_visit_pair(mb_pair_tally *tally, const mb_pairing *pair, int64_t index) {
    if (pair->task == MB_PAIR_COMPARE) {
        mb_compare_pair(tally, pair, index);
        return;
    }
    const mb_places at = mb_places_of(pair, index);
    const double expected = mb_load_strided(&pair->expected, at.expected);
    if (pair->task == MB_PAIR_MATCH) {
        tally->wrong += mb_load_integer(at.got, pair->got.integer_bytes) !=
                        mb_load_integer(at.expected, pair->got.integer_bytes);
    } else if (pair->task == MB_PAIR_SURVEY) {
        mb_survey_pair(tally, mb_load_strided(&pair->got, at.got), expected);
    } else if (pair->task == MB_PAIR_SPREAD) {
        const double distance = pair->gain * fabs(mb_load_strided(&pair->got, at.got) - expected);
        if (at.spread && isfinite(distance) && distance > mb_load_strided(&pair->spread, at.spread))
            mb_store(at.spread, pair->spread.dtype, 0, distance);
    } else if (pair->task == MB_PAIR_MOVE) {
        for (int byte = 0; byte < pair->got.integer_bytes; byte++)
            at.got[byte] = at.expected[byte];
    } else {
        mb_store(at.got, pair->got.dtype, 0, mb_changed(pair, expected, index));
    }
}

MB_SHARED void mb_pair_tally_merge(mb_pair_tally *into, const mb_pair_tally *part) {
    into->max_abs_error = mb_larger(into->max_abs_error, part->max_abs_error);
    into->max_rel_error = mb_larger(into->max_rel_error, part->max_rel_error);
    into->largest = mb_larger(into->largest, part->largest);
    into->finite += part->finite;
    into->squares += part->squares;
    into->squared_errors += part->squared_errors;
    into->wrong += part->wrong;
    into->lost += part->lost;
    into->shares += part->shares;
    into->squared_shares += part->squared_shares;
    into->agreement += part->agreement;
    into->weight += part->weight;
    into->sum += part->sum;
    into->nonzero += part->nonzero;
    into->exponents += part->exponents;
    into->fractions += part->fractions;
    into->descents += part->descents;
}

#endif
