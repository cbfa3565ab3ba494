#include "kernels/multiply_blocks.h"

#include "kernels/blocks.h"

#define MOST_ROWS (OW_DOT_INSTRUCTION || OW_PANEL_VECTORS == 4 ? 6 : 4)
#define USUAL_BLOCK 32

/* Up to OW_LANES blocks of a row at once, so that each has a lane for its scale and its sum. */
OW_INLINE void round_blocks(const ow_round_rows_with *w, int8_t *codes, ow_rounded_block *about,
                            const float *x, int64_t block, int64_t depth, int count) {
    /* As integers, the sizes keep their order, and NaN is the largest. */
    ow_integers peaks[OW_LANES] = {0};
    for (int64_t k = 0; k < block; k += OW_LANES) {
        OW_UNROLLED for (int i = 0; i < OW_LANES; i++) {
            const int lanes = (int)ow_max(0, ow_min(OW_LANES, depth - i * block - k));
            const ow_vector v = ow_load_first(x + i * block + k, lanes);
            peaks[i] = ow_integer_max(peaks[i], (ow_integers)v & INT32_MAX);
        }
    }
    const ow_vector peak = (ow_vector)ow_integer_lane_maxima(peaks);
    float inverses[OW_LANES], scales[OW_LANES], totals[OW_LANES];
    ow_store(inverses, ow_select(peak > 0x1p-120f, 127.0f / peak, ow_splat(0)));
    ow_store(scales, ow_select(peak < INFINITY, peak / 127.0f, ow_splat(NAN)));
    ow_vector sums[OW_LANES] = {0};
    for (int64_t k = 0; k < block; k += OW_LANES) {
        OW_UNROLLED for (int i = 0; i < OW_LANES; i++) {
            if (i >= count) break;
            const int lanes = (int)ow_max(0, ow_min(OW_LANES, depth - i * block - k));
            const ow_vector v = ow_load_first(x + i * block + k, lanes);
            const ow_vector shifted = v * inverses[i] + OW_ROUNDER;
            ow_store_low_bytes(codes + i * block + k, (ow_integers)shifted);
            sums[i] += shifted - OW_ROUNDER;
        }
    }
    ow_store(totals, ow_select(peak < INFINITY, ow_lane_sums(sums), ow_splat(0)));
    const int32_t stored_above = (w->weight_bits == 4 ? 8 : 128) - OW_DOT_SHIFT;
    for (int i = 0; i < count; i++) {
        const int32_t sum = (int32_t)totals[i];
        about[i] = (ow_rounded_block){scales[i], sum, -stored_above * sum};
    }
}

