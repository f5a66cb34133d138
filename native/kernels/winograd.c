// A 3x3 convolution by Winograd's F(4x4, 3x3): 36 products for 16 outputs, in place of 144.
// The filter comes transformed, as [panel, 36, channels, panel's width].
//
// Each output's rounding follows the largest input of its 6x6 tile, which it may not even read.
// So a tile in which some window is far smaller than that is computed again, directly, and so is
// a window of zeros.
#include "window.h"

#define SIDE 6
#define TILE_SIDE 4
#define PLANES (SIDE * SIDE)
#define MAX_TILES (5 * TILE_ROWS)
// The points are 0, ±NEAR, ±FAR and infinity, as in packing.py. They round less than ±1 and ±2.
#define NEAR 0.625f
#define FAR 1.5f
#define MAX_CONTRAST 16  // between a tile's largest pixel and a window's
#define HUGE_PIXEL 1e30f  // the transforms might overflow

// The filter as `convolution` takes it, and the largest weight of each input channel, or 1e-6.
enum { PLAIN_FILTER = 4, CHANNEL_WEIGHTS };

typedef struct {
    Window window;
    int64_t down, across, tiles, blocks, groups;
} Job;

typedef struct {
    int64_t image, y, x;
} Corner;

static Corner corner_of(const Job *job, int64_t tile) {
    return (Corner){tile / job->across / job->down, tile / job->across % job->down * TILE_SIDE,
                    tile % job->across * TILE_SIDE};
}

INLINE void spread(const Vector d[SIDE], Vector out[SIDE]) {
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    Vector even = d[4] - far2 * d[2], odd = d[3] - far2 * d[1];
    out[0] = even - near2 * (d[2] - far2 * d[0]);
    out[1] = even + NEAR * odd;
    out[2] = even - NEAR * odd;
    out[5] = (d[5] - far2 * d[3]) - near2 * odd;
    even = d[4] - near2 * d[2], odd = d[3] - near2 * d[1];
    out[3] = even + FAR * odd;
    out[4] = even - FAR * odd;
}

INLINE void collect(const Vector m[SIDE], Vector out[TILE_SIDE]) {
    Vector near_even = m[1] + m[2], near_odd = m[1] - m[2];
    Vector far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = NEAR * near_odd + FAR * far_odd;
    out[2] = NEAR * NEAR * near_even + FAR * FAR * far_even;
    out[3] = NEAR * NEAR * NEAR * near_odd + (FAR * FAR * FAR * far_odd + m[5]);
}

// A bit for each output of a tile.
typedef struct {
    uint16_t direct, blank;  // the windows of the second kind hold only zeros
} Doubts;

static Doubts doubts_of(const Window *w, Corner at) {
    const float *weights = w->call->inputs[CHANNEL_WEIGHTS].data;
    const int64_t top = at.y - w->y.before, left = at.x - w->x.before, channels = w->channels;
    float across[SIDE][TILE_SIDE], largest = 0;
    for (int y = 0; y < SIDE; y++) {
        float sizes[SIDE] = {0};
        for (int x = 0; x < SIDE && is_inside(&w->y, top + y); x++) {
            if (!is_inside(&w->x, left + x)) continue;
            const float *pixel = pixel_at(w, at.image, top + y, left + x);
            Vector even = splat(0), odd = splat(0);
            int64_t c = 0;
            for (; c + 2 * LANES <= channels; c += 2 * LANES) {
                even += magnitude(load(pixel + c)) * load(weights + c);
                odd += magnitude(load(pixel + c + LANES)) * load(weights + c + LANES);
            }
            for (; c < channels; c += LANES)
                even += magnitude(load_some(pixel + c, channels - c)) * load(weights + c);
            const float size = sum_of_lanes(even + odd);
            sizes[x] = size < HUGE_PIXEL ? size : INFINITY;  // for NaN too
            largest = MOST(largest, sizes[x]);
        }
        for (int x = 0; x < TILE_SIDE; x++)
            across[y][x] = MOST(MOST(sizes[x], sizes[x + 1]), sizes[x + 2]);
    }
    Doubts doubts = {0, 0};
    bool is_uneven = largest == INFINITY;
    for (int y = 0; y < TILE_SIDE; y++)
        for (int x = 0; x < TILE_SIDE; x++) {
            const float own = MOST(MOST(across[y][x], across[y + 1][x]), across[y + 2][x]);
            is_uneven |= own && own * MAX_CONTRAST < largest;
            if (at.y + y < w->y.outputs && at.x + x < w->x.outputs && largest)
                *(own ? &doubts.direct : &doubts.blank) |= 1 << (y * TILE_SIDE + x);
        }
    if (!is_uneven) doubts.direct = 0;
    return doubts;
}

