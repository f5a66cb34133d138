// Products in int8 and bfloat16, whose arithmetic engine/ir/narrowing.py defines.
#pragma once
#include "product.h"

// Four bytes or two bfloat16s, which are neighbours along the depth.
typedef uint32_t Word;
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

// Weights are stored in strips of this many columns, each a word of every column at a time.
#define STRIP (2 * LANES)
#define AMX_ROWS 32

// Up to a panel's sums, for a few rows.
typedef struct {
    const Word *left, *right;
    int64_t left_step, words;
    int rows, strips;
    const char *next;  // the weights that come next are fetched meanwhile, as in product.c
    int64_t next_step;
} NarrowTile;
typedef Integers Sums[TILE_VECTORS];

// What differs between sets of instructions.
typedef struct {
    void (*multiply)(NarrowTile *tile, Sums *sums);
    int rows;  // the most in a tile
    bool is_bfloat16;
    // It reads AMX_ROWS rows however few there are, and words in multiples of AMX_WORDS. It runs
    // only between `start_amx` and `end_amx`.
    bool is_amx;
} Multiplier;

// NULL unless this processor has these instructions, and they gave the right sums on a trial.
const Multiplier *multiplier_for(Instructions instructions);
void start_amx(const Multiplier *multiplier);
void end_amx(const Multiplier *multiplier);

// A byte stands for `scale * (byte - zero)`.
typedef struct {
    float scale;
    int32_t zero;
} Grid;

// An input to be narrowed. Each image has a grid; a dense layer's row is an image of one pixel.
typedef struct {
    const float *values;
    int64_t images, pixels, channels;
    bool is_bfloat16;
    const float *factors;     // by channel, padded to whole vectors; or NULL
    const float *fixed_grid;  // a scale and a zero point, or NULL
    int64_t words, step;      // of a pixel: how many to write, and how far it is to the next
    Word *narrowed;           // these two are the results
    Grid *grids;
} NarrowInput;

// False if memory is short. The space is the op's second output, so ONNX Runtime recycles it.
bool narrow_input(Call *call, NarrowInput *input);

INLINE int64_t words_for(int64_t channels, bool is_bfloat16) {
    return divide_up(channels, is_bfloat16 ? 2 : 4);
}
