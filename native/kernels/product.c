#include "product.h"

#define LINE 64
#define MAX_DEPTH 1024              // a panel this deep stays in the second-level cache
#define CACHED_WEIGHTS (64 << 10)   // as does a whole right side of this many floats
#define FETCH_EVERY 8
#define NARROW_ROWS 4
#define FEW_ROWS (8 * TILE_ROWS)
#define MANY_ROWS (36 * TILE_ROWS)

// One or two rows have too few sums to keep a narrow panel busy, so they take two side by side.
#define MAX_VECTORS 4
#define PAIRED_ROWS (TILE_VECTORS < MAX_VECTORS ? 2 : 0)

// The weights that come next. Fetched while these are used, they cost no wait for memory.
typedef struct {
    const char *next;
    int64_t step;
    int64_t panel_step;  // to the second panel of a pair
} Lookahead;

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)

INLINE void tile(const Product *p, int64_t row, Lookahead *ahead, int rows, int vectors) {
    Vector sums[TILE_ROWS][MAX_VECTORS];
    const float *left = p->left + row * p->left_step, *right = p->right;
    const int64_t left_step = p->left_step, out_step = p->out_step, step = ahead->step;
    const float *addend = p->addend ? p->addend + row * out_step : NULL;
    const int64_t panel_step = ahead->panel_step;
    const char *next = ahead->next;
    float *out = p->out + row * out_step;

    EACH_SUM sums[r][v] = splat(0);
    const float *end = left + p->depth;
    for (int fetched = 0; left < end; fetched++) {
        // What the end of the tile touches is fetched a row at a time: all at once would stall.
        const float *pause = end;
        if (fetched < rows && p->depth >= TILE_ROWS * FETCH_EVERY) {
            pause = left + FETCH_EVERY;
            UNROLLED for (int v = 0; v < vectors; v += LINE / sizeof(Vector)) {
                __builtin_prefetch(out + fetched * out_step + v * LANES);
                if (addend) __builtin_prefetch(addend + fetched * out_step + v * LANES);
            }
        }
        do {
            Vector weights[MAX_VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++)
                weights[v] = load(right + v / TILE_VECTORS * panel_step + v % TILE_VECTORS * LANES);
            EACH_SUM sums[r][v] = multiply_add(splat(left[r * left_step]), weights[v], sums[r][v]);
            if (rows > 2) {
                __builtin_prefetch(next, 0, 2);
                if (vectors > 2) __builtin_prefetch(next + LINE, 0, 2);
                next += step;
            }
            right += LEAST(vectors, TILE_VECTORS) * LANES;
        } while (++left < pause);
    }
    ahead->next = next;

    const int last = p->columns - (vectors - 1) * LANES;
    if (p->bias) EACH_SUM sums[r][v] += load(p->bias + v * LANES);
    if (addend)
        EACH_SUM sums[r][v] +=
            load_some(addend + r * out_step + v * LANES, v + 1 < vectors ? LANES : last);
    if (p->activation) {
        const Bounds bounds = bounds_of(p->activation);
        EACH_SUM sums[r][v] = clamp(sums[r][v], bounds.low, bounds.high);
    }
    EACH_SUM store_some(out + r * out_step + v * LANES, sums[r][v], v + 1 < vectors ? LANES : last);
}

typedef void Tile(const Product *, int64_t, Lookahead *);
#define TILE(rows, vectors)                                                               \
    static void tile_##rows##_##vectors(const Product *p, int64_t row, Lookahead *ahead) { \
        tile(p, row, ahead, rows, vectors);                                               \
    }
#define TILE_NAME(rows, vectors) tile_##rows##_##vectors,
#define HEIGHTS(each, v) each(1, v) each(2, v) each(3, v) each(4, v) each(5, v) each(6, v)
#if TILE_VECTORS == 4
#define SHAPES(each) HEIGHTS(each, 1) HEIGHTS(each, 2) HEIGHTS(each, 3) HEIGHTS(each, 4)
#else
#define SHAPES(each) HEIGHTS(each, 1) HEIGHTS(each, 2) each(1, 4) each(2, 4)
#endif
SHAPES(TILE)
static Tile *const TILES[] = {SHAPES(TILE_NAME)};

// So few columns would leave most lanes idle, so the vectors run along the depth instead.
static void multiply_narrow(const Product *p) {
    const Bounds bounds = bounds_of(p->activation);
    float weights[MAX_DEPTH];
    for (int64_t column = 0; column < p->columns; column++) {
        for (int64_t i = 0; i < p->depth; i++) weights[i] = p->right[i * LANES + column];
        for (int64_t row = 0; row < p->rows; row += NARROW_ROWS) {
            Vector sums[NARROW_ROWS] = {};
            const int64_t last = LEAST(NARROW_ROWS, p->rows - row) - 1;
            for (int64_t i = 0; i < p->depth; i += LANES) {
                const Vector right = load_some(weights + i, p->depth - i);
                UNROLLED for (int r = 0; r < NARROW_ROWS; r++) {
                    const float *left = p->left + (row + LEAST(r, last)) * p->left_step;
                    sums[r] = multiply_add(load_some(left + i, p->depth - i), right, sums[r]);
                }
            }
            UNROLLED for (int r = 0; r < NARROW_ROWS; r++) {
                if (r > last) break;
                const int64_t at = (row + r) * p->out_step + column;
                float sum = sum_of_lanes(sums[r]);
                if (p->bias) sum += p->bias[column];
                if (p->addend) sum += p->addend[at];
                p->out[at] = p->activation ? clamp(splat(sum), bounds.low, bounds.high)[0] : sum;
            }
        }
    }
}

