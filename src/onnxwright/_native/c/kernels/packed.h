/* What every matrix product works on: a block of rows, and packed weights.
 *
 * The layout is the same for every instruction set. Weights lie in strips of 16 columns, one strip
 * after the other, and zeros fill the last. `weight_formats.py` says how a strip holds its depth;
 * float32 is dense as [depth][16]. Up to OW_NARROW columns of float32 would leave most lanes idle,
 * so those are dense as [columns][depth] instead. */
#ifndef OW_PACKED_H
#define OW_PACKED_H

#include "runtime.h"

#define OW_STRIP 16
#define OW_NARROW 4
#define OW_UNIT 8 /* The depth of the narrow formats is padded to a multiple of this. */
#define OW_MOST_BLOCK_ROWS 384

/* The columns that a tile holds in registers, and the whole strips around them. */
#define OW_PANEL (OW_LANES * OW_PANEL_VECTORS)
#define OW_PANEL_STRIPS ((OW_PANEL + OW_STRIP - 1) / OW_STRIP)

/* Where vector `v` of a panel lies, in a format with `size` bytes or floats for each column. */
#define OW_VECTOR_AT(v, strip_step, size) \
    ((v) * OW_LANES / OW_STRIP * (strip_step) + (v) * OW_LANES % OW_STRIP * (size))

/* What one step of work may touch, to stay in the second-level cache of such processors. */
#define OW_CACHED_FLOATS (OW_LANES == 16 ? 120000 : 60000)

static inline int64_t ow_rounded_up(int64_t count, int64_t unit) {
    return ow_ceil_divide(count, unit) * unit;
}

static inline int64_t ow_packed_width(int64_t columns) {
    return columns <= OW_NARROW ? columns : ow_rounded_up(columns, OW_STRIP);
}

typedef struct ow_format ow_format;

typedef struct {
    const void *data;
    int64_t depth;           /* With its padding. */
    const ow_format *format; /* NULL unless it is decoded to floats. */
    int64_t bits;
    /* An integer stands for (integer - zero) * scale. Both are dense as [strip][blocks][16], for
     * blocks of so much depth. The scales are float16 or float32, and `zeros` may be NULL. */
    int64_t block, has_half_scales;
    const void *scales;
    const int8_t *zeros;
    /* For products of bytes: each column's sum, and whether the products of two neighbours always
     * sum to an int16. */
    const int32_t *sums;
    int64_t has_small_pairs;
} ow_packed;

struct ow_format {
    /* Write `count` rows of a strip as floats. `first` and `count` are multiples of OW_UNIT. */
    void (*decode)(float *to, const ow_packed *w, int64_t strip, int64_t first, int64_t count);
    /* The 16 sums of one row of `depth` floats with a strip. */
    void (*multiply_row)(float *sums, const float *a, int64_t depth, const ow_packed *w,
                         int64_t strip);
};

typedef struct {
    /* Row r reads `run` elements at a + a_rows[r] + taps[t] for each tap, and fills c + c_rows[r],
     * whose elements have 4 bytes. */
    const void *a;
    void *c;
    const int64_t *a_rows, *c_rows, *taps;
    int64_t rows, tap_count, run;
    /* `first_column` starts a strip. `c`, `bias` and `scales` start there too. The last two may be
     * NULL. `all_columns` are those of the whole matrix, or of its group. */
    const ow_packed *weights;
    int64_t first_column, columns, all_columns;
    const float *bias, *scales;
    int64_t zero; /* Of `a`, if that has bytes. */
} ow_block;

typedef void ow_multiplier(const ow_block *block);

#endif
