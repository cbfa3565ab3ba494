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

/* A stack is the tiles at one place of some neighbouring planes, which share most of their input.
 * A block is some stacks, and its tiles are the rows of the products. */
#define MOST_PLANES 8
#define MOST_ROWS 64

typedef struct {
    const ow_winograd_with *with;
    const float *points; /* For each, packed weights of depth_taps * channels rows. */
    float *scratch;
    int64_t tile, high, wide, stacks, block_stacks, block_planes, layers, worker_floats;
    /* The floats from one point to the next, and from one stack or tile to the next. */
    int64_t in_point, out_point, in_stack, out_tile;
} plan;

static inline place advanced(const plan *p, place at) {
    if ((at.left += p->tile) < p->with->counts[2]) return at;
    at.left = 0;
    if ((at.top += p->tile) < p->with->counts[1]) return at;
    at.top = 0, at.image++;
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

/* The same, summed across the lanes. */
typedef struct {
    float middle[4], all;
} energy;

OW_INLINE energy energy_of(const squares *s) {
    const ow_vector *m = s->middle, all = (m[0] + m[1]) + (m[2] + m[3]) + s->rest;
    const ow_vector even = OW_SHUFFLE(m[0], m[2], OW_ZIP_LOW) + OW_SHUFFLE(m[0], m[2], OW_ZIP_HIGH);
    const ow_vector odd = OW_SHUFFLE(m[1], m[3], OW_ZIP_LOW) + OW_SHUFFLE(m[1], m[3], OW_ZIP_HIGH);
    float parts[OW_LANES];
    energy sums = {.all = ow_lane_sum(all)};
    ow_store(parts, OW_SHUFFLE(even, odd, OW_ZIP_LOW) + OW_SHUFFLE(even, odd, OW_ZIP_HIGH));
    OW_UNROLLED for (int i = 0; i < OW_LANES; i++) sums.middle[i % 4] += parts[i];
    return sums;
}

static inline int is_even(const energy *planes, int64_t count) {
    energy sum = planes[0];
    for (int64_t plane = 1; plane < count; plane++) {
        for (int i = 0; i < 4; i++) sum.middle[i] += planes[plane].middle[i];
        sum.all += planes[plane].all;
    }
    const float least = sum.all * (1 / MOST_CONTRAST), *m = sum.middle;
    return (sum.all < INFINITY) & (m[0] >= least) & (m[1] >= least) & (m[2] >= least) &
           (m[3] >= least);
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
            at += nearest(columns, TILE / 2 + i % 2) * across;
            const ow_vector v = ow_load_first(at, lanes);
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

/* Bit i of the result says whether Winograd's form suits the tile in plane i. */
OW_INLINE unsigned read_stack(const int TILE, const plan *p, float *points, place at,
                              int64_t planes) {
    const ow_winograd_with *w = p->with;
    const int64_t top = at.top - w->before[1], left = at.left - w->before[2];
    const int64_t *strides = w->x_strides;
    const unsigned all = (1u << (TILE + 2)) - 1, columns = inside(left, w->sizes[2]) & all;
    energy energies[MOST_PLANES + OW_MOST_DEPTH_TAPS];
    for (int64_t plane = 0; plane < planes + w->depth_taps - 1; plane++, points += w->channels) {
        int64_t depth = at.depth + plane - w->before[0];
        unsigned rows = depth >= 0 && depth < w->sizes[0] ? inside(top, w->sizes[1]) & all : 0;
        const float *corner = w->x + at.image * strides[0] + depth * strides[1];
        corner += top * strides[2] + left * strides[3];
        squares found = {0};
        if ((rows & columns) == all) read_plane(TILE, 1, p, points, corner, all, all, &found);
        else read_plane(TILE, 0, p, points, corner, rows, columns, &found);
        energies[plane] = energy_of(&found);
    }
    unsigned suited = 0;
    for (int i = 0; i < planes; i++) suited |= is_even(energies + i, w->depth_taps) << i;
    return suited;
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
static void write_directly(const plan *p, float *patch, place at, float *corner, int64_t down) {
    const ow_winograd_with *w = p->with;
    const int64_t side = p->tile + 2, channels = w->channels, *strides = w->x_strides;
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
    for (int64_t i = 0; i < ow_min(p->tile, w->counts[1] - at.top); i++) {
        for (int64_t j = 0; j < ow_min(p->tile, w->counts[2] - at.left); j++, rows++) {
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
OW_INLINE void finish_tiles(const plan *p, place first, place last, float *corner, int64_t down) {
    const ow_winograd_with *w = p->with;
    int64_t width = ow_min(last.left + p->tile, w->counts[2]) - first.left;
    for (int64_t i = 0; i < ow_min(p->tile, w->counts[1] - first.top); i++) {
        int64_t start = (pixel_at(w, first) + i * w->counts[2]) * w->filters;
        ow_finish_range(w->finish, start, start + width * w->filters, corner + i * down);
    }
}

/* Without a target, so many tiles are finished at once. */
#define STRETCH_TILES 8

static void multiply_points(const plan *p, const float *in, float *out, int64_t stacks,
                            int64_t planes) {
    const ow_winograd_with *w = p->with;
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS], rows = 0;
    for (int64_t stack = 0; stack < stacks; stack++) {
        for (int64_t plane = 0; plane < planes; plane++, rows++) {
            a_rows[rows] = stack * p->in_stack + plane * w->channels;
            c_rows[rows] = rows * p->out_tile;
        }
    }
    ow_packed weights = {.depth = w->depth_taps * w->channels, .bits = 32};
    ow_block block = {
        .a_rows = a_rows,
        .c_rows = c_rows,
        .taps = (const int64_t[]){0},
        .rows = rows,
        .tap_count = 1,
        .run = weights.depth,
        .weights = &weights,
        .columns = w->filters,
        .all_columns = w->filters,
    };
    for (int point = 0; point < (p->tile + 2) * (p->tile + 2); point++) {
        weights.data = p->points + point * weights.depth * ow_packed_width(w->filters);
        block.a = in + point * p->in_point, block.c = out + point * p->out_point;
        ow_multiply(&block);
    }
}

OW_INLINE void convolve(const int TILE, const plan *p, int64_t block, float *in) {
    const ow_winograd_with *w = p->with;
    const int64_t first = block / p->layers * p->block_stacks;
    place start = {first / p->wide / p->high, block % p->layers * p->block_planes,
                   first / p->wide % p->high * TILE, first % p->wide * TILE};
    const int64_t stacks = ow_min(p->block_stacks, p->stacks - first);
    const int64_t planes = ow_min(p->block_planes, w->counts[0] - start.depth);
    float *const out = in + p->block_stacks * p->in_stack;
    float *const results = out + p->block_stacks * p->block_planes * p->out_tile;
    unsigned suited[MOST_ROWS];
    place at = start;
    for (int64_t s = 0; s < stacks; s++, at = advanced(p, at)) {
        suited[s] = read_stack(TILE, p, in + s * p->in_stack, at, planes);
    }
    multiply_points(p, in, out, stacks, planes);
    const int64_t down = (w->y ? w->counts[2] : STRETCH_TILES * TILE + 1) * w->filters;
    for (int64_t plane = 0; plane < planes; plane++, start.depth++) {
        place stretch = at = start;
        for (int64_t s = 0; s < stacks; s++) {
            float *corner = w->y ? w->y + pixel_at(w, stretch) * w->filters : results;
            float *own = corner + (at.left - stretch.left) * w->filters;
            const float *points = out + (s * planes + plane) * p->out_tile;
            if (suited[s] >> plane & 1) write_tile(TILE, p, points, at, own, down);
            else write_directly(p, in, at, own, down);
            place next = advanced(p, at);
            if (!next.left || s == stacks - 1 || next.left - stretch.left == STRETCH_TILES * TILE) {
                finish_tiles(p, stretch, at, corner, down), stretch = next;
            }
            at = next;
        }
    }
}

static void convolve_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    float *scratch = p->scratch + worker * p->worker_floats;
    for (int64_t block = begin; block < end; block++) {
        if (p->tile == 2) convolve(2, p, block, scratch);
        else convolve(4, p, block, scratch);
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
    int64_t tile;
    void *points;
} transform;

static void transform_strips(const void *context, int64_t begin, int64_t end, int worker) {
    const transform *t = context;
    const ow_winograd_with *w = t->with;
    const ow_packed *packed = w->weights;
    const int64_t depth = w->depth_taps * w->channels, side = t->tile + 2;
    const int64_t point_floats = depth * ow_packed_width(w->filters);
    double factors[6][3];
    for (int point = 0; point < side; point++) tap_factors(factors[point], t->tile, point);
    for (int64_t item = begin * depth; item < end * depth; item++) {
        const int64_t strip = item / depth, k = item % depth;
        double taps[9][OW_STRIP];
        for (int tap = 0; tap < 9; tap++) {
            const int64_t row = (k / w->channels * 9 + tap) * w->channels + k % w->channels;
            float unit[OW_UNIT * OW_STRIP];
            const float *from = unit + row % OW_UNIT * OW_STRIP;
            const int64_t first = row - row % OW_UNIT;
            if (packed->format) packed->format->decode(unit, packed, strip, first, OW_UNIT);
            else from = (const float *)packed->data + (strip * packed->depth + row) * OW_STRIP;
            for (int i = 0; i < OW_STRIP; i++) taps[tap][i] = from[i];
        }
        float *to = (float *)t->points + item * OW_STRIP;
        for (int down = 0; down < side; down++) {
            double half[3][OW_STRIP];
            const double *f = factors[down];
            for (int j = 0; j < 3; j++) {
                for (int i = 0; i < OW_STRIP; i++) {
                    half[j][i] = f[0] * taps[j][i] + f[1] * taps[3 + j][i] + f[2] * taps[6 + j][i];
                }
            }
            for (int across = 0; across < side; across++, to += point_floats) {
                f = factors[across];
                for (int i = 0; i < OW_STRIP; i++) {
                    to[i] = (float)(f[0] * half[0][i] + f[1] * half[1][i] + f[2] * half[2][i]);
                }
            }
        }
    }
}

/* For the products, the transforms, and reading each weight from memory. */
static double cycles(const ow_winograd_with *w, int64_t tile) {
    const double weights = (double)w->depth_taps * w->channels * w->filters;
    double tiles = (double)w->batch * w->counts[0];
    tiles *= ow_ceil_divide(w->counts[1], tile) * ow_ceil_divide(w->counts[2], tile);
    const double work = tiles * (weights / 2 + 6 * (w->channels + w->filters)) / OW_LANES;
    return (tile + 2) * (tile + 2) * (work + 0.7 * weights);
}

void ow_winograd(ow_run *run, const ow_winograd_with *w) {
    plan p = {.with = w, .tile = cycles(w, 2) <= cycles(w, 4) ? 2 : 4};
    p.high = ow_ceil_divide(w->counts[1], p.tile), p.wide = ow_ceil_divide(w->counts[2], p.tile);
    p.stacks = w->batch * p.high * p.wide;
    if (!p.stacks || !w->counts[0]) return;
    const int64_t points = (p.tile + 2) * (p.tile + 2), depth = w->depth_taps * w->channels;
    const int64_t width = ow_packed_width(w->filters), weights = points * depth * width;
    transform t = {w, p.tile};
    p.points = ow_derive(run, w->weights->data, weights * sizeof(float), &t.points,
                         transform_strips, &t, width / OW_STRIP);
    p.block_planes = ow_ceil_divide(w->counts[0], ow_ceil_divide(w->counts[0], MOST_PLANES));
    p.layers = ow_ceil_divide(w->counts[0], p.block_planes);
    const int64_t behind = (p.block_planes + w->depth_taps - 2) * w->channels;
    p.in_point = ow_rounded_up(behind + ow_rounded_up(w->channels, OW_LANES), OW_LANES);
    p.out_point = ow_rounded_up(w->filters, OW_LANES);
    /* The extra lines keep the points of a stack, and the rows of a product, out of each other's
     * cache sets. */
    p.in_point += p.in_point % 128 ? 0 : 16;
    p.in_stack = points * p.in_point + 16, p.out_tile = points * p.out_point + 16;
    /* Small weights stay cached beside a few tiles. Large ones should be read seldom. */
    const int64_t most = (weights <= 2 * OW_CACHED_FLOATS ? 24 : MOST_ROWS) / p.block_planes;
    const int64_t shares = p.layers < run->threads ? run->threads : 1;
    const int64_t blocks = ow_rounded_up(ow_ceil_divide(p.stacks, most), shares);
    p.block_stacks = blocks > 8 ? most : ow_ceil_divide(p.stacks, blocks);
    const int64_t results = p.tile * (STRETCH_TILES * p.tile + 1) * p.out_point;
    p.worker_floats = p.block_stacks * (p.in_stack + p.block_planes * p.out_tile) + results;
    p.scratch = ow_take(run, 0, sizeof(float), 2, (const int64_t[]){run->threads, p.worker_floats});
    const int64_t count = ow_ceil_divide(p.stacks, p.block_stacks) * p.layers;
    ow_parallel(run, convolve_blocks, &p, count, 1, p.stacks * w->counts[0] * weights / OW_LANES);
}
