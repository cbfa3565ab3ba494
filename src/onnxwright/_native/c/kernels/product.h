/* Matrix products and convolutions. A convolution is a product whose rows are the output's pixels,
 * and whose depth is a run of channels at each tap of the window. */
#ifndef OW_PRODUCT_H
#define OW_PRODUCT_H

#include "runtime.h"

typedef struct {
    const float *a, *weights, *bias; /* The weights are packed, group after group. */
    float *c;
    int64_t rank;
    const int64_t *rows, *a_strides, *c_strides;
    int64_t tap_rank;
    const int64_t *taps, *tap_strides;
    int64_t run, columns, groups; /* `run` and `columns` are those of one group. */
    ow_finish finish;
} ow_product_with;

void ow_product(ow_run *run, const ow_product_with *with);

/* One product for each index of `batch`. The strides go on with the matrices' two axes. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t rank;
    const int64_t *batch, *a_strides, *b_strides, *c_strides;
    int64_t rows, depth, columns;
    ow_finish finish;
} ow_batched_product_with;

void ow_batched_product(ow_run *run, const ow_batched_product_with *with);

/* Pack weights that are known only at run time. The strides are of groups, rows and columns. */
typedef struct {
    float *packed;
    const float *matrices;
    int64_t groups, depth, columns;
    const int64_t *strides;
} ow_pack_with;

void ow_pack(ow_run *run, const ow_pack_with *with);

#endif
