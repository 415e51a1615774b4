static inline __attribute__((always_inline)) long mix(long value) {
    value ^= value >> 7;
    return value * 31 + 5;
}

static inline __attribute__((always_inline)) long mix_twice(long value) {
    long first = mix(value);
    return mix(first + 3);
}
