#include "kernels/winograd.h"

#include "kernels/multiply.h"
#include "kernels/vector.h"

/* Tiles of 4 use the points 0, +-A, +-B and infinity. `winograd.py` transforms the weights. */
#define A 0.625f
#define B 1.5f

OW_INLINE ow_vector scaled_plus(float factor, ow_vector v, ow_vector rest) {
    return ow_vfma(ow_splat(factor), v, rest);
}

OW_INLINE void to_points(const int TILE, ow_vector *out, const ow_vector *d) {
    if (TILE == 2) {
        out[0] = d[2] - d[0], out[1] = d[2] + d[1], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
        return;
    }
    ow_vector even_a = scaled_plus(-B * B, d[2], d[4]), odd_a = scaled_plus(-B * B, d[1], d[3]);
    ow_vector even_b = scaled_plus(-A * A, d[2], d[4]), odd_b = scaled_plus(-A * A, d[1], d[3]);
    out[0] = scaled_plus(A * A * B * B, d[0], scaled_plus(-A * A, d[2], even_a));
    out[1] = scaled_plus(A, odd_a, even_a), out[2] = scaled_plus(-A, odd_a, even_a);
    out[3] = scaled_plus(B, odd_b, even_b), out[4] = scaled_plus(-B, odd_b, even_b);
    out[5] = scaled_plus(A * A * B * B, d[1], scaled_plus(-A * A - B * B, d[3], d[5]));
}

OW_INLINE void from_points(const int TILE, ow_vector *out, const ow_vector *m) {
    ow_vector sum_a = m[1] + m[2], gap_a = m[1] - m[2];
    if (TILE == 2) {
        out[0] = m[0] + sum_a, out[1] = gap_a + m[3];
        return;
    }
    ow_vector sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    out[0] = m[0] + sum_a + sum_b;
    out[1] = scaled_plus(A, gap_a, B * gap_b);
    out[2] = scaled_plus(A * A, sum_a, B * B * sum_b);
    out[3] = scaled_plus(A * A * A, gap_a, scaled_plus(B * B * B, gap_b, m[5]));
}

/* Where a tile starts in the output. */
typedef struct {
    int64_t image, depth, top, left;
} place;

typedef struct {
    const ow_winograd_with *with;
    float *scratch;
    int64_t high, wide, tiles, block;
    /* The floats from one point to the next, and from one tile to the next, around the products. */
    int64_t in_point, out_point, in_tile, out_tile;
} plan;

static inline place advanced(const ow_winograd_with *w, place at) {
    if ((at.left += w->tile) < w->counts[2]) return at;
    at.left = 0;
    if ((at.top += w->tile) < w->counts[1]) return at;
    at.top = 0;
    if (++at.depth == w->counts[0]) at.depth = 0, at.image++;
    return at;
}

/* Bit i is set if `start + i` lies inside an axis. */
static inline unsigned inside(int64_t start, int64_t size) {
    int first = (int)ow_min(6, ow_max(0, -start)), stop = (int)ow_max(0, ow_min(6, size - start));
    return ((1u << stop) - 1) >> first << first;
}

/* Whole vectors are stored. What spills over is overwritten later, or lies in a gap. */
OW_INLINE void read_plane(const int TILE, const int IS_INSIDE, const plan *p, float *points,
                          const float *corner, unsigned rows, unsigned columns) {
    const int64_t down = p->with->x_strides[2], across = p->with->x_strides[3];
    const int64_t channels = p->with->channels, step = p->in_point;
    for (int64_t c = 0; c < channels; c += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, channels - c);
        ow_vector half[6][6], line[6], done[6];
        OW_UNROLLED for (int i = 0; i < TILE + 2; i++) {
            OW_UNROLLED for (int j = 0; j < TILE + 2; j++) {
                int is_there = IS_INSIDE || (rows >> i & columns >> j & 1);
                const float *at = corner + i * down + j * across + c;
                line[j] = is_there ? ow_load_first(at, lanes) : ow_splat(0);
            }
            to_points(TILE, half[i], line);
        }
        OW_UNROLLED for (int j = 0; j < TILE + 2; j++) {
            OW_UNROLLED for (int i = 0; i < TILE + 2; i++) line[i] = half[i][j];
            to_points(TILE, done, line);
            OW_UNROLLED for (int i = 0; i < TILE + 2; i++) {
                ow_store(points + (i * (TILE + 2) + j) * step + c, done[i]);
            }
        }
    }
}

OW_INLINE void read_tile(const int TILE, const plan *p, float *points, place at) {
    const ow_winograd_with *w = p->with;
    const int64_t top = at.top - w->before[1], left = at.left - w->before[2];
    const int64_t *strides = w->x_strides;
    const unsigned all = (1u << (TILE + 2)) - 1, columns = inside(left, w->sizes[2]) & all;
    for (int64_t tap = 0; tap < w->depth_taps; tap++, points += w->channels) {
        int64_t depth = at.depth + tap - w->before[0];
        unsigned rows = depth >= 0 && depth < w->sizes[0] ? inside(top, w->sizes[1]) & all : 0;
        const float *corner = w->x + at.image * strides[0] + depth * strides[1];
        corner += top * strides[2] + left * strides[3];
        if ((rows & columns) == all) read_plane(TILE, 1, p, points, corner, all, all);
        else read_plane(TILE, 0, p, points, corner, rows, columns);
    }
}

