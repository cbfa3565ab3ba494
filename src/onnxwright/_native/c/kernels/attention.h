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
    /* Around the softmax. They work in place, and their range counts in all scores. */
    ow_finish before, after;
} ow_attention_with;

void ow_attention(ow_run *run, const ow_attention_with *with);

#endif
