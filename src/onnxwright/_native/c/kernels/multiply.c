#include "kernels/multiply.h"

#include "kernels/vector.h"

/* The depth that is summed in registers. So much of a panel stays cached while the rows pass. */
#define MOST_DEPTH (OW_LANES == 8 ? 768 : 384)
#define MOST_DECODED_DEPTH (OW_PANEL_STRIPS == 1 ? MOST_DEPTH : 128)

/* So few rows are multiplied one by one as the weights are decoded. */
#define MOST_SINGLE_ROWS 2

#define MOST_ROWS 8

/* Part of one panel's depth, for all rows. */
typedef struct {
    const ow_block *block;
    const float *a, *weights, *bias;
    float *c;
    const int64_t *taps;
    int64_t tap_count, run, strip_step;
    int last_lanes, continues;
    /* The weights that come next, to be fetched meanwhile: a strip in each step. */
    const char *ahead;
    int64_t ahead_step;
} part;

/* `fetched` is memory to fetch meanwhile, a line for each step. */
OW_INLINE void tile(const int ROWS, const int VECTORS, const part *s, int64_t row,
                    const char *fetched) {
    /* With few sums, two chains of additions hide their latency. */
    const int CHAINS = ROWS * VECTORS <= 4 ? 2 : 1;
    ow_vector sums[MOST_ROWS][OW_PANEL_VECTORS], spare[4];
    const float *a[MOST_ROWS], *w = s->weights;
    const int64_t *c_rows = s->block->c_rows + row, step = s->strip_step;
    OW_UNROLLED for (int r = 0; r < ROWS; r++) a[r] = s->a + s->block->a_rows[row + r];
    OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
        int lanes = v == VECTORS - 1 ? s->last_lanes : OW_LANES;
        ow_vector bias = s->bias ? ow_load_first(s->bias + v * OW_LANES, lanes) : ow_splat(0);
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            sums[r][v] = bias;
            __builtin_prefetch(s->c + c_rows[r] + v * OW_LANES, 1, 3);
        }
    }
    OW_UNROLLED for (int i = 0; i < 4; i++) spare[i] = ow_splat(0);
    for (int64_t tap = 0; tap < s->tap_count; tap++) {
        int64_t k = s->taps[tap], stop = k + s->run;
        const char *const ahead = fetched + 64 * (tap * s->run - k);
        for (; CHAINS == 2 && k + 1 < stop; k += 2, w += 2 * OW_STRIP) {
            OW_UNROLLED for (int i = 0; i < ROWS * VECTORS; i++) {
                int r = i / VECTORS, v = i % VECTORS;
                const float *at = w + OW_VECTOR_AT(v, step, 1);
                sums[r][v] = ow_vfma(ow_splat(a[r][k]), ow_load(at), sums[r][v]);
                ow_vector next = ow_load(at + OW_STRIP);
                spare[i % 4] = ow_vfma(ow_splat(a[r][k + 1]), next, spare[i % 4]);
            }
        }
        _Pragma("GCC unroll 1") for (; k < stop; k++, w += OW_STRIP) {
            ow_vector column[OW_PANEL_VECTORS];
            OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                column[v] = ow_load(w + OW_VECTOR_AT(v, step, 1));
            }
            if (VECTORS == OW_PANEL_VECTORS) __builtin_prefetch(ahead + 64 * k, 0, 2);
            OW_UNROLLED for (int r = 0; r < ROWS; r++) {
                ow_vector x = ow_splat(a[r][k]);
                OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                    sums[r][v] = ow_vfma(x, column[v], sums[r][v]);
                }
            }
        }
    }
    float *const c = s->c;
    const int last_lanes = s->last_lanes, continues = s->continues;
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        float *line = c + c_rows[r];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            int lanes = v == VECTORS - 1 ? last_lanes : OW_LANES;
            ow_vector sum = CHAINS == 2 ? sums[r][v] + spare[(r * VECTORS + v) % 4] : sums[r][v];
            if (continues) sum += ow_load_first(line + v * OW_LANES, lanes);
            ow_store_first(line + v * OW_LANES, sum, lanes);
        }
    }
}

OW_INLINE void tiles(const int VECTORS, const part *s) {
    const int TALL = 2 * VECTORS <= OW_PANEL_VECTORS;
    /* The first tiles each fetch a strip of the next part. */
    for (int64_t row = 0, rows = s->block->rows, turn = 0; row < rows; turn++) {
        const char *ahead = s->ahead + ow_min(turn, OW_PANEL_STRIPS - 1) * s->ahead_step;
        int64_t left = rows - row;
        /* A tile of one or two rows is slow, so the last two share what is left. */
        int count = (int)(left <= 6 ? left : left < 10 ? (left + 1) / 2 : 6);
        if (TALL && (left == MOST_ROWS || left >= MOST_ROWS + 4)) {
            tile(MOST_ROWS, VECTORS, s, row, ahead), count = MOST_ROWS;
        }
        else if (count == 6) tile(6, VECTORS, s, row, ahead);
        else if (count == 5) tile(5, VECTORS, s, row, ahead);
        else if (count == 4) tile(4, VECTORS, s, row, ahead);
        else if (count == 3) tile(3, VECTORS, s, row, ahead);
        else if (count == 2) tile(2, VECTORS, s, row, ahead);
        else tile(1, VECTORS, s, row, ahead);
        row += count;
    }
}

