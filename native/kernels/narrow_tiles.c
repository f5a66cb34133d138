// The inner loops of narrowed products, and the choice among them.
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "narrow.h"
#include "narrow_instructions.h"

#define LINE 64
#define HAS_AMX (LANES == 16 && IS_RECENT_COMPILER)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) EACH_VECTOR

INLINE Integers load_words(const Word *from) { return (Integers)load((const float *)from); }

INLINE Integers dot(Instructions instructions, Integers sum, Integers a, Integers b) {
    switch (instructions) {
    case BYTE_PAIRS: return dot_byte_pairs(sum, a, b);
    case VNNI: return dot_bytes(sum, a, b);
    case BF16: return dot_bfloat16s(sum, a, b);
    default: return dot_shorts(sum, a, b);
    }
}

INLINE void tile(NarrowTile *t, Sums *out, Instructions instructions, int rows, int vectors) {
    Integers sums[TILE_ROWS][TILE_VECTORS], weights[TILE_VECTORS];
    const Word *left = t->left, *right = t->right, *end = left + t->words;
    const int64_t left_step = t->left_step, strip_step = t->words * STRIP, step = t->next_step;
    const char *next = t->next;
    const int passes = instructions == WIDENED_BYTES ? 2 : 1;
    EACH_SUM sums[r][v] = (Integers){};
    do {
        // Bytes that might saturate are widened: first the even ones, and then the odd.
        UNROLLED for (int pass = 0; pass < passes; pass++) {
            EACH_VECTOR weights[v] = load_words(right + v / 2 * strip_step + v % 2 * LANES);
            if (instructions == WIDENED_BYTES)
                EACH_VECTOR weights[v] = upper_bytes((Integers)((Words)weights[v] << 8 * !pass));
            UNROLLED for (int r = 0; r < rows; r++) {
                Integers word = held((Integers){} + (int32_t)left[r * left_step]);
                if (instructions == WIDENED_BYTES) word = word >> 8 * pass & 0xFF00FF;
                EACH_VECTOR sums[r][v] = dot(instructions, sums[r][v], word, weights[v]);
            }
        }
        if (rows > 2) {
            __builtin_prefetch(next, 0, 2);
            if (vectors > 2) __builtin_prefetch(next + LINE, 0, 2);
            next += step;
        }
        right += STRIP;
    } while (++left < end);
    t->next = next;
    EACH_SUM out[r][v] = held(sums[r][v]);  // else GCC copies sums about in the loop
}

#define HEIGHT(instructions, most, height)                                   \
    if (height <= most && t->rows == height)                                 \
        return TILE_VECTORS > 2 && t->strips == 1                            \
                   ? tile(t, sums, instructions, height, 2)                  \
                   : tile(t, sums, instructions, height, TILE_VECTORS);
