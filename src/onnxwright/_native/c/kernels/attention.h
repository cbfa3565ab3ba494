/* y = softmax(q k + mask) v for each index of `batch`. The scores exist for a block of rows at a
 * time, and keys that the mask hides from all of those rows are not read. */
#ifndef OW_ATTENTION_H
#define OW_ATTENTION_H

#include "runtime.h"

typedef struct {
    const float *q, *k, *v, *mask; /* `mask` may be NULL. */
    float *y;
    int64_t rank;
    /* As for a product. */
    const int64_t *batch, *q_strides, *k_strides, *v_strides, *y_strides, *mask_strides;
    int64_t rows, depth, keys, columns;
    /* Before the mask and after the softmax. They work in place on a range of all the scores. */
    ow_finish before, after;
} ow_attention_with;

void ow_attention(ow_run *run, const ow_attention_with *with);

#endif
