// Dense and convolution layers in int8 and bfloat16. After the inputs of any layer come, for int8:
// each column's step, each column's sum of weights as an int32, the factors, and the fixed grid.
#include "narrow.h"
#include "window.h"

#define LINE_WORDS 16
#define CACHED_WORDS (64 << 10)  // of either side, in the second-level cache
#define FEW_ROWS 64
#define MANY_ROWS 256

typedef struct {
    Call *call;
    const Multiplier *multiplier;
    const Product *product;
    const Window *window;  // NULL if the rows are the input's own pixels
    NarrowInput input;
    const float *steps, *totals;
    int64_t words, left_step, image_rows, tiles, blocks, groups;
} Layer;

// These two may write a vector past their end, and the first may read as far.
INLINE void copy(Word *to, const Word *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) __builtin_memcpy(to + i, from + i, sizeof(Words));
}

INLINE void fill(Word *to, Word word, int64_t count) {
    const Words all = (Words){} + word;
    for (int64_t i = 0; i < count; i += LANES) __builtin_memcpy(to + i, &all, sizeof(Words));
}

static void gather_words(const Layer *l, int64_t first, int64_t rows, const Grid *grids, Word *to) {
    const Axis down = l->window->y, across = l->window->x;
    const int64_t words = l->input.words, run = across.size * words, step = l->left_step;
    const int64_t spare = l->words - down.size * run;
    const Word *pixels = l->input.narrowed;
    int64_t x = first % across.outputs, y = first / across.outputs % down.outputs;
    int64_t image = first / l->image_rows;
    for (int64_t row = 0; row < rows; row++, to += step) {
        const Word zeros = (Word)grids[row].zero * 0x01010101;
        const int64_t left = input_at(&across, x, 0);
        const bool is_run =
            across.dilation == 1 && left >= 0 && left + across.size <= across.inputs;
        Word *taps = to;
        for (int64_t tap = 0; tap < down.size; tap++, taps += run) {
            const int64_t top = input_at(&down, y, tap);
            const int64_t line = (image * down.inputs + top) * across.inputs;
            if (!is_inside(&down, top))
                fill(taps, zeros, run);
            else if (is_run)
                copy(taps, pixels + (line + left) * words, run);
            else
                for (int64_t i = 0, at = left; i < across.size; i++, at += across.dilation)
                    if (is_inside(&across, at))
                        copy(taps + i * words, pixels + (line + at) * words, words);
                    else
                        fill(taps + i * words, zeros, words);
        }
        fill(taps, 0, spare);
        if (++x < across.outputs) continue;
        x = 0;
        if (++y == down.outputs) y = 0, image++;
    }
}

// A tile's place in the result.
typedef struct {
    int64_t row, column;
    int rows, columns;
    const Grid *grids;
    int64_t ahead;  // how far on in the result the next tile is
} Place;

#define EACH_VECTOR \
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) if (v * LANES < columns)

INLINE void finish_as(const Layer *l, const Place *place, Sums *sums, int columns,
                      bool is_bfloat16) {
    const Product *p = l->product;
    const int64_t step = p->out_step, first = place->row * step + place->column,
                  ahead = place->ahead;
    const int rows = place->rows;
    const Activation activation = p->activation;
    const Bounds bounds = bounds_of(activation);
    const float *addend = p->addend ? p->addend + first : NULL;
    const Grid *grids = place->grids;
    float *out = p->out + first;
    Vector bias[TILE_VECTORS] = {}, steps[TILE_VECTORS] = {}, totals[TILE_VECTORS] = {};
    EACH_VECTOR {
        const int64_t column = place->column + v * LANES;
        if (p->bias) bias[v] = load(p->bias + column);
        if (!is_bfloat16) steps[v] = load(l->steps + column), totals[v] = load(l->totals + column);
    }
    for (int r = 0; r < rows; r++) {
        const Grid grid = grids[r];
        EACH_VECTOR {
            const int64_t at = r * step + v * LANES;
            if (v * LANES % LINE_WORDS == 0) {
                __builtin_prefetch(out + at + ahead);
                if (addend) __builtin_prefetch(addend + at + ahead);
            }
            Vector x = (Vector)sums[r][v] + bias[v];
            if (!is_bfloat16) {
                const Words exact = (Words)sums[r][v] - (Words)totals[v] * (Word)grid.zero;
                x = __builtin_convertvector((Integers)exact, Vector) * steps[v];
                x = multiply_add(x, splat(grid.scale), bias[v]);
            }
            if (addend) x += load_some(addend + at, columns - v * LANES);
            if (activation > HARD_SIGMOID)
                sums[r][v] = (Integers)x;
            else
                store_some(out + at, clamp(x, bounds.low, bounds.high), columns - v * LANES);
        }
    }
    if (activation <= HARD_SIGMOID) return;
    for (int r = 0; columns < PANEL && r < rows; r++)  // leftovers could be slow subnormal floats
        for (int v = divide_up(columns, LANES); v < TILE_VECTORS; v++) sums[r][v] = (Integers){};
    activate((float *)sums, rows * PANEL, activation);
    for (int r = 0; r < rows; r++)
        EACH_VECTOR store_some(out + r * step + v * LANES, (Vector)sums[r][v], columns - v * LANES);
}

