#include "kernels/winograd.h"

#include "kernels/multiply.h"
#include "kernels/vector.h"

/* Tiles of 4 use the points 0, +-A, +-B and infinity. */
#define A 0.625f
#define B 1.5f

/* How many times a tile's sum of squares may hold that of one of its pixels. At this ratio, the
 * error in that pixel's windows is about 1e-4 of their results. */
#define MOST_CONTRAST 1e5f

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
    const float *points; /* For each, packed weights of depth_taps * channels rows. */
    float *scratch;
    int64_t high, wide, tiles, block, worker_floats;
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

/* The nearest index whose bit is set, among bits that are neighbours. */
static inline int nearest(unsigned bits, int index) {
    return (int)ow_min(ow_max(index, __builtin_ctz(bits)), 31 - __builtin_clz(bits));
}

/* The sums of squares of a tile's four middle pixels, and of the others. */
typedef struct {
    ow_vector middle[4], rest;
} squares;

OW_INLINE int is_even(const squares *s) {
    const ow_vector *m = s->middle, all = (m[0] + m[1]) + (m[2] + m[3]) + s->rest;
    /* Four sums across the lanes at once. */
    const ow_vector even = OW_SHUFFLE(m[0], m[2], OW_ZIP_LOW) + OW_SHUFFLE(m[0], m[2], OW_ZIP_HIGH);
    const ow_vector odd = OW_SHUFFLE(m[1], m[3], OW_ZIP_LOW) + OW_SHUFFLE(m[1], m[3], OW_ZIP_HIGH);
    float parts[OW_LANES], sums[4] = {0};
    ow_store(parts, OW_SHUFFLE(even, odd, OW_ZIP_LOW) + OW_SHUFFLE(even, odd, OW_ZIP_HIGH));
    OW_UNROLLED for (int i = 0; i < OW_LANES; i++) sums[i % 4] += parts[i];
    const float total = ow_lane_sum(all), least = total * (1 / MOST_CONTRAST);
    return (total < INFINITY) & (sums[0] >= least) & (sums[1] >= least) & (sums[2] >= least) &
           (sums[3] >= least);
}