static void tiles_1(const part *s) { tiles(1, s); }
static void tiles_2(const part *s) { tiles(2, s); }
#if OW_PANEL_VECTORS == 4
static void tiles_3(const part *s) { tiles(3, s); }
static void tiles_4(const part *s) { tiles(4, s); }
static void (*const tiles_of[])(const part *) = {tiles_1, tiles_2, tiles_3, tiles_4};
#else
static void (*const tiles_of[])(const part *) = {tiles_1, tiles_2};
#endif

/* Vectors run along the depth. OW_LANES sums are added up across their lanes together. */
OW_INLINE void dot_products(const int COLUMNS, const ow_block *block) {
    const int ROWS = OW_LANES / COLUMNS > MOST_ROWS ? MOST_ROWS : OW_LANES / COLUMNS;
    const int64_t run = block->run, depth = block->weights->depth;
    const float *const all = (const float *)block->weights->data + block->first_column * depth;
    for (int64_t row = 0; row < block->rows; row += ROWS) {
        const int count = (int)ow_min(ROWS, block->rows - row);
        const float *a[MOST_ROWS];
        ow_vector sums[OW_LANES], weights[OW_NARROW];
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            a[r] = (const float *)block->a + block->a_rows[row + (r < count ? r : 0)];
        }
        OW_UNROLLED for (int i = 0; i < OW_LANES; i++) sums[i] = ow_splat(0);
        for (int64_t tap = 0; tap < block->tap_count; tap++) {
            for (int64_t k = 0; k < run; k += OW_LANES) {
                const int lanes = (int)ow_min(OW_LANES, run - k);
                OW_UNROLLED for (int c = 0; c < COLUMNS; c++) {
                    weights[c] = ow_load_first(all + c * depth + tap * run + k, lanes);
                }
                OW_UNROLLED for (int r = 0; r < ROWS; r++) {
                    ow_vector x = ow_load_first(a[r] + block->taps[tap] + k, lanes);
                    OW_UNROLLED for (int c = 0; c < COLUMNS; c++) {
                        sums[r * COLUMNS + c] = ow_vfma(x, weights[c], sums[r * COLUMNS + c]);
                    }
                }
            }
        }
        float totals[OW_LANES];
        ow_store(totals, ow_lane_sums(sums));
        for (int r = 0; r < count; r++) {
            float *line = (float *)block->c + block->c_rows[row + r];
            OW_UNROLLED for (int c = 0; c < COLUMNS; c++) {
                line[c] = totals[r * COLUMNS + c] + (block->bias ? block->bias[c] : 0);
            }
        }
    }
}

static void multiply_narrow(const ow_block *block) {
    if (block->columns == 1) dot_products(1, block);
    if (block->columns == 2) dot_products(2, block);
    if (block->columns == 3) dot_products(3, block);
    if (block->columns == 4) dot_products(4, block);
}

static void multiply_single_rows(const ow_block *b) {
    for (int64_t column = 0; column < b->columns; column += OW_STRIP) {
        for (int64_t row = 0; row < b->rows; row++) {
            const float *a = (const float *)b->a + b->a_rows[row] + b->taps[0];
            float sums[OW_STRIP], *c = (float *)b->c + b->c_rows[row] + column;
            const int64_t strip = (b->first_column + column) / OW_STRIP;
            b->weights->format->multiply_row(sums, a, b->run, b->weights, strip);
            for (int at = 0; at < OW_STRIP && column + at < b->columns; at += OW_LANES) {
                const int lanes = (int)ow_min(OW_LANES, b->columns - column - at);
                ow_vector sum = ow_load(sums + at);
                if (b->bias) sum += ow_load_first(b->bias + column + at, lanes);
                ow_store_first(c + at, sum, lanes);
            }
        }
    }
}

static int64_t even_part(int64_t whole, int64_t most) {
    return whole <= most ? ow_max(whole, 1) : ow_ceil_divide(whole, ow_ceil_divide(whole, most));
}

