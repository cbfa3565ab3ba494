#include "kernels/multiply_bytes.h"

#include "kernels/integer_dot.h"

/* Without an instruction for it, a dot product takes registers for its steps. */
#define MOST_ROWS (OW_DOT_INSTRUCTION || OW_PANEL_VECTORS == 4 ? 6 : 4)

typedef struct {
    const ow_block *block;
    const int8_t *weights;
    float *c;
    const int32_t *row_sums; /* Of a - zero, if the weights have zero points. */
    int last_lanes;
    ow_integers start[OW_PANEL_VECTORS], zeros[OW_PANEL_VECTORS];
    ow_vector scales[OW_PANEL_VECTORS], bias[OW_PANEL_VECTORS];
} panel;

/* `ahead` is memory to fetch meanwhile, a line for each step. */
OW_INLINE void tile(const int ROWS, const int VECTORS, const int PAIRS, const panel *p, int64_t row,
                    const int8_t *ahead) {
    const ow_block *b = p->block;
    const int64_t step = b->weights->depth * OW_STRIP, run = b->run;
    const int8_t *w = p->weights;
    const uint8_t *a[MOST_ROWS];
    ow_integers sums[MOST_ROWS][OW_PANEL_VECTORS];
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        a[r] = (const uint8_t *)b->a + b->a_rows[row + r];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = p->start[v];
    }
    for (int64_t tap = 0; tap < b->tap_count; tap++) {
        int64_t k = b->taps[tap], stop = k + run;
        _Pragma("GCC unroll 1") for (; k < stop; k += 4, w += 4 * OW_STRIP) {
            ow_integers column[OW_PANEL_VECTORS];
            OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                column[v] = ow_load_integers(w + OW_VECTOR_AT(v, step, 4));
            }
            if (VECTORS == OW_PANEL_VECTORS) __builtin_prefetch(ahead, 0, 2), ahead += 64;
            OW_UNROLLED for (int r = 0; r < ROWS; r++) {
                const ow_integers x = ow_splat_quad(a[r] + k);
                OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                    sums[r][v] = PAIRS ? ow_dot_small_pairs(sums[r][v], x, column[v])
                                       : ow_dot(sums[r][v], x, column[v]);
                    OW_IN_REGISTER(sums[r][v]);
                }
            }
        }
    }
    if (p->row_sums) {
        OW_UNROLLED for (int i = 0; i < ROWS * VECTORS; i++) {
            sums[i / VECTORS][i % VECTORS] -= p->row_sums[row + i / VECTORS] * p->zeros[i % VECTORS];
        }
    }
    if (b->scales) {
        OW_UNROLLED for (int i = 0; i < ROWS * VECTORS; i++) {
            const int r = i / VECTORS, v = i % VECTORS;
            sums[r][v] = (ow_integers)(ow_to_floats(sums[r][v]) * p->scales[v] + p->bias[v]);
        }
    }
    float *const c = p->c;
    const int last_lanes = p->last_lanes;
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        float *line = c + b->c_rows[row + r];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            const int lanes = v == VECTORS - 1 ? last_lanes : OW_LANES;
            ow_store_first(line + v * OW_LANES, (ow_vector)sums[r][v], lanes);
        }
    }
}

OW_INLINE void tiles(const int VECTORS, const int PAIRS, const panel *p) {
    const int64_t rows = p->block->rows, step = p->block->weights->depth * OW_STRIP;
    /* The first tiles each fetch a strip of the next panel. */
    for (int64_t row = 0, turn = 0; row < rows; turn++) {
        const int8_t *ahead = p->weights + (turn < OW_PANEL_STRIPS) * (OW_PANEL_STRIPS + turn) * step;
        const int64_t left = rows - row;
        /* A tile of one row is slow, so the last ones share what is left. */
        if (left >= MOST_ROWS && left != MOST_ROWS + 1 && (left != 8 || MOST_ROWS == 4)) {
            tile(MOST_ROWS, VECTORS, PAIRS, p, row, ahead), row += MOST_ROWS;
        }
        else if (left >= 4 && left != 5) tile(4, VECTORS, PAIRS, p, row, ahead), row += 4;
        else if (left >= 3) tile(3, VECTORS, PAIRS, p, row, ahead), row += 3;
        else if (left == 2) tile(2, VECTORS, PAIRS, p, row, ahead), row += 2;
        else tile(1, VECTORS, PAIRS, p, row, ahead), row += 1;
    }
}