/* Whole vectors are stored. What spills over is overwritten later, or lies in a gap. */
OW_INLINE void read_plane(const int TILE, const int IS_INSIDE, const plan *p, float *points,
                          const float *corner, unsigned rows, unsigned columns, squares *found) {
    const int64_t down = p->with->x_strides[2], across = p->with->x_strides[3];
    const int64_t channels = p->with->channels, step = p->in_point;
    for (int64_t c = 0; c < channels; c += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, channels - c);
        ow_vector half[6][6], line[6], done[6], all[2] = {0};
        OW_UNROLLED for (int i = 0; i < TILE + 2; i++) {
            OW_UNROLLED for (int j = 0; j < TILE + 2; j++) {
                int is_there = IS_INSIDE || (rows >> i & columns >> j & 1);
                const float *at = corner + i * down + j * across + c;
                line[j] = is_there ? ow_load_first(at, lanes) : ow_splat(0);
                /* Each window holds one of the pixels in the middle. */
                const int row = i - TILE / 2, column = j - TILE / 2;
                const int is_middle = IS_INSIDE && (row | column) >= 0 && (row | column) < 2;
                ow_vector *sum = is_middle ? &found->middle[2 * row + column] : &all[j % 2];
                *sum = ow_vfma(line[j], line[j], *sum);
            }
            to_points(TILE, half[i], line);
        }
        found->rest += all[0] + all[1];
        OW_UNROLLED for (int i = 0; i < 4 * !IS_INSIDE; i++) {
            if (!rows || !columns) break;
            const float *at = corner + nearest(rows, TILE / 2 + i / 2) * down + c;
            const ow_vector v = ow_load_first(at + nearest(columns, TILE / 2 + i % 2) * across, lanes);
            found->middle[i] = ow_vfma(v, v, found->middle[i]);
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

/* Return whether Winograd's form suits the tile. */
OW_INLINE int read_tile(const int TILE, const plan *p, float *points, place at) {
    const ow_winograd_with *w = p->with;
    const int64_t top = at.top - w->before[1], left = at.left - w->before[2];
    const int64_t *strides = w->x_strides;
    const unsigned all = (1u << (TILE + 2)) - 1, columns = inside(left, w->sizes[2]) & all;
    squares found = {0};
    for (int64_t tap = 0; tap < w->depth_taps; tap++, points += w->channels) {
        int64_t depth = at.depth + tap - w->before[0];
        unsigned rows = depth >= 0 && depth < w->sizes[0] ? inside(top, w->sizes[1]) & all : 0;
        const float *corner = w->x + at.image * strides[0] + depth * strides[1];
        corner += top * strides[2] + left * strides[3];
        if ((rows & columns) == all) read_plane(TILE, 1, p, points, corner, all, all, &found);
        else read_plane(TILE, 0, p, points, corner, rows, columns, &found);
    }
    return is_even(&found);
}

static inline int64_t pixel_at(const ow_winograd_with *w, place at) {
    return ((at.image * w->counts[0] + at.depth) * w->counts[1] + at.top) * w->counts[2] + at.left;
}

/* The tile's rows lie `down` floats apart from `corner` on. */
OW_INLINE void write_tile(const int TILE, const plan *p, const float *points, place at,
                          float *corner, int64_t down) {
    const ow_winograd_with *w = p->with;
    const int64_t filters = w->filters, step = p->out_point;
    const int64_t rows = w->counts[1] - at.top, columns = w->counts[2] - at.left;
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

/* `patch` has room for the tile's inputs. */
static void write_directly(const ow_winograd_with *w, float *patch, place at, float *corner,
                           int64_t down) {
    const int64_t side = w->tile + 2, channels = w->channels, *strides = w->x_strides;
    for (int64_t pixel = 0; pixel < w->depth_taps * side * side; pixel++) {
        const int64_t index[] = {at.depth + pixel / side / side, at.top + pixel / side % side,
                                 at.left + pixel % side};
        int64_t offset = at.image * strides[0], is_there = 1;
        for (int axis = 0; axis < 3; axis++) {
            const int64_t own = index[axis] - w->before[axis];
            is_there &= own >= 0 && own < w->sizes[axis], offset += own * strides[axis + 1];
        }
        if (is_there) memcpy(patch + pixel * channels, w->x + offset, channels * sizeof *patch);
        else memset(patch + pixel * channels, 0, channels * sizeof *patch);
    }
    int64_t a_rows[16], c_rows[16], taps[3 * OW_MOST_DEPTH_TAPS], rows = 0;
    for (int64_t i = 0; i < ow_min(w->tile, w->counts[1] - at.top); i++) {
        for (int64_t j = 0; j < ow_min(w->tile, w->counts[2] - at.left); j++, rows++) {
            a_rows[rows] = (i * side + j) * channels, c_rows[rows] = i * down + j * w->filters;
        }
    }
    for (int64_t tap = 0; tap < 3 * w->depth_taps; tap++) {
        taps[tap] = (tap / 3 * side + tap % 3) * side * channels;
    }
    ow_multiply(&(ow_block){
        .a = patch,
        .c = corner,
        .a_rows = a_rows,
        .c_rows = c_rows,
        .taps = taps,
        .rows = rows,
        .tap_count = 3 * w->depth_taps,
        .run = 3 * channels,
        .weights = w->weights,
        .columns = w->filters,
        .all_columns = w->filters,
        .bias = w->bias,
    });
}

/* The tiles from `first` to `last` lie side by side. */
static void finish_tiles(const ow_winograd_with *w, place first, place last, float *corner,
                         int64_t down) {
    int64_t width = ow_min(last.left + w->tile, w->counts[2]) - first.left;
    for (int64_t i = 0; i < ow_min(w->tile, w->counts[1] - first.top); i++) {
        int64_t start = (pixel_at(w, first) + i * w->counts[2]) * w->filters;
        ow_finish_range(w->finish, start, start + width * w->filters, corner + i * down);
    }
}

/* Without a target, so many tiles are finished at once. */
#define STRETCH_TILES 8

OW_INLINE void convolve(const int TILE, const plan *p, int64_t first, int64_t count, float *in) {
    const ow_winograd_with *w = p->with;
    const int64_t depth = w->depth_taps * w->channels, plane = first / p->wide / p->high;
    const place start = {plane / w->counts[0], plane % w->counts[0],
                         first / p->wide % p->high * TILE, first % p->wide * TILE};
    float *const out = in + p->block * p->in_tile, *const results = out + p->block * p->out_tile;
    place at = start, stretch = start;
    uint64_t suited = 0;
    for (int64_t t = 0; t < count; t++, at = advanced(w, at)) {
        suited |= (uint64_t)read_tile(TILE, p, in + t * p->in_tile, at) << t;
    }
    for (int point = 0; point < (TILE + 2) * (TILE + 2); point++) {
        const float *weights = p->points + point * depth * ow_packed_width(w->filters);
        ow_multiply_rows(out + point * p->out_point, p->out_tile, in + point * p->in_point,
                         p->in_tile, count, weights, depth, depth, w->filters);
    }
    const int64_t down = (w->y ? w->counts[2] : STRETCH_TILES * TILE + 1) * w->filters;
    at = start;
    for (int64_t t = 0; t < count; t++) {
        float *corner = w->y ? w->y + pixel_at(w, stretch) * w->filters : results;
        float *own = corner + (at.left - stretch.left) * w->filters;
        if (suited >> t & 1) write_tile(TILE, p, out + t * p->out_tile, at, own, down);
        else write_directly(w, in, at, own, down);
        place next = advanced(w, at);
        if (!next.left || t == count - 1 || next.left - stretch.left == STRETCH_TILES * TILE) {
            finish_tiles(w, stretch, at, corner, down), stretch = next;
        }
        at = next;
    }
}

static void convolve_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    float *scratch = p->scratch + worker * p->worker_floats;
    for (int64_t block = begin; block < end; block++) {
        int64_t first = block * p->block, count = ow_min(p->block, p->tiles - first);
        if (p->with->tile == 2) convolve(2, p, first, count, scratch);
        else convolve(4, p, first, count, scratch);
    }
}

/* What the three taps of an axis each add to a point. */
static void tap_factors(double *factors, int64_t tile, int point) {
    const double points[] = {0, tile == 2 ? 1 : A, tile == 2 ? -1 : -A, B, -B};
    factors[0] = factors[1] = 0, factors[2] = 1;
    if (point == tile + 1) return;
    factors[0] = 1;
    for (int other = 0; other <= tile; other++) {
        if (other != point) factors[0] /= points[point] - points[other];
    }
    factors[1] = factors[0] * points[point], factors[2] = factors[1] * points[point];
}

typedef struct {
    const ow_winograd_with *with;
    void *points;
} transform;

static void transform_strips(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_winograd_with *w = ((const transform *)context)->with;
    const ow_packed *packed = w->weights;
    const int64_t depth = w->depth_taps * w->channels, side = w->tile + 2;
    double factors[6][3];
    for (int point = 0; point < side; point++) tap_factors(factors[point], w->tile, point);
    for (int64_t item = begin * depth; item < end * depth; item++) {
        const int64_t strip = item / depth, k = item % depth;
        double taps[9][OW_STRIP];
        for (int tap = 0; tap < 9; tap++) {
            const int64_t row = (k / w->channels * 9 + tap) * w->channels + k % w->channels;
            float unit[OW_UNIT * OW_STRIP];
            const float *from = unit + row % OW_UNIT * OW_STRIP;
            if (packed->format) packed->format->decode(unit, packed, strip, row - row % OW_UNIT, OW_UNIT);
            else from = (const float *)packed->data + (strip * packed->depth + row) * OW_STRIP;
            for (int i = 0; i < OW_STRIP; i++) taps[tap][i] = from[i];
        }
        float *to = (float *)((const transform *)context)->points + item * OW_STRIP;
        for (int down = 0; down < side; down++) {
            double half[3][OW_STRIP];
            const double *f = factors[down];
            for (int j = 0; j < 3; j++) {
                for (int i = 0; i < OW_STRIP; i++) {
                    half[j][i] = f[0] * taps[j][i] + f[1] * taps[3 + j][i] + f[2] * taps[6 + j][i];
                }
            }
            for (int across = 0; across < side; across++, to += depth * ow_packed_width(w->filters)) {
                f = factors[across];
                for (int i = 0; i < OW_STRIP; i++) {
                    to[i] = (float)(f[0] * half[0][i] + f[1] * half[1][i] + f[2] * half[2][i]);
                }
            }
        }
    }
}

void ow_winograd(ow_run *run, const ow_winograd_with *w) {
    plan p = {.with = w};
    p.high = ow_ceil_divide(w->counts[1], w->tile), p.wide = ow_ceil_divide(w->counts[2], w->tile);
    p.tiles = w->batch * w->counts[0] * p.high * p.wide;
    if (!p.tiles) return;
    const int64_t points = (w->tile + 2) * (w->tile + 2), depth = w->depth_taps * w->channels;
    const int64_t width = ow_packed_width(w->filters), weights = points * depth * width;
    transform t = {w};
    p.points = ow_derive(run, w->weights->data, weights * sizeof(float), &t.points, transform_strips,
                         &t, width / OW_STRIP);
    p.in_point = ow_rounded_up(depth - w->channels + ow_rounded_up(w->channels, OW_LANES), OW_LANES);
    p.out_point = ow_rounded_up(w->filters, OW_LANES);
    /* The extra line keeps the rows of a product out of each other's cache sets. */
    p.in_tile = points * p.in_point + 16, p.out_tile = points * p.out_point + 16;
    /* Small weights stay cached beside a few tiles. Large ones should be read seldom. */
    int64_t most = weights <= 2 * OW_CACHED_FLOATS ? 24 : 64;
    int64_t blocks = ow_rounded_up(ow_ceil_divide(p.tiles, most), run->threads);
    p.block = blocks > 8 ? most : ow_ceil_divide(p.tiles, blocks);
    const int64_t results = w->tile * (STRETCH_TILES * w->tile + 1) * p.out_point;
    p.worker_floats = p.block * (p.in_tile + p.out_tile) + results;
    p.scratch = ow_take(run, 0, sizeof(float), 2, (const int64_t[]){run->threads, p.worker_floats});
    int64_t cost = p.tiles * weights / OW_LANES;
    ow_parallel(run, convolve_blocks, &p, ow_ceil_divide(p.tiles, p.block), 1, cost);
}
