/* Matrix products and convolutions. A convolution is a product whose rows are the output's pixels,
 * and whose depth is a run of channels at each tap of the window. */
#ifndef OW_PRODUCT_H
#define OW_PRODUCT_H

#include "kernels/packed.h"

typedef struct {
    ow_multiplier *multiply;
    const void *a;
    int64_t a_bytes;          /* Of one element. */
    const ow_packed *weights; /* Group after group. */
    const float *bias, *scales;
    int64_t zero;
    void *c; /* May be NULL, if there is an epilogue. */
    int64_t rank;
    const int64_t *rows, *a_strides, *c_strides;
    int64_t tap_rank;
    const int64_t *taps, *tap_strides;
    int64_t run, columns, groups; /* `run` and `columns` are those of one group. */
    ow_finish finish;
} ow_product_with;

void ow_product(ow_run *run, const ow_product_with *with);

/* How many rows to multiply at once, so that there is a multiple of `least_blocks` blocks. */
int64_t ow_block_rows(int64_t rows, int64_t row_floats, int64_t weight_floats,
                      int64_t least_blocks);

#endif
