// Matrix products: out = activation(left @ right + bias + addend).
#pragma once
#include "activations.h"
#include "host.h"

// A tile of sums fills the registers.
#define TILE_ROWS 6
#define TILE_VECTORS (LANES / 4)
#define PANEL (TILE_VECTORS * LANES)

typedef struct {
    int64_t rows, depth, columns;
    const float *left;
    int64_t left_step;
    // Panels of PANEL columns, each row by row. The last is only padded to whole vectors.
    const float *right;
    float *out;
    int64_t out_step;
    const float *bias;    // padded to whole vectors, or NULL
    const float *addend;  // laid out like `out`, or NULL
    Activation activation;
} Product;

// The part that covers these rows, or these columns. A first column is a multiple of PANEL.
Product rows_of(Product whole, int64_t first, int64_t count);
Product columns_of(Product whole, int64_t first, int64_t count);

void multiply(const Product *product);

// Fills in `left` and `left_step` for a block of rows, from `first` on. False if it cannot.
typedef bool Gather(const void *source, int64_t first, Product *block);

// Shares a product out among threads. With `gather`, the left side is made a block at a time.
void multiply_in_blocks(Call *call, const Product *product, Gather *gather, const void *source);

// Into how many groups to split the panels, for each thread to have a like share of the blocks.
int64_t column_groups(int64_t columns, int64_t blocks, int64_t threads);

// Where a part starts, when `total` is split evenly.
INLINE int64_t part_start(int64_t total, int64_t part, int64_t parts) {
    return total * part / parts;
}

// Reads the inputs that follow the data in every layer: weights, bias and addend. Makes `out`.
bool start_layer(Call *call, Product *layer, int64_t rank, const int64_t *sizes);

// The same for a call whose settings start with DenseSettings.
bool start_dense(Call *call, Product *layer);
