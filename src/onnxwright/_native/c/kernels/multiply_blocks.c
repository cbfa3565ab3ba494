#include "kernels/multiply_blocks.h"

#include "kernels/blocks.h"

#define MOST_ROWS 4

static void round_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_round_rows_with w = *(const ow_round_rows_with *)context;
    const int64_t blocks = ow_ceil_divide(w.depth, w.block);
    const int32_t stored_above = (w.weight_bits == 4 ? 8 : 128) - OW_DOT_SHIFT;
    for (int64_t row = begin; row < end; row++) {
        int8_t *codes = (int8_t *)w.y + row * blocks * (w.block + sizeof(ow_rounded_block));
        ow_rounded_block *about = (ow_rounded_block *)(codes + blocks * w.block);
        for (int64_t first = 0; first < w.depth; first += w.block, about++) {
            const float *x = w.x + row * w.step + first;
            const int64_t count = ow_min(w.block, w.depth - first);
            /* As integers, the sizes keep their order, and NaN is the largest. */
            ow_integers peaks = {0};
            for (int64_t k = 0; k < count; k += OW_LANES) {
                const ow_vector v = ow_load_first(x + k, (int)ow_min(OW_LANES, count - k));
                peaks = ow_integer_max(peaks, (ow_integers)v & INT32_MAX);
            }
            const float peak = ow_float(ow_integer_lane_max(peaks));
            const float inverse = peak > 0x1p-120f ? 127.0f / peak : 0;
            ow_vector sums = {0};
            for (int64_t k = 0; k < w.block; k += OW_LANES) {
                const int lanes = (int)ow_max(0, ow_min(OW_LANES, count - k));
                const ow_vector shifted = ow_load_first(x + k, lanes) * inverse + OW_ROUNDER;
                ow_store_low_bytes(codes + first + k, (ow_integers)shifted);
                sums += shifted - OW_ROUNDER;
            }
            const int32_t sum = peak < INFINITY ? (int32_t)ow_lane_sum(sums) : 0;
            const float scale = peak < INFINITY ? peak / 127.0f : NAN;
            *about = (ow_rounded_block){scale, sum, -stored_above * sum};
        }
    }
}

void ow_round_rows(ow_run *run, const ow_round_rows_with *w) {
    ow_parallel(run, round_rows, w, w->rows, 1, w->rows * w->depth / 2);
}

/* The weights of four rows from `HALF` of a unit on, as unsigned bytes. */
OW_INLINE ow_integers quads(const int BITS, const int HALF, const int8_t *unit) {
    if (BITS == 8) return ow_load_integers(unit + HALF * 4 * OW_STRIP) ^ ~0x7f7f7f7f;
    return (ow_integers)((ow_words)ow_load_integers(unit) >> 4 * HALF) & 0x0f0f0f0f;
}

/* Add the products of 16 rows of weights. */
OW_INLINE void accumulate(const int BITS, const int ROWS, const int VECTORS,
                          ow_integers sums[][OW_PANEL_VECTORS], const int8_t *const *a, int64_t k,
                          const int8_t *w, int64_t step) {
    OW_UNROLLED for (int quad = 0; quad < 4; quad++) {
        ow_integers column[OW_PANEL_VECTORS];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            const int8_t *unit = w + quad / 2 * OW_STRIP * BITS + OW_VECTOR_AT(v, step, 4);
            column[v] = quads(BITS, quad % 2, unit);
        }
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            const ow_integers x = ow_splat_quad(a[r] + k + 4 * quad);
            OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                sums[r][v] = BITS == 4 ? ow_dot_small_pairs(sums[r][v], column[v], x)
                                       : ow_dot(sums[r][v], column[v], x);
                OW_IN_REGISTER(sums[r][v]);
            }
        }
    }
}

