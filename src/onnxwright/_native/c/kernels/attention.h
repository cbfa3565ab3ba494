/* y = softmax(q k) v for each index of `batch`. The scores exist for a block of rows at a time. */
#ifndef OW_ATTENTION_H
#define OW_ATTENTION_H

#include "runtime.h"

typedef struct {
    const float *q, *k, *v;
    float *y;
    int64_t rank;
    const int64_t *batch, *q_strides, *k_strides, *v_strides, *y_strides; /* As for a product. */
    int64_t rows, depth, keys, columns;
    float *blocks; /* [threads][block_rows][keys] */
    int64_t block_rows;
    /* Around the softmax. The range counts in all scores, and lies at the worker's block. */
    ow_finish before, after;
} ow_attention_with;

void ow_attention(ow_run *run, const ow_attention_with *with);

#endif