static void round_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_round_rows_with w = *(const ow_round_rows_with *)context;
    const int64_t blocks = ow_ceil_divide(w.depth, w.block);
    for (int64_t row = begin; row < end; row++) {
        int8_t *codes = (int8_t *)w.y + row * blocks * (w.block + sizeof(ow_rounded_block));
        ow_rounded_block *about = (ow_rounded_block *)(codes + blocks * w.block);
        for (int64_t at = 0; at < w.depth; at += OW_LANES * w.block, about += OW_LANES) {
            const float *x = w.x + row * w.step + at;
            const int count = (int)ow_min(OW_LANES, blocks - at / w.block);
            const int64_t usual = OW_LANES * USUAL_BLOCK;
            if (w.block == USUAL_BLOCK && w.depth - at >= usual) {
                round_blocks(&w, codes + at, about, x, USUAL_BLOCK, usual, OW_LANES);
            }
            else round_blocks(&w, codes + at, about, x, w.block, w.depth - at, count);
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

/* The vectors of a row's tile, which stays within one strip and so reads memory in order. */
#define NARROW (OW_PANEL < OW_STRIP ? OW_PANEL_VECTORS : OW_STRIP / OW_LANES)

/* For a decoder's step: the weights are unpacked as they are multiplied. */
OW_INLINE void multiply_row(const int BITS, const ow_block *b, int64_t column, int64_t row) {
    const ow_packed weights = *b->weights;
    const int64_t at = (b->first_column + column) / OW_LANES;
    const int64_t blocks = weights.depth / weights.block;
    const int8_t *w = weights.data, *a = (const int8_t *)b->a + b->a_rows[row];
    w += OW_VECTOR_AT(at, weights.depth * OW_STRIP * BITS / 8, 4);
    int64_t parameters = OW_VECTOR_AT(at, blocks * OW_STRIP, 1);
    const ow_rounded_block *about = (const ow_rounded_block *)(a + weights.depth);
    ow_vector totals[NARROW] = {0};
    for (int64_t block = 0; block < blocks; block++, about++, parameters += OW_STRIP) {
        ow_integers sums[NARROW];
        OW_UNROLLED for (int v = 0; v < NARROW; v++) sums[v] = about->start + (ow_integers){0};
        const int8_t *const stop = a + weights.block;
        _Pragma("GCC unroll 1") do {
            OW_UNROLLED for (int line = 0; line < BITS / 2; line++) {
                __builtin_prefetch(w + OW_FETCH_AHEAD + 64 * line, 0, 2);
            }
            OW_UNROLLED for (int i = 0; i < 4 * NARROW; i++) {
                const int quad = i / NARROW, v = i % NARROW;
                const int8_t *unit = w + quad / 2 * OW_STRIP * BITS + 4 * v * OW_LANES;
                const ow_integers own = quads(BITS, quad % 2, unit);
                const ow_integers x = ow_splat_quad(a + 4 * quad);
                sums[v] = BITS == 4 ? ow_dot_small_pairs(sums[v], own, x) : ow_dot(sums[v], own, x);
                OW_IN_REGISTER(sums[v]);
            }
            w += 2 * OW_STRIP * BITS;
        } while ((a += 16) < stop);
        const char *scales = weights.scales;
        __builtin_prefetch(scales + (parameters << (2 - weights.has_half_scales)) + 1024, 0, 2);
        OW_UNROLLED for (int v = 0; v < NARROW; v++) {
            const int64_t own = parameters + v * OW_LANES;
            if (weights.zeros) sums[v] -= about->sum * ow_load_signed_bytes(weights.zeros + own);
            const ow_vector scaled = ow_to_floats(sums[v]) * ow_load_scales(&weights, own);
            totals[v] = ow_vfma(scaled, ow_splat(about->scale), totals[v]);
        }
    }
    OW_UNROLLED for (int v = 0; v < NARROW; v++, column += OW_LANES) {
        const int lanes = (int)ow_max(0, ow_min(OW_LANES, b->columns - column));
        const ow_vector bias = b->bias ? ow_load_first(b->bias + column, lanes) : ow_splat(0);
        ow_store_first((float *)b->c + b->c_rows[row] + column, totals[v] + bias, lanes);
    }
}

/* Without a dot product, x86 sums so many products with 4-bit weights in 16 bits. */
#define MOST_SHORT_DEPTH 32
#define MOST_DEPTH 256

/* A block, or as much of it as is summed at once. */
typedef struct {
    ow_vector scales[OW_PANEL_VECTORS];
    ow_integers zeros[OW_PANEL_VECTORS];
    int64_t stop, about; /* Where it ends in a row, and where the row describes its block. */
    int32_t ends_block;  /* All bits, or none. */
} piece;

/* Some depth of a panel, unpacked once for all rows. It fits the first-level cache. */
typedef struct {
    ow_integers quads[MOST_DEPTH / 4][OW_PANEL_VECTORS];
    piece pieces[MOST_DEPTH / 16];
    int64_t column, first, piece_count;
    int lanes[OW_PANEL_VECTORS];
} part;

/* Return where the next part starts. */
OW_INLINE int64_t unpack(const int BITS, part *p, const ow_block *b) {
    const ow_packed *w = b->weights;
    const int64_t end = ow_min(p->first + MOST_DEPTH, w->depth), blocks = w->depth / w->block;
    const int64_t most = OW_PAIRS_ARE_FASTER && BITS == 4 ? MOST_SHORT_DEPTH : MOST_DEPTH;
    for (int v = 0; v < OW_PANEL_VECTORS; v++) {
        p->lanes[v] = (int)ow_max(0, ow_min(OW_LANES, b->columns - p->column - v * OW_LANES));
        /* A vector beyond the matrix repeats the first, and is not stored. */
        const int64_t at = (b->first_column + p->column) / OW_LANES + (p->lanes[v] ? v : 0);
        const int8_t *unit = (const int8_t *)w->data + p->first * OW_STRIP * BITS / 8;
        unit += OW_VECTOR_AT(at, w->depth * OW_STRIP * BITS / 8, 4);
        for (int64_t quad = 0; quad < (end - p->first) / 4; quad += 2, unit += OW_STRIP * BITS) {
            __builtin_prefetch(unit + MOST_DEPTH * OW_STRIP * BITS / 8, 0, 2);
            p->quads[quad][v] = quads(BITS, 0, unit), p->quads[quad + 1][v] = quads(BITS, 1, unit);
        }
        piece *next = p->pieces;
        for (int64_t k = p->first, block = k / w->block; k < end; next++) {
            const int64_t own = OW_VECTOR_AT(at, blocks * OW_STRIP, 1) + block * OW_STRIP;
            next->scales[v] = ow_load_scales(w, own);
            if (w->zeros) next->zeros[v] = ow_load_signed_bytes(w->zeros + own);
            next->stop = k = ow_min(ow_min(k + most, end), (block + 1) * w->block);
            next->about = w->depth + block * sizeof(ow_rounded_block);
            next->ends_block = -(k == (block + 1) * w->block);
            block -= next->ends_block;
        }
        p->piece_count = next - p->pieces;
    }
    return end;
}

OW_INLINE void tile(const int ROWS, const int SHORTS, const part *p, const ow_block *b,
                    int64_t row) {
    const int8_t *a[MOST_ROWS];
    ow_vector totals[MOST_ROWS][OW_PANEL_VECTORS];
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        a[r] = (const int8_t *)b->a + b->a_rows[row + r];
        const float *so_far = p->first ? (float *)b->c + b->c_rows[row + r] : b->bias;
        OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
            const int64_t at = p->column + v * OW_LANES;
            totals[r][v] = so_far ? ow_load_first(so_far + at, p->lanes[v]) : ow_splat(0);
        }
    }
    const ow_integers *w = p->quads[0];
    const int has_zeros = b->weights->zeros != NULL;
    int64_t k = p->first;
    for (const piece *each = p->pieces; each < p->pieces + p->piece_count; each++) {
        /* There are no registers left for the totals. */
        ow_vector(*kept)[OW_PANEL_VECTORS] = totals;
        __asm__("" : "+r"(kept) : : "memory");
        ow_integers sums[MOST_ROWS][OW_PANEL_VECTORS];
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            const ow_rounded_block *about = (const void *)(a[r] + each->about);
            const int32_t start = SHORTS ? 0 : about->start & each->ends_block;
            OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
                sums[r][v] = start + (ow_integers){0};
                OW_IN_REGISTER(sums[r][v]);
            }
        }
        const int64_t stop = each->stop;
        _Pragma("GCC unroll 1") do {
            OW_UNROLLED for (int r = 0; r < ROWS; r++) {
                const ow_integers x = ow_splat_quad(a[r] + k);
                OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
                    sums[r][v] =
                        SHORTS ? ow_add_pairs(sums[r][v], w[v], x) : ow_dot(sums[r][v], w[v], x);
                    OW_IN_REGISTER(sums[r][v]);
                }
            }
            w += OW_PANEL_VECTORS;
        } while ((k += 4) < stop);
        OW_UNROLLED for (int r = 0; r < ROWS; r++) {
            const ow_rounded_block *about = (const void *)(a[r] + each->about);
            const ow_vector scale = ow_splat(about->scale);
            OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
                ow_integers sum = sums[r][v];
                if (SHORTS) sum = ow_dot_shorts((ow_shorts)sum, 1 + (ow_shorts){0});
                if (SHORTS) sum += about->start & each->ends_block;
                kept[r][v] = ow_vfma(ow_to_floats(sum) * each->scales[v], scale, kept[r][v]);
            }
        }
        for (int r = 0; r < ROWS && has_zeros && each->ends_block; r++) {
            const int8_t *own = (const int8_t *)b->a + b->a_rows[row + r];
            const ow_rounded_block *about = (const void *)(own + each->about);
            OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
                const ow_vector excess = ow_to_floats(each->zeros[v] * about->sum);
                kept[r][v] -= excess * each->scales[v] * about->scale;
            }
        }
    }
    OW_UNROLLED for (int r = 0; r < ROWS; r++) {
        float *c = (float *)b->c + b->c_rows[row + r] + p->column;
        OW_UNROLLED for (int v = 0; v < OW_PANEL_VECTORS; v++) {
            ow_store_first(c + v * OW_LANES, totals[r][v], p->lanes[v]);
        }
    }
}