static void multiply_panel(const Product *p, int64_t panel_step) {
    if (p->columns <= LANES / 4 && p->depth >= 16 * p->columns) return multiply_narrow(p);
    int64_t width = padded(p->columns), tiles = divide_up(p->rows, TILE_ROWS);
    int64_t height = p->rows / tiles, taller = p->rows % tiles;
    Lookahead ahead = {(const char *)(p->right + p->depth * width),
                       LEAST(2 * LINE, divide_up(width * sizeof(float), tiles)), panel_step};
    // The tiles for pairs of panels come last.
    Tile *const *by_height = TILES + LEAST(width / LANES - 1, TILE_VECTORS) * TILE_ROWS;
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = height + (taller-- > 0);
        by_height[rows - 1](p, row, &ahead);
    }
}

void multiply(const Product *p) {
    int64_t depth = divide_up(p->depth, divide_up(p->depth, MAX_DEPTH));
    for (int64_t column = 0, width; column < p->columns; column += width) {
        width = p->rows <= PAIRED_ROWS && column + 2 * PANEL <= p->columns ? 2 * PANEL : PANEL;
        Product part = columns_of(*p, column, width);
        for (int64_t done = 0; done < p->depth; done += depth) {
            part.depth = LEAST(depth, p->depth - done);
            part.activation = done + depth < p->depth ? AFFINE : p->activation;
            multiply_panel(&part, p->depth * PANEL);
            part.left += depth;
            part.right += depth * LEAST(PANEL, padded(part.columns));
            part.bias = NULL;
            part.addend = part.out;
        }
    }
    if (p->out_step == p->columns)
        activate_curved(p->out, p->rows * p->columns, p->activation);
    else
        for (int64_t row = 0; row < p->rows; row++)
            activate_curved(p->out + row * p->out_step, p->columns, p->activation);
}

Product rows_of(Product p, int64_t first, int64_t count) {
    p.rows = LEAST(count, p.rows - first);
    p.out += first * p.out_step;
    if (p.left) p.left += first * p.left_step;
    if (p.addend) p.addend += first * p.out_step;
    return p;
}

Product columns_of(Product p, int64_t first, int64_t count) {
    p.columns = LEAST(count, p.columns - first);
    p.right += first * p.depth;
    p.out += first;
    if (p.bias) p.bias += first;
    if (p.addend) p.addend += first;
    return p;
}

int64_t column_groups(int64_t columns, int64_t blocks, int64_t threads) {
    bool is_even = blocks % threads == 0 || blocks >= 4 * threads;
    return is_even ? 1 : LEAST(threads, divide_up(columns, PANEL));
}

typedef struct {
    const Product *whole;
    int64_t blocks, groups;
    Gather *gather;
    const void *source;
} Blocks;

static void multiply_block(void *job, size_t index) {
    const Blocks *b = job;
    int64_t group = index / b->blocks, block = index % b->blocks;
    int64_t panels = divide_up(b->whole->columns, PANEL);
    int64_t row = part_start(b->whole->rows, block, b->blocks);
    int64_t column = part_start(panels, group, b->groups) * PANEL;
    Product part = rows_of(*b->whole, row, part_start(b->whole->rows, block + 1, b->blocks) - row);
    part = columns_of(part, column, part_start(panels, group + 1, b->groups) * PANEL - column);
    if (!b->gather || b->gather(b->source, row, &part)) multiply(&part);
}

void multiply_in_blocks(Call *call, const Product *p, Gather *gather, const void *source) {
    int64_t weights = p->depth * p->columns;
    int64_t threads = threads_for(call, MOST(p->rows, TILE_ROWS) * weights);
    int64_t blocks = divide_up(p->rows, weights <= CACHED_WEIGHTS ? FEW_ROWS : MANY_ROWS);
    int64_t groups = column_groups(p->columns, blocks, threads);
    // Too few panels to go round: the threads split the rows instead.
    if (blocks * groups < threads) blocks = LEAST(threads / groups, divide_up(p->rows, TILE_ROWS));
    Blocks job = {p, blocks, groups, gather, source};
    run_tasks(call, threads, multiply_block, &job, blocks * groups);
}

bool start_layer(Call *call, Product *layer, int64_t rank, const int64_t *sizes) {
    const Tensor *addend = &call->inputs[3];
    layer->rows = 1;
    for (int axis = 0; axis < rank - 1; axis++) layer->rows *= sizes[axis];
    layer->columns = layer->out_step = sizes[rank - 1];
    layer->right = call->inputs[1].data;
    layer->bias = call->inputs[2].data;
    layer->addend = addend->data;
    if (addend->data && addend->count != layer->rows * layer->columns) return false;
    return (layer->out = make_output(call, 0, rank, sizes));
}
