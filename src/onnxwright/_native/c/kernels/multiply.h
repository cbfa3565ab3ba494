/* A block of rows of floats times packed weights, on one thread. */
#ifndef OW_MULTIPLY_H
#define OW_MULTIPLY_H

#include "kernels/packed.h"

ow_multiplier ow_multiply;

/* The same for plain matrices, whose rows, up to OW_MOST_BLOCK_ROWS, lie a step apart. The weights
 * are float32 of `packed_depth` rows, of which the first `depth` count. */
void ow_multiply_rows(float *c, int64_t c_step, const float *a, int64_t a_step, int64_t rows,
                      const float *weights, int64_t packed_depth, int64_t depth, int64_t columns);

/* Pack a matrix of `depth` rows. */
void ow_pack_strips(float *packed, const float *matrix, int64_t depth, int64_t columns,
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
    ow_pack_strips(p->packed, matrix, p->depth, p->columns, p->strides[0], p->strides[1]);
}

#endif
