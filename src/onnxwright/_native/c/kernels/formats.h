/* Weights that are narrower than float32, and are decoded as they are multiplied. */
#ifndef OW_FORMATS_H
#define OW_FORMATS_H

#include "kernels/packed.h"

extern const ow_format ow_float16;
extern const ow_format ow_bfloat16;
extern const ow_format ow_int8;
extern const ow_format ow_int4;

/* Row i of `y` is the column at `indices[i]`, which has been checked and may be negative. */
typedef struct {
    const ow_packed *weights;
    const int64_t *indices;
    float *y;
    int64_t count, depth, columns;
} ow_gather_columns_with;

void ow_gather_columns(ow_run *run, const ow_gather_columns_with *with);

#endif
