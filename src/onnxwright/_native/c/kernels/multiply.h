/* A block of rows times packed weights, on one thread. Every matrix product ends here.
 *
 * Packed weights are panels of OW_PANEL columns, each dense as [depth][width]. The last panel's
 * width is rounded up to whole vectors, with zeros. */
#ifndef OW_MULTIPLY_H
#define OW_MULTIPLY_H

#include "runtime.h"

#define OW_PANEL (OW_LANES * OW_PANEL_VECTORS)

static inline int64_t ow_packed_width(int64_t columns) {
    return ow_ceil_divide(columns, OW_LANES) * OW_LANES;
}

typedef struct {
    /* Row r reads `run` floats at a + a_rows[r] + taps[t] for each tap, and fills c + c_rows[r]. */
    const float *a;
    float *c;
    const int64_t *a_rows, *c_rows, *taps;
    int64_t rows, tap_count, run;
    /* These start at a panel's first column, as does `c`. The bias may be NULL. */
    const float *weights, *bias;
    int64_t columns;
} ow_block;

void ow_multiply(const ow_block *block);

/* Pack a matrix of `depth` rows. */
void ow_pack_panels(float *packed, const float *matrix, int64_t depth, int64_t columns,
                    int64_t row_stride, int64_t column_stride);

#endif
