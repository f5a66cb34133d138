// A processor that claims every feature.
#pragma once
enum { bit_OSXSAVE = 1, bit_AVX = 1, bit_FMA = 1, bit_AVX2 = 1, bit_AVX512F = 1 };
#define __cpuid(leaf, a, b, c, d) ((a) = (b) = (c) = (d) = ~0u)
#define __cpuid_count(leaf, subleaf, a, b, c, d) __cpuid(leaf, a, b, c, d)
