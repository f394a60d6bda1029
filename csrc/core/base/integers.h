/* Arithmetic on lengths. */
#ifndef MB_INTEGERS_H
#define MB_INTEGERS_H

#include <stdint.h>

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t power_of_two_above(int64_t least) {
    int64_t power = 1;
    while (power < least)
        power *= 2;
    return power;
}

#endif