OW_INLINE void tile(const int BITS, const int ROWS, const int VECTORS, const ow_block *b,
                    int64_t column, int64_t row, const int8_t *ahead) {
    const ow_packed weights = *b->weights;
    const int64_t at = b->first_column + column, blocks = weights.depth / weights.block;
    const int64_t step = weights.depth * OW_STRIP * BITS / 8;
    const int8_t *w = (const int8_t *)weights.data + OW_VECTOR_AT(at / OW_LANES, step, 4);
    int64_t parameters = OW_VECTOR_AT(at / OW_LANES, blocks * OW_STRIP, 1);
    const int8_t *a[MOST_ROWS];
    ow_vector totals[MOST_ROWS][OW_PANEL_VECTORS];
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        a[r] = (const int8_t *)b->a + b->a_rows[row + r];
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) totals[r][v] = ow_splat(0);
    }
    for (int64_t block = 0, k = 0; block < blocks; block++, parameters += OW_STRIP) {
        const ow_rounded_block *about[MOST_ROWS];
        ow_integers sums[MOST_ROWS][OW_PANEL_VECTORS];
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            about[r] = (const ow_rounded_block *)(a[r] + weights.depth) + block;
            OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
                sums[r][v] = about[r]->start + (ow_integers){0};
            }
        }
        const int64_t stop = k + weights.block;
        _Pragma("GCC unroll 1") do {
            OW_UNROLLED for (int line = 0; line < BITS / 2; line++) {
                __builtin_prefetch(ahead, 0, 2), ahead += 64;
            }
            accumulate(BITS, ROWS, VECTORS, sums, a, k, w, step);
            w += 2 * OW_STRIP * BITS;
        } while ((k += 16) < stop);
        if (ROWS == 1) {
            const char *scales = weights.scales;
            __builtin_prefetch(scales + (parameters << (2 - weights.has_half_scales)) + 1024, 0, 2);
        }
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            const int64_t own = parameters + OW_VECTOR_AT(v, blocks * OW_STRIP, 1);
            if (weights.zeros) {
                const ow_integers zeros = ow_load_signed_bytes(weights.zeros + own);
                OW_UNROLLED for (int r = 0; r < ROWS; r++) sums[r][v] -= about[r]->sum * zeros;
            }
            const ow_vector scales = ow_load_scales(&weights, own);
            OW_UNROLLED for (int r = 0; r < ROWS; r++) {
                const ow_vector scaled = ow_to_floats(sums[r][v]) * scales;
                totals[r][v] = ow_vfma(scaled, ow_splat(about[r]->scale), totals[r][v]);
            }
        }
    }
    OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
        const int64_t own = column + v * OW_LANES;
        const int lanes = (int)ow_max(0, ow_min(OW_LANES, b->columns - own));
        const ow_vector bias = b->bias ? ow_load_first(b->bias + own, lanes) : ow_splat(0);
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            ow_store_first((float *)b->c + b->c_rows[row + r] + own, totals[r][v] + bias, lanes);
        }
    }
}

/* The vectors of a tile that stays within one strip. */
#define NARROW (OW_PANEL < OW_STRIP ? OW_PANEL_VECTORS : OW_STRIP / OW_LANES)

OW_INLINE void multiply(const int BITS, const ow_block *b) {
    const int64_t step = b->weights->depth * OW_STRIP * BITS / 8;
    for (int64_t column = 0; column < b->columns;) {
        const int8_t *own = b->weights->data;
        own += (b->first_column + column) / OW_STRIP * step;
        /* A few rows take one strip at a time, which reads memory in order. */
        const int is_wide = b->rows >= MOST_ROWS && column + OW_PANEL <= b->columns;
        const int64_t width = is_wide ? OW_PANEL : NARROW * OW_LANES;
        int64_t row = 0;
        for (int turn = 0; row + MOST_ROWS <= b->rows; row += MOST_ROWS, turn++) {
            const int8_t *ahead = own + (turn < OW_PANEL_STRIPS) * (OW_PANEL_STRIPS + turn) * step;
            if (is_wide) tile(BITS, MOST_ROWS, OW_PANEL_VECTORS, b, column, row, ahead);
            else tile(BITS, MOST_ROWS, NARROW, b, column, row, ahead);
        }
        for (; row < b->rows; row++) {
            for (int64_t part = 0; part < width; part += NARROW * OW_LANES) {
                tile(BITS, 1, NARROW, b, column + part, row, own + OW_FETCH_AHEAD);
            }
        }
        column += width;
    }
}

void ow_multiply_blocks(const ow_block *b) {
    if (b->weights->bits == 4) multiply(4, b);
    else multiply(8, b);
}
