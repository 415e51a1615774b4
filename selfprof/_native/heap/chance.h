/* The arithmetic of sampling bytes. The hooks may not call the maths library. */
#pragma once

#include "base/records.h"

/* Uniform in (0, 1]. Threads may share a state: then two of them can draw the same number. */
static inline double chance_uniform(uint64_t *state) {
    uint64_t next = __atomic_load_n(state, __ATOMIC_RELAXED) + UINT64_C(0x9e3779b97f4a7c15);
    __atomic_store_n(state, next, __ATOMIC_RELAXED);
    return (double)(int64_t)((hash_mix(hash_mix(0, next), 0) >> 11) + 1) * 0x1p-53;
}

/* Exponential with a mean of 1, to about six digits. */
static inline double chance_exponential(uint64_t *state) {
    union {
        double number;
        uint64_t bits;
    } uniform = {chance_uniform(state)};
    int exponent = (int)(uniform.bits >> 52) - 1023;
    uniform.bits = (uniform.bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1023) << 52;
    double z = (uniform.number - 1) / (uniform.number + 1), square = z * z;
    double series = 1 + square * (1. / 3 + square * (1. / 5 + square * (1. / 7 + square / 9)));
    return -(2 * z * series + exponent * 0.6931471805599453);
}

/* That such a number is below `limit`: 1 - exp(-limit). */
static inline double chance_below(double limit) {
    if (limit > 20)
        return 1;
    double part = limit / 1024, chance = part * (1 - part / 2 * (1 - part / 3));
    for (int doubling = 0; doubling < 10; doubling++)
        chance *= 2 - chance;
    return chance;
}
