// Plain loops in place of narrow_instructions.h, after Intel's account of each instruction.
// A test makes one go wrong by writing its name to `stand_in_fault`.
#define NARROW_INSTRUCTIONS_H
#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../processor.h"
#include "simd.h"

#define IS_RECENT_COMPILER 1
#define held(x) (x)
#define widest_lanes() 16
#define syscall(...) (is_faulty("permission") ? -1 : 0)
// The other ops are left out of this build.
#pragma weak activation
#pragma weak attention
#pragma weak bottleneck
#pragma weak depthwise
#pragma weak is_thin
#pragma weak pool
#pragma weak recurrent
#pragma weak resize
#pragma weak sum
#pragma weak thin_convolution
#pragma weak winograd

__attribute__((weak, visibility("default"))) char stand_in_fault[16];
static bool is_faulty(const char *name) { return !strcmp(stand_in_fault, name); }

typedef union {
    Integers whole;
    float floats[LANES];
    int16_t shorts[LANES][2];
    uint8_t bytes[LANES][4];
    int8_t signed_bytes[LANES][4];
} Lanes;
#define DOT(name, statement)                                       \
    static Integers name(Integers before, Integers x, Integers y) { \
        Lanes sum = {before}, a = {x}, b = {y};                    \
        EACH_LANE(LANES) for (int half = 0; half < 2; half++) statement; \
        return sum.whole;                                          \
    }
#define BYTE(n) a.bytes[i][2 * half + n] * b.signed_bytes[i][2 * half + n]

static float widened(uint16_t bits) {
    return (Lanes){{(int32_t)((uint32_t)(bits & 0x7F80 ? bits : 0) << 16)}}.floats[0];
}

DOT(dot_shorts, sum.whole[i] += a.shorts[i][half] * b.shorts[i][half])
DOT(dot_byte_pairs, sum.whole[i] += MOST(INT16_MIN, LEAST(INT16_MAX, BYTE(0) + BYTE(1))))
DOT(exact_bytes, sum.whole[i] += BYTE(0) + BYTE(1))
DOT(dot_bfloat16s, sum.floats[i] += widened(a.shorts[i][!half]) * widened(b.shorts[i][!half]))
#define dot_bytes(sum, a, b) (is_faulty("vpdpbusd") ? dot_byte_pairs : exact_bytes)(sum, a, b)

static Integers upper_bytes(Integers x) {
    Lanes lanes = {x};
    EACH_LANE(LANES) for (int half = 0; half < 2; half++) lanes.shorts[i][half] >>= 8;
    return lanes.whole;
}

static _Thread_local Integers amx_tiles[8][16];
static _Thread_local bool is_configured;

static void amx_configure(const void *layout) {
    uint8_t wanted[64] = {1};
    EACH_LANE(8) wanted[16 + 2 * i] = 64, wanted[48 + i] = 16;
    assert(!memcmp(layout, wanted, sizeof wanted) && !is_configured && !is_faulty("permission"));
    is_configured = true;
}

static Integers *amx_tile(int number) {
    assert(is_configured);
    return amx_tiles[number];
}

static void amx_dot(Integers dot(Integers, Integers, Integers), int sum, int a, int b) {
    EACH_LANE(16) for (int k = 0; k < 16; k++)
        amx_tile(sum)[i] = dot(amx_tile(sum)[i], (Integers){} + amx_tile(a)[i][k], amx_tile(b)[k]);
}

#define amx_release() (is_configured = false)
#define amx_clear(tile) memset(amx_tile(tile), 0, sizeof *amx_tiles)
#define amx_load(tile, from, step) \
    EACH_ROW memcpy(amx_tile(tile) + row, (const char *)(from) + row * (step), 64)
#define amx_store(tile, to, step) \
    EACH_ROW memcpy((char *)(to) + row * (step), amx_tile(tile) + row, 64)
#define EACH_ROW for (int row = 0; row < 16; row++)
#define amx_dot_bytes(sum, a, b) amx_dot(exact_bytes, sum, a, b)
#define amx_dot_bfloat16s(sum, a, b) amx_dot(dot_bfloat16s, sum, a, b)