/* The rows from `first` on of the panel that starts at `column`. */
static void multiply_part(part *s, int64_t column, int64_t first, int vectors) {
    const ow_packed *w = s->block->weights;
    const int64_t strip = column / OW_STRIP, stop = first + s->tap_count * s->run;
    const int is_last = stop >= s->block->tap_count * s->block->run;
    const int64_t next = strip * w->depth + (is_last ? OW_PANEL_STRIPS * w->depth : stop);
    s->ahead = (const char *)w->data + next * OW_STRIP * w->bits / 8;
    s->ahead_step = w->depth * OW_STRIP * w->bits / 8;
    if (!w->format) {
        s->strip_step = w->depth * OW_STRIP;
        s->weights = (const float *)w->data + strip * s->strip_step + first * OW_STRIP;
        s->weights += column % OW_STRIP;
        return tiles_of[vectors - 1](s);
    }
    _Alignas(64) float decoded[OW_PANEL_STRIPS * (MOST_DECODED_DEPTH + 2 * OW_UNIT) * OW_STRIP];
    const int64_t start = first / OW_UNIT * OW_UNIT, count = ow_rounded_up(stop, OW_UNIT) - start;
    s->strip_step = count * OW_STRIP;
    for (int i = 0; i * OW_STRIP < vectors * OW_LANES; i++) {
        w->format->decode(decoded + i * s->strip_step, w, strip + i, start, count);
    }
    s->weights = decoded + (first - start) * OW_STRIP + column % OW_STRIP;
    tiles_of[vectors - 1](s);
}

void ow_multiply(const ow_block *block) {
    if (block->all_columns <= OW_NARROW) return multiply_narrow(block);
    const int is_decoded = block->weights->format != NULL;
    if (is_decoded && block->rows <= MOST_SINGLE_ROWS && block->tap_count == 1) {
        return multiply_single_rows(block);
    }
    const int64_t most = is_decoded ? MOST_DECODED_DEPTH : MOST_DEPTH;
    int64_t run_part = even_part(block->run, most), tap_part = 1;
    if (run_part == block->run) tap_part = even_part(block->tap_count, most / run_part);
    part s = {.block = block};
    for (int64_t column = 0; column < block->columns; column += OW_PANEL) {
        int width = (int)ow_min(OW_PANEL, block->columns - column);
        int vectors = (width + OW_LANES - 1) / OW_LANES;
        s.c = (float *)block->c + column, s.bias = block->bias ? block->bias + column : NULL;
        s.last_lanes = width - (vectors - 1) * OW_LANES, s.continues = 0;
        /* A depth of 0 still writes the bias. */
        for (int64_t tap = 0; tap < ow_max(block->tap_count, 1); tap += tap_part) {
            for (int64_t k = 0; k < ow_max(block->run, 1); k += run_part) {
                s.a = (const float *)block->a + k, s.run = ow_min(run_part, block->run - k);
                s.taps = block->taps + tap, s.tap_count = ow_min(tap_part, block->tap_count - tap);
                multiply_part(&s, block->first_column + column, tap * block->run + k, vectors);
                s.bias = NULL, s.continues = 1;
            }
        }
    }
}

void ow_multiply_rows(float *c, int64_t c_step, const float *a, int64_t a_step, int64_t rows,
                      const float *weights, int64_t packed_depth, int64_t depth, int64_t columns) {
    int64_t a_rows[OW_MOST_BLOCK_ROWS], c_rows[OW_MOST_BLOCK_ROWS];
    for (int64_t row = 0; row < rows; row++) a_rows[row] = row * a_step, c_rows[row] = row * c_step;
    ow_multiply(&(ow_block){
        .a = a,
        .c = c,
        .a_rows = a_rows,
        .c_rows = c_rows,
        .taps = (const int64_t[]){0},
        .rows = rows,
        .tap_count = 1,
        .run = depth,
        .weights = &(ow_packed){.data = weights, .depth = packed_depth, .bits = 32},
        .columns = columns,
        .all_columns = columns,
    });
}

void ow_pack_strips(float *packed, const float *matrix, int64_t depth, int64_t columns,
                    int64_t row_stride, int64_t column_stride) {
    if (columns <= OW_NARROW) {
        for (int64_t c = 0; c < columns; c++) {
            for (int64_t k = 0; k < depth; k++) {
                *packed++ = matrix[k * row_stride + c * column_stride];
            }
        }
        return;
    }
    for (int64_t column = 0; column < columns; column += OW_LANES) {
        int lanes = (int)ow_min(OW_LANES, columns - column);
        float *to = packed + OW_VECTOR_AT(column / OW_LANES, depth * OW_STRIP, 1);
        const float *from = matrix + column * column_stride;
        if (column_stride == 1) {
            for (int64_t k = 0; k < depth; k++) {
                ow_store(to + k * OW_STRIP, ow_load_first(from + k * row_stride, lanes));
            }
        } else if (row_stride == 1) {
            for (int64_t k = 0; k < depth; k += OW_LANES) {
                int deep = (int)ow_min(OW_LANES, depth - k);
                if (deep == OW_LANES && lanes == OW_LANES) {
                    ow_transpose_tile(to + k * OW_STRIP, OW_STRIP, OW_LANES, from + k,
                                      column_stride, OW_LANES, OW_LANES);
                } else {
                    ow_transpose_tile(to + k * OW_STRIP, OW_STRIP, OW_LANES, from + k,
                                      column_stride, lanes, deep);
                }
            }
        } else {
            for (int64_t k = 0; k < depth; k++) {
                for (int i = 0; i < OW_LANES; i++) {
                    to[k * OW_STRIP + i] = i < lanes ? from[k * row_stride + i * column_stride] : 0;
                }
            }
        }
    }
}