// `space` holds a patch and a row of sums for each output of a tile.
static void redo_tile(const Window *whole, Corner at, Doubts doubts, int64_t column,
                      int64_t columns, float *space) {
    Window w = *whole;
    w.layer.depth = w.y.size * w.x.size * w.channels;
    w.layer.right = w.call->inputs[PLAIN_FILTER].data;
    const Product layer = columns_of(w.layer, column, columns);
    const int64_t step = patch_step(&w), width = padded(layer.columns);
    const int64_t corner = (at.image * w.y.outputs + at.y) * w.x.outputs + at.x;
    const int64_t count = __builtin_popcount(doubts.direct);
    float *patch = space, *sums = space + count * step;
    for (int i = 0; i < TILE_SIDE * TILE_SIDE; i++)
        if (doubts.direct >> i & 1) {
            int64_t pixel = corner + i / TILE_SIDE * w.x.outputs + i % TILE_SIDE;
            gather_patches(&w, pixel, &(Product){.rows = 1}, patch);
            patch += step;
        }
    if (count)
        multiply(&(Product){count, layer.depth, width, space, step, layer.right, sums, width});
    for (int i = 0; i < TILE_SIDE * TILE_SIDE; i++) {
        const bool is_direct = doubts.direct >> i & 1;
        if (!is_direct && !(doubts.blank >> i & 1)) continue;
        const Product row = rows_of(layer, corner + i / TILE_SIDE * w.x.outputs + i % TILE_SIDE, 1);
        for (int64_t c = 0; c < row.columns; c += LANES) {
            Vector value = is_direct ? load(sums + c) : splat(0);
            if (row.bias) value += load(row.bias + c);
            if (row.addend) value += load_some(row.addend + c, row.columns - c);
            store_some(row.out + c, value, row.columns - c);
        }
        activate(row.out, row.columns, row.activation);
        sums += is_direct * width;
    }
}

static void spread_tile(const Window *w, Corner at, float *planes, int64_t plane_step) {
    const int64_t top = at.y - w->y.before, left = at.x - w->x.before, channels = w->channels;
    const int64_t row_step = w->x.inputs * channels;
    const float *source = pixel_at(w, at.image, top, left);
    unsigned rows = 0, columns = 0;
    for (int i = 0; i < SIDE; i++) {
        rows |= is_inside(&w->y, top + i) << i;
        columns |= is_inside(&w->x, left + i) << i;
    }
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        Vector half[SIDE][SIDE], line[SIDE], done[SIDE];
        for (int y = 0; y < SIDE; y++) {
            const float *row = source + y * row_step + channel;
            unsigned inside = rows >> y & 1 ? columns : 0;
            UNROLLED for (int x = 0; x < SIDE; x++)
                line[x] = inside >> x & 1 ? load_some(row + x * channels, channels - channel)
                                          : splat(0);
            spread(line, half[y]);
        }
        for (int x = 0; x < SIDE; x++) {
            UNROLLED for (int y = 0; y < SIDE; y++) line[y] = half[y][x];
            spread(line, done);
            UNROLLED for (int y = 0; y < SIDE; y++)
                store(planes + (y * SIDE + x) * plane_step + channel, done[y]);
        }
    }
}

