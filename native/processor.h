// Asks an x86-64 processor what it can run. With Zig, __builtin_cpu_supports always says no.
#pragma once
#include <cpuid.h>

// The floats in its widest vector: 16 with AVX-512, 8 with AVX2 and FMA, or else 0.
__attribute__((target("no-avx"))) static inline int widest_lanes(void) {
    const unsigned basics = bit_OSXSAVE | bit_AVX | bit_FMA, ymm_state = 0x06, zmm_state = 0xE6;
    unsigned a, b, c, d, saved;
    __cpuid(1, a, b, c, d);
    if ((c & basics) != basics) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the OS saves
    __cpuid_count(7, 0, a, b, c, d);
    if ((saved & ymm_state) != ymm_state || !(b & bit_AVX2)) return 0;
    return (saved & zmm_state) == zmm_state && (b & bit_AVX512F) ? 16 : 8;
}
