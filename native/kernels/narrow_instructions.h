// The instructions that narrowed products use beyond the build's own. They are in assembly so
// that one build holds them all, and runs each only where the processor has it.
#ifndef NARROW_INSTRUCTIONS_H
#define NARROW_INSTRUCTIONS_H
#include "simd.h"

// Older compilers come with assemblers that lack AVX-VNNI and AMX.
#ifdef __clang__
#define IS_RECENT_COMPILER (__clang_major__ >= 12)
#else
#define IS_RECENT_COMPILER (__GNUC__ >= 11)
#endif

// Each of these adds, to each lane of `sum`, the products of that lane's parts in `a` and `b`.

// Of signed 16-bit integers.
INLINE Integers dot_shorts(Integers sum, Integers a, Integers b) {
    Integers products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b));
    return sum;
}

// Of unsigned bytes and signed ones. The sum of two neighbours saturates at 16 bits.
INLINE Integers dot_byte_pairs(Integers sum, Integers a, Integers b) {
    Integers products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b), "v"((Integers){} + 0x10001));
    return sum;
}

// Of unsigned bytes and signed ones.
INLINE Integers dot_bytes(Integers sum, Integers a, Integers b) {
#if LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif IS_RECENT_COMPILER
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
}

// Of bfloat16s. The sums are floats.
INLINE Integers dot_bfloat16s(Integers sum, Integers a, Integers b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

// The upper byte of each 16-bit integer, with its sign.
INLINE Integers upper_bytes(Integers x) {
    __asm__("vpsraw $8, %1, %0" : "=v"(x) : "v"(x));
    return x;
}

// The same value, which the compiler has to hold in a vector register and cannot see through.
INLINE Integers held(Integers x) {
    __asm__ volatile("" : "+v"(x));
    return x;
}

// AMX names its registers by number.
#define AMX(text, ...) __asm__ volatile(text : : __VA_ARGS__ : "memory")
#define amx_configure(layout) AMX("ldtilecfg (%0)", "r"(layout))
#define amx_release() AMX("tilerelease", )
#define amx_clear(tile) AMX("tilezero %%tmm" #tile, )
#define amx_load(tile, from, step) AMX("tileloadd (%0,%1,1), %%tmm" #tile, "r"(from), "r"(step))
#define amx_store(tile, to, step) AMX("tilestored %%tmm" #tile ", (%0,%1,1)", "r"(to), "r"(step))
#define amx_dot_bytes(sum, a, b) AMX("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #sum, )
#define amx_dot_bfloat16s(sum, a, b) AMX("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sum, )

#endif
