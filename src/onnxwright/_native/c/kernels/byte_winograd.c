#include "kernels/byte_winograd.h"

#include "kernels/integer_dot.h"
#include "kernels/product.h"
#include "kernels/walk.h"

#define POINTS 16
#define SHORTS (2 * OW_LANES)
#define MOST_ROWS (OW_PANEL_VECTORS == 4 ? 6 : 5)
#define MOST_TILES 60

/* With fewer, reading the transformed weights takes longer than the products that they save. */
#define FEWEST_TILES 24

typedef uint8_t narrow_bytes __attribute__((vector_size(SHORTS)));

typedef struct {
    const ow_product_with *with;
    /* As [panel][point][pair of channels][filter][2]. The last panel may be narrower. */
    const int16_t *weights;
    void *fresh_weights;
    char *scratch;
    int64_t channels, high, wide, tiles, block_tiles, worker_bytes;
    int64_t in_point; /* The shorts from one point of a block to the next. */
} plan;

/* Where a tile starts in the output, and where its results go. */
typedef struct {
    int64_t image, top, left;
    float *corner;
} place;

static int panel_vectors(const plan *p, int64_t column) {
    return (int)ow_ceil_divide(ow_min(OW_PANEL, p->with->columns - column), OW_LANES);
}

/* Each axis doubles the weights, which avoids halves. */
OW_INLINE void weights_to_points(int *out, int step, int first, int middle, int last) {
    out[0] = 2 * first, out[step] = first + middle + last;
    out[2 * step] = first - middle + last, out[3 * step] = 2 * last;
}

static void transform_panels(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_packed *w = p->with->weights;
    for (int64_t first = begin * OW_PANEL; first < end * OW_PANEL; first += OW_PANEL) {
        const int64_t width = panel_vectors(p, first) * OW_LANES, channels = p->channels;
        int16_t *const panel = (int16_t *)p->fresh_weights + first * POINTS * channels;
        for (int64_t item = 0; item < channels * width; item++) {
            const int64_t c = item / (2 * width) * 2 + item % 2, column = first + item / 2 % width;
            const int8_t *from = w->data;
            from += column / OW_STRIP * w->depth * OW_STRIP + column % OW_STRIP * 4;
            from += c / 4 * 4 * OW_STRIP + c % 4;
            int taps[9], half[12], points[POINTS];
            for (int tap = 0; tap < 9; tap++) {
                taps[tap] = from[tap * channels * OW_STRIP] - (w->zeros ? w->zeros[column] : 0);
            }
            for (int j = 0; j < 3; j++) {
                weights_to_points(half + j, 3, taps[j], taps[3 + j], taps[6 + j]);
            }
            for (int i = 0; i < 4; i++) {
                weights_to_points(points + 4 * i, 1, half[3 * i], half[3 * i + 1], half[3 * i + 2]);
            }
            for (int i = 0; i < POINTS; i++) panel[i * channels * width + item] = (int16_t)points[i];
        }
    }
}

OW_INLINE ow_shorts widened(const uint8_t *at) {
#if OW_LANES == 8
    return (ow_shorts)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)at));
#else
    narrow_bytes bytes;
    memcpy(&bytes, at, sizeof bytes);
    return __builtin_convertvector(bytes, ow_shorts);
#endif
}

OW_INLINE void to_points(ow_shorts *out, ow_shorts a, ow_shorts b, ow_shorts c, ow_shorts d) {
    out[0] = a - c, out[1] = b + c, out[2] = c - b, out[3] = b - d;
}

static void read_tile(const plan *p, int16_t *points, place at) {
    const ow_product_with *w = p->with;
    const int64_t down = w->a_strides[1], across = w->a_strides[2];
    const int64_t channels = p->channels, step = p->in_point;
    const uint8_t *corner = w->a;
    corner += at.image * w->a_strides[0] + at.top * down + at.left * across;
    /* A tile that juts out reads an input twice, which spoils only the results that are dropped. */
    const int64_t last_row = (at.top + 1 < w->rows[1] ? 3 : 2) * down;
    const int64_t last_column = (at.left + 1 < w->rows[2] ? 3 : 2) * across;
    const int16_t four_zeros = (int16_t)(4 * w->zero);
    for (int64_t next = 0; next < channels; next += SHORTS) {
        const int64_t c = ow_min(next, channels - SHORTS);
        ow_shorts half[4][4], done[4];
        OW_UNROLLED for (int i = 0; i < 4; i++) {
            const uint8_t *x = corner + c + (i == 3 ? last_row : i * down);
            to_points(half[i], widened(x), widened(x + across), widened(x + 2 * across),
                      widened(x + last_column));
        }
        OW_UNROLLED for (int j = 0; j < 4; j++) {
            to_points(done, half[0][j], half[1][j], half[2][j], half[3][j]);
            /* In the other points the zero point cancels. */
            if (j == 1) done[1] -= four_zeros;
            OW_UNROLLED for (int i = 0; i < 4; i++) {
                memcpy(points + (4 * i + j) * step + c, &done[i], sizeof *done);
            }
        }
    }
}