#define TILES(VECTORS)                                                                          \
    static void tiles_##VECTORS(const panel *p) {                                               \
        if (OW_PAIRS_ARE_FASTER && p->block->weights->has_small_pairs) tiles(VECTORS, 1, p);    \
        else tiles(VECTORS, 0, p);                                                              \
    }

#if OW_PANEL_VECTORS == 4
TILES(1) TILES(2) TILES(3) TILES(4)
static void (*const tiles_of[])(const panel *) = {tiles_1, tiles_2, tiles_3, tiles_4};
#else
TILES(1) TILES(2)
static void (*const tiles_of[])(const panel *) = {tiles_1, tiles_2};
#endif

static void sum_rows(int32_t *sums, const ow_block *b) {
    for (int64_t row = 0; row < b->rows; row++) {
        int32_t sum = (int32_t)(-b->zero * b->tap_count * b->run);
        for (int64_t tap = 0; tap < b->tap_count; tap++) {
            const uint8_t *a = (const uint8_t *)b->a + b->a_rows[row] + b->taps[tap];
            for (int64_t k = 0; k < b->run; k++) sum += a[k];
        }
        sums[row] = sum;
    }
}

void ow_multiply_bytes(const ow_block *b) {
    const ow_packed *w = b->weights;
    int32_t row_sums[OW_MOST_BLOCK_ROWS];
    panel p = {.block = b, .row_sums = w->zeros ? row_sums : NULL};
    if (w->zeros) sum_rows(row_sums, b);
    for (int64_t column = 0; column < b->columns; column += OW_PANEL) {
        const int width = (int)ow_min(OW_PANEL, b->columns - column);
        const int vectors = (width + OW_LANES - 1) / OW_LANES;
        const int64_t at = b->first_column + column;
        p.weights = (const int8_t *)w->data + OW_VECTOR_AT(at / OW_LANES, w->depth * OW_STRIP, 4);
        p.c = (float *)b->c + column, p.last_lanes = width - (vectors - 1) * OW_LANES;
        for (int v = 0; v < vectors; v++) {
            const int lanes = v == vectors - 1 ? p.last_lanes : OW_LANES, own = v * OW_LANES;
            p.start[v] = (OW_DOT_SHIFT - (int32_t)b->zero) * ow_load_integers(w->sums + at + own);
            if (w->zeros) p.zeros[v] = ow_load_signed_bytes(w->zeros + at + own);
            if (b->scales) p.scales[v] = ow_load_first(b->scales + column + own, lanes);
            if (b->bias) p.bias[v] = ow_load_first(b->bias + column + own, lanes);
        }
        tiles_of[vectors - 1](&p);
    }
}

static void pack_strips(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_pack_bytes_with *w = context;
    const int64_t strips = ow_ceil_divide(w->columns, OW_STRIP), *strides = w->strides;
    for (int64_t strip = begin; strip < end; strip++) {
        const int64_t first = strip % strips * OW_STRIP, width = ow_min(OW_STRIP, w->columns - first);
        const uint8_t *matrix = w->matrices;
        matrix += strip / strips * strides[0] + first * strides[3];
        int8_t *packed = memset(w->packed + strip * w->depth * OW_STRIP, 0, w->depth * OW_STRIP);
        int32_t *sums = memset(w->sums + strip * OW_STRIP, 0, OW_STRIP * sizeof *sums);
        const uint8_t *zeros = (const uint8_t *)w->zero_points + strip / strips * w->columns + first;
        for (int64_t i = 0; i < OW_STRIP; i++) {
            w->zeros[strip * OW_STRIP + i] = i < width ? (int8_t)(zeros[i] ^ w->flip) : 0;
        }
        for (int64_t tap = 0; tap < w->taps; tap++, packed += ow_rounded_up(w->run, 4) * OW_STRIP) {
            for (int64_t k = 0; k < w->run; k++) {
                const uint8_t *from = matrix + tap * strides[1] + k * strides[2];
                int8_t *to = packed + k / 4 * 4 * OW_STRIP + k % 4;
                for (int64_t i = 0; i < width; i++) {
                    sums[i] += to[4 * i] = (int8_t)(from[i * strides[3]] ^ w->flip);
                }
            }
        }
    }
}

void ow_pack_bytes(ow_run *run, const ow_pack_bytes_with *w) {
    const int64_t strips = w->groups * ow_ceil_divide(w->columns, OW_STRIP);
    ow_parallel(run, pack_strips, w, strips, 1, strips * w->depth * OW_STRIP);
}