static inline int64_t pixel_at(const ow_winograd_with *w, place at) {
    return ((at.image * w->counts[0] + at.depth) * w->counts[1] + at.top) * w->counts[2] + at.left;
}

OW_INLINE void write_tile(const int TILE, const plan *p, const float *points, place at) {
    const ow_winograd_with *w = p->with;
    const int64_t filters = w->filters, down = w->counts[2] * filters, step = p->out_point;
    const int64_t rows = w->counts[1] - at.top, columns = w->counts[2] - at.left;
    float *corner = w->y + pixel_at(w, at) * filters;
    for (int64_t c = 0; c < filters; c += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, filters - c);
        const ow_vector bias = w->bias ? ow_load_first(w->bias + c, lanes) : ow_splat(0);
        ow_vector half[6][4], line[6], done[4];
        OW_UNROLLED for (int j = 0; j < TILE + 2; j++) {
            OW_UNROLLED for (int i = 0; i < TILE + 2; i++) {
                line[i] = ow_load_first(points + (i * (TILE + 2) + j) * step + c, lanes);
            }
            from_points(TILE, half[j], line);
        }
        OW_UNROLLED for (int i = 0; i < TILE; i++) {
            if (i >= rows) break;
            OW_UNROLLED for (int j = 0; j < TILE + 2; j++) line[j] = half[j][i];
            from_points(TILE, done, line);
            OW_UNROLLED for (int j = 0; j < TILE; j++) {
                float *pixel = corner + i * down + j * filters + c;
                if (j < columns) ow_store_first(pixel, done[j] + bias, lanes);
            }
        }
    }
}

/* The tiles from `first` to `last` lie side by side. */
static void finish_tiles(const ow_winograd_with *w, place first, place last) {
    int64_t width = ow_min(last.left + w->tile, w->counts[2]) - first.left;
    for (int64_t i = 0; i < ow_min(w->tile, w->counts[1] - first.top); i++) {
        int64_t start = pixel_at(w, first) + i * w->counts[2];
        ow_finish_range(w->finish, start * w->filters, (start + width) * w->filters);
    }
}

OW_INLINE void convolve(const int TILE, const plan *p, int64_t first, int64_t count, float *in) {
    const ow_winograd_with *w = p->with;
    const int64_t depth = w->depth_taps * w->channels, plane = first / p->wide / p->high;
    const place start = {plane / w->counts[0], plane % w->counts[0],
                         first / p->wide % p->high * TILE, first % p->wide * TILE};
    float *out = in + p->block * p->in_tile;
    place at = start, stretch = start;
    for (int64_t t = 0; t < count; t++, at = advanced(w, at)) {
        read_tile(TILE, p, in + t * p->in_tile, at);
    }
    for (int point = 0; point < (TILE + 2) * (TILE + 2); point++) {
        const float *weights = w->weights + point * depth * ow_packed_width(w->filters);
        ow_multiply_rows(out + point * p->out_point, p->out_tile, in + point * p->in_point,
                         p->in_tile, count, weights, depth, w->filters);
    }
    at = start;
    for (int64_t t = 0; t < count; t++) {
        write_tile(TILE, p, out + t * p->out_tile, at);
        place next = advanced(w, at);
        if (!next.left || t == count - 1) finish_tiles(w, stretch, at), stretch = next;
        at = next;
    }
}

static void convolve_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    float *scratch = p->scratch + worker * p->block * (p->in_tile + p->out_tile);
    for (int64_t block = begin; block < end; block++) {
        int64_t first = block * p->block, count = ow_min(p->block, p->tiles - first);
        if (p->with->tile == 2) convolve(2, p, first, count, scratch);
        else convolve(4, p, first, count, scratch);
    }
}

void ow_winograd(ow_run *run, const ow_winograd_with *w) {
    plan p = {.with = w};
    p.high = ow_ceil_divide(w->counts[1], w->tile), p.wide = ow_ceil_divide(w->counts[2], w->tile);
    p.tiles = w->batch * w->counts[0] * p.high * p.wide;
    if (!p.tiles) return;
    const int64_t points = (w->tile + 2) * (w->tile + 2), depth = w->depth_taps * w->channels;
    p.in_point = ow_whole_vectors(depth - w->channels + ow_whole_vectors(w->channels));
    p.out_point = ow_whole_vectors(w->filters);
    /* The extra line keeps the rows of a product out of each other's cache sets. */
    p.in_tile = points * p.in_point + 16, p.out_tile = points * p.out_point + 16;
    /* Small weights stay cached beside a few tiles. Large ones should be read seldom. */
    int64_t weights = points * depth * p.out_point;
    int64_t most = weights <= 2 * OW_CACHED_FLOATS ? 24 : 64;
    int64_t blocks = ow_ceil_divide(ow_ceil_divide(p.tiles, most), run->threads) * run->threads;
    p.block = blocks > 8 ? most : ow_ceil_divide(p.tiles, blocks);
    const int64_t shape[] = {run->threads, p.block, p.in_tile + p.out_tile};
    p.scratch = ow_take(run, 0, sizeof(float), 3, shape);
    int64_t cost = p.tiles * weights / OW_LANES;
    ow_parallel(run, convolve_blocks, &p, ow_ceil_divide(p.tiles, p.block), 1, cost);
}