OW_INLINE void tiles(const int SHORTS, const part *p, const ow_block *b) {
    int64_t row = 0;
    for (; row + MOST_ROWS <= b->rows; row += MOST_ROWS) tile(MOST_ROWS, SHORTS, p, b, row);
    for (; row + 2 <= b->rows; row += 2) tile(2, SHORTS, p, b, row);
    if (row < b->rows) tile(1, SHORTS, p, b, row);
}

void ow_multiply_blocks(const ow_block *b) {
    const int has_nibbles = b->weights->bits == 4;
    if (b->rows < 4 || !b->weights->depth) {
        for (int64_t column = 0; column < b->columns; column += NARROW * OW_LANES) {
            for (int64_t row = 0; row < b->rows; row++) {
                if (has_nibbles) multiply_row(4, b, column, row);
                else multiply_row(8, b, column, row);
            }
        }
        return;
    }
    part p;
    for (p.column = 0; p.column < b->columns; p.column += OW_PANEL) {
        for (int64_t next = 0; (p.first = next) < b->weights->depth;) {
            next = has_nibbles ? unpack(4, &p, b) : unpack(8, &p, b);
            if (OW_PAIRS_ARE_FASTER && has_nibbles) tiles(1, &p, b);
            else tiles(0, &p, b);
        }
    }
}