// Scales the sums, and adds the bias, the addend and the activation.
static void finish(const Layer *l, const Place *place, Sums *sums) {
    const bool is_bfloat16 = LANES == 16 && l->multiplier->is_bfloat16;
    if (place->columns < PANEL)
        finish_as(l, place, sums, place->columns, is_bfloat16);
    else if (is_bfloat16)
        finish_as(l, place, sums, PANEL, true);
    else
        finish_as(l, place, sums, PANEL, false);
}

static void multiply_block(void *job, size_t index) {
    const Layer *l = job;
    const Multiplier *m = l->multiplier;
    const Product *p = l->product;
    const int64_t group = index / l->blocks, block = index % l->blocks;
    const int64_t first = part_start(l->tiles, block, l->blocks) * m->rows;
    const int64_t rows =
        LEAST(part_start(l->tiles, block + 1, l->blocks) * m->rows, p->rows) - first;
    const int64_t tiles = divide_up(rows, m->rows), panels = divide_up(p->columns, PANEL);

    const int64_t patch_words = l->window ? tiles * m->rows * l->left_step + LANES : 0;
    Word *space = (Word *)scratch(l->call, patch_words + rows * sizeof(Grid) / sizeof(Word));
    if (!space) return;
    Grid *grids = (Grid *)(space + patch_words);
    for (int64_t row = 0, image = first / l->image_rows; row < rows; image++)
        for (; row < rows && first + row < (image + 1) * l->image_rows; row++)
            grids[row] = l->input.grids[image];
    if (l->window) gather_words(l, first, rows, grids, space);
    const Word *left = l->window ? space : l->input.narrowed + first * l->left_step;

    Sums sums[AMX_ROWS];
    NarrowTile tile = {.left_step = l->left_step, .words = l->words};
    tile.next_step = LEAST(LANES * 8, divide_up(PANEL * sizeof(Word), tiles));
    const int64_t end = part_start(panels, group + 1, l->groups) * PANEL;
    start_amx(m);
    for (int64_t column = part_start(panels, group, l->groups) * PANEL; column < end;
         column += PANEL) {
        const int columns = LEAST(PANEL, p->columns - column);
        tile.right = (const Word *)p->right + column * l->words;
        tile.next = (const char *)(tile.right + PANEL * l->words);
        tile.strips = divide_up(columns, STRIP);
        for (int64_t row = 0; row < rows; row += m->rows) {
            tile.left = left + row * l->left_step;
            tile.rows = LEAST(m->rows, rows - row);
            m->multiply(&tile, sums);
            const int64_t ahead =
                row + m->rows < rows ? m->rows * p->out_step : PANEL - row * p->out_step;
            finish(l, &(Place){first + row, column, tile.rows, columns, grids + row, ahead}, sums);
        }
    }
    end_amx(m);
}

// `input` has its values and sizes.
static bool run_layer(Call *call, Instructions instructions, const Product *p, const Window *window,
                      NarrowInput input) {
    const Multiplier *m = multiplier_for(instructions);
    if (!m) return false;
    Layer l = {call, m, p, window, input, call->inputs[4].data, call->inputs[5].data};
    const int64_t pixel_words = words_for(input.channels, m->is_bfloat16);
    l.words = p->depth / input.channels * pixel_words;
    if (m->is_amx) l.words = divide_up(l.words, AMX_WORDS) * AMX_WORDS;
    // Rows that are an odd number of lines apart do not evict each other.
    l.left_step = (divide_up(l.words, LINE_WORDS) | 1) * LINE_WORDS;
    l.image_rows = p->rows / input.images;
    l.input.is_bfloat16 = m->is_bfloat16;
    l.input.factors = call->inputs[6].data;
    l.input.fixed_grid = call->inputs[7].data;
    l.input.words = window ? pixel_words : l.words;
    l.input.step = window ? pixel_words : l.left_step;
    if (!narrow_input(call, &l.input)) return false;

    // A word's products take about as long as those of one or two floats.
    const int64_t weights = l.words * p->columns;
    const int64_t threads = threads_for(call, 2 * MOST(p->rows, TILE_ROWS) * weights);
    const int64_t fitting = MOST(FEW_ROWS, LEAST(MANY_ROWS, CACHED_WORDS / l.words));
    l.tiles = divide_up(p->rows, m->rows);
    l.blocks = divide_up(p->rows, weights <= CACHED_WORDS ? FEW_ROWS : fitting);
    l.groups = column_groups(p->columns, l.blocks, threads);
    if (l.blocks * l.groups < threads) l.blocks = LEAST(threads / l.groups, l.tiles);
    run_tasks(call, threads, multiply_block, &l, l.blocks * l.groups);
    return true;
}

bool narrow_dense(Call *call) {
    const NarrowDenseSettings *s = call->settings;
    Product p;
    if (!start_dense(call, &p)) return false;
    return run_layer(call, s->instructions, &p, NULL, (NarrowInput){p.left, p.rows, 1, p.depth});
}

bool narrow_convolution(Call *call) {
    const NarrowConvolutionSettings *s = call->settings;
    Window w;
    if (!start_window(call, &w)) return false;
    const NarrowInput input = {w.images, w.batch, w.y.inputs * w.x.inputs, w.channels};
    return run_layer(call, s->instructions, &w.layer, patch_step(&w) ? &w : NULL, input);
}