/* One point of some tiles. `sums` are as [tile][point][OW_PANEL_VECTORS]. */
OW_INLINE void multiply_rows(const int ROWS, const int VECTORS, ow_integers *sums, const int16_t *a,
                             const int16_t *w, int64_t channels) {
    ow_integers own[MOST_ROWS][OW_PANEL_VECTORS] = {0};
    const int64_t ahead = channels * VECTORS * OW_LANES;
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < channels; k += 2, w += VECTORS * SHORTS) {
        ow_shorts column[OW_PANEL_VECTORS];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            column[v] = (ow_shorts)ow_load_integers(w + v * SHORTS);
        }
        __builtin_prefetch(w + ahead, 0, 2);
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            const ow_shorts x = (ow_shorts)ow_splat_quad(a + r * channels + k);
            OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                own[r][v] += ow_dot_shorts(x, column[v]);
                OW_IN_REGISTER(own[r][v]);
            }
        }
    }
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            sums[r * POINTS * OW_PANEL_VECTORS + v] = own[r][v];
        }
    }
}

OW_INLINE void multiply_panel(const int VECTORS, const plan *p, ow_integers *sums,
                              const int16_t *points, const int16_t *w, int64_t tiles) {
    const int64_t channels = p->channels;
    for (int point = 0; point < POINTS; point++, w += channels * VECTORS * OW_LANES) {
        for (int64_t tile = 0; tile < tiles;) {
            ow_integers *to = sums + (tile * POINTS + point) * OW_PANEL_VECTORS;
            const int16_t *a = points + point * p->in_point + tile * channels;
            const int64_t left = tiles - tile;
            const int rows = left >= MOST_ROWS ? MOST_ROWS : left >= 2 ? 2 : 1;
            if (rows == MOST_ROWS) multiply_rows(MOST_ROWS, VECTORS, to, a, w, channels);
            else if (rows == 2) multiply_rows(2, VECTORS, to, a, w, channels);
            else multiply_rows(1, VECTORS, to, a, w, channels);
            tile += rows;
        }
    }
}

OW_INLINE void from_points(ow_integers *out, const ow_integers *m, int step) {
    out[0] = m[0] + m[step] + m[2 * step], out[1] = m[step] - m[2 * step] - m[3 * step];
}

/* One vector of filters. The rows of a tile's results lie `down` floats apart. */
static void write_tiles(const plan *p, const ow_integers *sums, const place *places, int64_t tiles,
                        int64_t column, int64_t down) {
    const ow_product_with *w = p->with;
    const int64_t filters = w->columns, height = w->rows[1], width = w->rows[2];
    const int lanes = (int)ow_min(OW_LANES, filters - column), is_scaled = w->scales != NULL;
    const ow_vector scales = is_scaled ? ow_load_first(w->scales + column, lanes) : ow_splat(1);
    const ow_vector bias = w->bias ? ow_load_first(w->bias + column, lanes) : ow_splat(0);
    for (int64_t tile = 0; tile < tiles; tile++, sums += POINTS * OW_PANEL_VECTORS) {
        const place at = places[tile];
        ow_integers half[8], done[2];
        OW_UNROLLED for (int i = 0; i < 4; i++) {
            from_points(half + 2 * i, sums + 4 * i * OW_PANEL_VECTORS, OW_PANEL_VECTORS);
        }
        OW_UNROLLED for (int j = 0; j < 2; j++) {
            from_points(done, half + j, 2);
            OW_UNROLLED for (int i = 0; i < 2; i++) {
                if (at.top + i >= height || at.left + j >= width) continue;
                const ow_integers sum = done[i] >> 2;
                ow_store_first(at.corner + i * down + j * filters + column,
                               is_scaled ? ow_to_floats(sum) * scales + bias : (ow_vector)sum, lanes);
            }
        }
    }
}

static int64_t first_element(const ow_product_with *w, place at) {
    return ((at.image * w->rows[1] + at.top) * w->rows[2] + at.left) * w->columns;
}

