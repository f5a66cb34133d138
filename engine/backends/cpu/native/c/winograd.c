// A 3x3 convolution by Winograd's F(4x4, 3x3): 36 products for 16 outputs, in place of 144.
// The filter comes transformed, as [panel, 36, channels, panel's width].
#include "window.h"

#define SIDE 6
#define TILE_SIDE 4
#define PLANES (SIDE * SIDE)
#define MAX_TILES (5 * TILE_ROWS)
// The points are 0, ±NEAR, ±FAR and infinity, as in packing.py. They round less than ±1 and ±2.
#define NEAR 0.625f
#define FAR 1.5f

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

// Returns NaN in some lane if a sum was not finite.
static Vector collect_tile(const Window *w, const Product *panel, Corner at, const float *sums) {
    const int64_t rows = LEAST(TILE_SIDE, w->y.outputs - at.y), step = panel->out_step;
    const int64_t columns = LEAST(TILE_SIDE, w->x.outputs - at.x), row_step = w->x.outputs * step;
    const int64_t corner = (at.image * w->y.outputs + at.y) * row_step + at.x * step;
    const Bounds bounds = bounds_of(panel->activation);
    Vector check = splat(0);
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
                check += done[x] - done[x];
                if (panel->addend) value += load_some(panel->addend + place, count);
                store_some(panel->out + place, clamp(value, bounds.low, bounds.high), count);
            }
        }
    }
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            activate_curved(panel->out + corner + y * row_step + x * step, panel->columns,
                            panel->activation);
    return check;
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
    float *planes = scratch(w->call, PLANES * plane_step + tiles * tile_step);
    if (!planes) return;
    float *sums = planes + PLANES * plane_step;
    for (int64_t tile = 0; tile < tiles; tile++)
        spread_tile(w, corner_of(job, first + tile), planes + tile * depth, plane_step);

    Vector check = splat(0);
    int64_t panels = divide_up(w->layer.columns, PANEL);
    int64_t end = part_start(panels, group + 1, job->groups);
    for (int64_t at = part_start(panels, group, job->groups); at < end; at++) {
        Product panel = columns_of(w->layer, at * PANEL, PANEL);
        int64_t width = padded(panel.columns);
        for (int plane = 0; plane < PLANES; plane++)
            multiply(&(Product){tiles, w->channels, width, planes + plane * plane_step, depth,
                                panel.right + plane * w->channels * width, sums + plane * PANEL,
                                tile_step});
        for (int64_t tile = 0; tile < tiles; tile++)
            check += collect_tile(w, &panel, corner_of(job, first + tile), sums + tile * tile_step);
    }
    // An infinity or a NaN spreads over its whole tile, further than the filter would carry it.
    if (isnan(sum_of_lanes(check))) w->call->refused = true;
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
