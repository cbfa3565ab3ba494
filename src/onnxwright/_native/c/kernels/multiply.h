/* A block of rows times packed weights, on one thread. Every matrix product ends here.
 *
 * Packed weights are panels of OW_PANEL columns, each dense as [depth][width]. The last panel's
 * width is rounded up to whole vectors, with zeros. Up to OW_NARROW columns would leave most lanes
 * idle, so those are dense as [columns][depth] instead. */
#ifndef OW_MULTIPLY_H
#define OW_MULTIPLY_H

#include "runtime.h"

#define OW_PANEL (OW_LANES * OW_PANEL_VECTORS)
#define OW_MOST_BLOCK_ROWS 384
#define OW_NARROW (OW_LANES / 4)

/* What one step of work may touch, to stay in the second-level cache of such processors. */
#define OW_CACHED_FLOATS (OW_LANES == 16 ? 120000 : 60000)

static inline int64_t ow_whole_vectors(int64_t floats) {
    return ow_ceil_divide(floats, OW_LANES) * OW_LANES;
}

static inline int64_t ow_packed_width(int64_t columns) {
    return columns <= OW_NARROW ? columns : ow_whole_vectors(columns);
}

typedef struct {
    /* Row r reads `run` floats at a + a_rows[r] + taps[t] for each tap, and fills c + c_rows[r]. */
    const float *a;
    float *c;
    const int64_t *a_rows, *c_rows, *taps;
    int64_t rows, tap_count, run;
    /* These start at a panel's first column, as does `c`. The bias may be NULL. */
    const float *weights, *bias;
    int64_t columns, all_columns;
} ow_block;

void ow_multiply(const ow_block *block);

/* The same for plain matrices, whose rows, up to OW_MOST_BLOCK_ROWS, lie a step apart. */
void ow_multiply_rows(float *c, int64_t c_step, const float *a, int64_t a_step, int64_t rows,
                      const float *weights, int64_t depth, int64_t columns);

/* Pack a matrix of `depth` rows. */
void ow_pack_panels(float *packed, const float *matrix, int64_t depth, int64_t columns,
                    int64_t row_stride, int64_t column_stride);

/* Room for one of several matrices of one form. */
typedef struct {
    float *packed;
    int64_t depth, columns;
    const int64_t *strides;
    const float *at_hand;
} ow_packing;

static inline void ow_pack_once(ow_packing *p, const float *matrix) {
    if (matrix == p->at_hand) return;
    p->at_hand = matrix;
    ow_pack_panels(p->packed, matrix, p->depth, p->columns, p->strides[0], p->strides[1]);
}

#endif