static void finish_tiles(const plan *p, const place *places, int64_t tiles, int64_t down) {
    const ow_product_with *w = p->with;
    for (int64_t tile = 0, count; tile < tiles; tile += count) {
        const place at = places[tile];
        count = ow_min(tiles - tile, p->wide - at.left / 2);
        const int64_t length = ow_min(2 * count, w->rows[2] - at.left) * w->columns;
        for (int64_t i = 0; i < ow_min(2, w->rows[1] - at.top); i++) {
            const int64_t start = first_element(w, at) + i * w->rows[2] * w->columns;
            ow_finish_range(w->finish, start, start + length, at.corner + i * down);
        }
    }
}

static void convolve_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_product_with *w = p->with;
    ow_integers *const sums = (ow_integers *)(p->scratch + worker * p->worker_bytes);
    int16_t *const points = (int16_t *)(sums + p->block_tiles * POINTS * OW_PANEL_VECTORS);
    float *const results = (float *)(points + POINTS * p->in_point);
    const int64_t down = (w->c ? w->rows[2] : 2 * p->block_tiles) * w->columns;
    for (int64_t block = begin; block < end; block++) {
        const int64_t first = block * p->block_tiles;
        const int64_t tiles = ow_min(p->block_tiles, p->tiles - first);
        place places[MOST_TILES];
        place at = {first / p->wide / p->high, first / p->wide % p->high * 2, first % p->wide * 2};
        for (int64_t tile = 0; tile < tiles; tile++) {
            at.corner = w->c ? (float *)w->c + first_element(w, at) : results + 2 * tile * w->columns;
            read_tile(p, points + tile * p->channels, places[tile] = at);
            if ((at.left += 2) >= w->rows[2]) at.left = 0, at.top += 2;
            if (at.top >= w->rows[1]) at.top = 0, at.image++;
        }
        for (int64_t column = 0; column < w->columns; column += OW_PANEL) {
            const int16_t *weights = p->weights + column * POINTS * p->channels;
            const int vectors = panel_vectors(p, column);
            OW_UNROLLED for (int count = 1; count <= OW_PANEL_VECTORS; count++) {
                if (count == vectors) multiply_panel(count, p, sums, points, weights, tiles);
            }
            for (int v = 0; v < vectors; v++) {
                write_tiles(p, sums + v, places, tiles, column + v * OW_LANES, down);
            }
        }
        finish_tiles(p, places, tiles, down);
    }
}

void ow_byte_winograd(ow_run *run, const ow_byte_winograd_with *w) {
    plan p = {.with = w, .channels = ow_volume(w->tap_rank, w->taps) * w->run / 9};
    p.high = ow_ceil_divide(w->rows[1], 2), p.wide = ow_ceil_divide(w->rows[2], 2);
    p.tiles = w->rows[0] * p.high * p.wide;
    const int is_mostly_inside = 3 * p.tiles < ow_volume(3, w->rows);
    const int pays = p.tiles >= FEWEST_TILES * run->threads && is_mostly_inside;
    if (OW_DOT_INSTRUCTION || !OW_WIDE_DOT_SHORTS || !pays) return ow_product(run, w);
    const int64_t shorts = POINTS * p.channels * ow_rounded_up(w->columns, OW_LANES);
    p.weights = ow_derive(run, w->weights->data, 2 * shorts, &p.fresh_weights, transform_panels, &p,
                          ow_ceil_divide(w->columns, OW_PANEL));
    /* Small weights stay cached beside a few tiles. Large ones should be read seldom. */
    const int64_t most = shorts <= 2 * OW_CACHED_FLOATS ? MOST_TILES / 2 : MOST_TILES;
    const int64_t blocks = ow_rounded_up(ow_ceil_divide(p.tiles, most), run->threads);
    p.block_tiles = ow_rounded_up(ow_ceil_divide(p.tiles, blocks), MOST_ROWS);
    /* The extra line keeps the points of a tile out of each other's cache sets. */
    p.in_point = ow_rounded_up(p.block_tiles * p.channels, 64) + 32;
    const int64_t tile_floats = POINTS * OW_PANEL + 4 * ow_rounded_up(w->columns, OW_STRIP);
    p.worker_bytes = 4 * p.block_tiles * tile_floats + 2 * POINTS * p.in_point;
    p.scratch = ow_take(run, 0, 1, 2, (const int64_t[]){run->threads, p.worker_bytes});
    ow_parallel(run, convolve_blocks, &p, ow_ceil_divide(p.tiles, p.block_tiles), 1,
                p.tiles * shorts / (2 * SHORTS));
}