static void collect_tile(const Window *w, const Product *panel, Corner at, const float *sums) {
    const int64_t rows = LEAST(TILE_SIDE, w->y.outputs - at.y), step = panel->out_step;
    const int64_t columns = LEAST(TILE_SIDE, w->x.outputs - at.x), row_step = w->x.outputs * step;
    const int64_t corner = (at.image * w->y.outputs + at.y) * row_step + at.x * step;
    const Bounds bounds = bounds_of(panel->activation);
    for (int64_t channel = 0; channel < panel->columns; channel += LANES) {
        const int64_t count = panel->columns - channel;
        Vector half[SIDE][TILE_SIDE], line[SIDE], done[TILE_SIDE];
        Vector bias = panel->bias ? load(panel->bias + channel) : splat(0);
        for (int x = 0; x < SIDE; x++) {
            UNROLLED for (int y = 0; y < SIDE; y++)
                line[y] = load(sums + (y * SIDE + x) * PANEL + channel);
            collect(line, half[x]);
        }
        for (int y = 0; y < rows; y++) {
            UNROLLED for (int x = 0; x < SIDE; x++) line[x] = half[x][y];
            collect(line, done);
            UNROLLED for (int x = 0; x < TILE_SIDE; x++) {
                if (x >= columns) break;
                int64_t place = corner + y * row_step + x * step + channel;
                Vector value = done[x] + bias;
                if (panel->addend) value += load_some(panel->addend + place, count);
                store_some(panel->out + place, clamp(value, bounds.low, bounds.high), count);
            }
        }
    }
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            activate_curved(panel->out + corner + y * row_step + x * step, panel->columns,
                            panel->activation);
}

static void convolve_block(void *shared, size_t index) {
    const Job *job = shared;
    const Window *w = &job->window;
    int64_t group = index / job->blocks, block = index % job->blocks;
    int64_t first = part_start(job->tiles, block, job->blocks);
    int64_t tiles = part_start(job->tiles, block + 1, job->blocks) - first;
    // The odd steps keep rows from competing for the same sets of the cache.
    int64_t depth = padded(w->channels), plane_step = tiles * depth + 16;
    int64_t tile_step = PLANES * PANEL + 16;
    int64_t redo_size = TILE_SIDE * TILE_SIDE * (9 * depth + LANES + padded(w->layer.columns));
    float *planes = scratch(w->call, MOST(PLANES * plane_step + tiles * tile_step, redo_size));
    if (!planes) return;
    float *sums = planes + PLANES * plane_step;
    Doubts doubts[MAX_TILES];
    for (int64_t tile = 0; tile < tiles; tile++) {
        doubts[tile] = doubts_of(w, corner_of(job, first + tile));
        spread_tile(w, corner_of(job, first + tile), planes + tile * depth, plane_step);
    }

    int64_t panels = divide_up(w->layer.columns, PANEL);
    int64_t start = part_start(panels, group, job->groups);
    int64_t end = part_start(panels, group + 1, job->groups);
    for (int64_t at = start; at < end; at++) {
        Product panel = columns_of(w->layer, at * PANEL, PANEL);
        int64_t width = padded(panel.columns);
        for (int plane = 0; plane < PLANES; plane++)
            multiply(&(Product){tiles, w->channels, width, planes + plane * plane_step, depth,
                                panel.right + plane * w->channels * width, sums + plane * PANEL,
                                tile_step});
        for (int64_t tile = 0; tile < tiles; tile++)
            collect_tile(w, &panel, corner_of(job, first + tile), sums + tile * tile_step);
    }
    for (int64_t tile = 0; tile < tiles; tile++)
        if (doubts[tile].direct | doubts[tile].blank)
            redo_tile(w, corner_of(job, first + tile), doubts[tile], start * PANEL,
                      (end - start) * PANEL, planes);
}

bool winograd(Call *call) {
    Job job;
    Window *w = &job.window;
    if (!start_window(call, w)) return false;
    w->layer.depth = PLANES * w->channels;
    job.down = divide_up(w->y.outputs, TILE_SIDE);
    job.across = divide_up(w->x.outputs, TILE_SIDE);
    job.tiles = w->batch * job.down * job.across;
    job.blocks = divide_up(job.tiles, MAX_TILES);
    int64_t threads = threads_for(call, job.tiles * w->layer.depth * w->layer.columns);
    job.groups = column_groups(w->layer.columns, job.blocks, threads);
    run_tasks(call, threads, convolve_block, &job, job.blocks * job.groups);
    return true;
}
