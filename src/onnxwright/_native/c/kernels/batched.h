/* Products of floats whose second factor is known only at run time. */
#ifndef OW_BATCHED_H
#define OW_BATCHED_H

#include "runtime.h"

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

/* The strides are of groups, rows and columns. */
typedef struct {
    float *packed;
    const float *matrices;
    int64_t groups, depth, columns;
    const int64_t *strides;
} ow_pack_with;

void ow_pack(ow_run *run, const ow_pack_with *with);

#endif