#define MULTIPLIER(name, instructions, most)                                                \
    static void multiply_##name(NarrowTile *t, Sums *sums) {                                \
        HEIGHT(instructions, most, 6) HEIGHT(instructions, most, 5)                         \
        HEIGHT(instructions, most, 4) HEIGHT(instructions, most, 3)                         \
        HEIGHT(instructions, most, 2) HEIGHT(instructions, most, 1)                         \
    }                                                                                       \
    static const Multiplier name = {multiply_##name, most, instructions == BF16, false};

// Each has as many rows as leave registers for its steps.
MULTIPLIER(byte_pairs, BYTE_PAIRS, (LANES == 16 ? 6 : 5))
MULTIPLIER(widened_bytes, WIDENED_BYTES, 4)
MULTIPLIER(vnni, VNNI, 6)
#if LANES == 16
MULTIPLIER(bf16, BF16, 6)
#endif

#if HAS_AMX
// Registers 0 to 3 hold 32 by 32 sums, 4 and 5 the left side, and 6 and 7 the right.
#define AMX_MULTIPLIER(name, dot, is_bfloat16)                                              \
    static void multiply_##name(NarrowTile *t, Sums *sums) {                                \
        const int64_t left_bytes = t->left_step * sizeof(Word), half = AMX_ROWS / 2;        \
        const int64_t words = t->words, ahead = t->next_step * AMX_WORDS / t->strips;       \
        const Word *upper = t->left, *lower = upper + half * t->left_step;                  \
        const Word *right = t->right;                                                       \
        const char *next = t->next;                                                         \
        for (int v = 0; v < 2 * t->strips; v += 2) {                                        \
            amx_clear(0); amx_clear(1); amx_clear(2); amx_clear(3);                         \
            for (int64_t i = 0; i < words; i += AMX_WORDS, right += AMX_WORDS * STRIP) {    \
                amx_load(4, upper + i, left_bytes);                                         \
                amx_load(6, right, STRIP * sizeof(Word));                                   \
                dot(0, 4, 6);                                                               \
                amx_load(7, right + LANES, STRIP * sizeof(Word));                           \
                dot(1, 4, 7);                                                               \
                amx_load(5, lower + i, left_bytes);                                         \
                dot(2, 5, 6);                                                               \
                dot(3, 5, 7);                                                               \
                for (int64_t at = 0; at < ahead; at += LINE)                                \
                    __builtin_prefetch(next + at, 0, 2);                                    \
                next += ahead;                                                              \
            }                                                                               \
            amx_store(0, &sums[0][v], sizeof(Sums));                                        \
            amx_store(1, &sums[0][v + 1], sizeof(Sums));                                    \
            amx_store(2, &sums[half][v], sizeof(Sums));                                     \
            amx_store(3, &sums[half][v + 1], sizeof(Sums));                                 \
        }                                                                                   \
        t->next = next;                                                                     \
    }                                                                                       \
    static const Multiplier name = {multiply_##name, AMX_ROWS, is_bfloat16, true};

AMX_MULTIPLIER(amx_int8, amx_dot_bytes, false)
AMX_MULTIPLIER(amx_bf16, amx_dot_bfloat16s, true)

static const struct {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} AMX_LAYOUT = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

// Linux kills a process that uses AMX without asking. It refuses where it cannot save the state.
static bool may_use_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

// Other libraries on this thread have layouts of their own, so ours lasts for one task.
void start_amx(const Multiplier *m) {
#if HAS_AMX
    if (m->is_amx) amx_configure(&AMX_LAYOUT);
#endif
}

void end_amx(const Multiplier *m) {
#if HAS_AMX
    if (m->is_amx) amx_release();
#endif
}

static const Multiplier *offered(Instructions instructions) {
    unsigned last_leaf, b, c, d, more = 0, unused[3];
    __cpuid_count(7, 0, last_leaf, b, c, d);
    if (last_leaf) __cpuid_count(7, 1, more, unused[0], unused[1], unused[2]);
    const bool has_bytes = LANES == 8 || b >> 30 & 1;  // AVX-512 BW
    const bool has_vnni = LANES == 8 ? IS_RECENT_COMPILER && more >> 4 & 1 : c >> 11 & 1;
    switch (instructions) {
    case BYTE_PAIRS: return has_bytes ? &byte_pairs : NULL;
    case WIDENED_BYTES: return has_bytes ? &widened_bytes : NULL;
    case VNNI: return has_vnni ? &vnni : NULL;
#if LANES == 16
    case BF16: return more >> 5 & 1 ? &bf16 : NULL;
#endif
#if HAS_AMX
    case AMX_INT8: return d >> 24 & d >> 25 & 1 && may_use_amx() ? &amx_int8 : NULL;
    case AMX_BF16: return d >> 24 & d >> 22 & 1 && may_use_amx() ? &amx_bf16 : NULL;
#endif
    default: return NULL;
    }
}

static float as_float(Word bits) { return ((union { Word bits; float x; }){bits}).x; }

static double plain_dot(Word a, Word b, bool is_bfloat16) {
    if (is_bfloat16)
        return as_float(a << 16) * as_float(b << 16) +
               as_float(a & 0xFFFF0000) * as_float(b & 0xFFFF0000);
    int sum = 0;
    for (int shift = 0; shift < 32; shift += 8) sum += (uint8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

// Tries each shape of tile against a plain loop.
static bool is_right(const Multiplier *m) {
    enum { WORDS = 2 * AMX_WORDS, STEP = WORDS + AMX_WORDS, LEFT = AMX_ROWS * STEP };
    Word operands[LEFT + WORDS * PANEL], *right = operands + LEFT, random = 1;
    for (Word *word = operands; word < right + WORDS * PANEL; word++) {
        random = random * 1664525 + 1013904223;
        *word = random ^ random >> 16;
        if (m->is_bfloat16) *word = (*word & 0x80F880F8) | 0x40004000;  // their sums are exact
        if (m == &byte_pairs && word >= right) *word = (*word & 0x7FFF7FFF) | 0x800080;
    }
    bool agrees = true;
    start_amx(m);
    for (int rows = m->is_amx ? m->rows : 1; rows <= m->rows; rows++)
        for (int strips = 1; strips <= PANEL / STRIP; strips++) {
            Sums sums[AMX_ROWS] = {};
            m->multiply(&(NarrowTile){operands, right, STEP, WORDS, rows, strips, (char *)right},
                        sums);
            for (int at = 0; at < rows * strips * STRIP; at++) {
                const int row = at % rows, column = at / rows;
                const Word *weights = right + column / STRIP * WORDS * STRIP + column % STRIP;
                const int32_t got = sums[row][column / LANES][column % LANES];
                double wanted = 0;
                for (int i = 0; i < WORDS; i++)
                    wanted +=
                        plain_dot(operands[row * STEP + i], weights[i * STRIP], m->is_bfloat16);
                agrees &= wanted == (m->is_bfloat16 ? (double)as_float(got) : got);
            }
        }
    end_amx(m);
    return agrees;
}

const Multiplier *multiplier_for(Instructions instructions) {
    static const Multiplier unusable;
    static const Multiplier *_Atomic tried[AMX_BF16 + 1];  // threads that race find the same
    const Multiplier *m = tried[instructions];
    if (!m) {
        m = offered(instructions);
        tried[instructions] = m = m && is_right(m) ? m : &unusable;
    }
    return m == &unusable ? NULL : m;
}

// 1 if they can be used, 0 if they are not on offer, and -1 if they failed their trial.
EXPORTED int savedserve_can_use(int instructions) {
    return multiplier_for(instructions) ? 1 : offered(instructions) ? -1 : 0;
}
