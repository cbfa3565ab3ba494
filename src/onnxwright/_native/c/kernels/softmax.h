#ifndef OW_SOFTMAX_H
#define OW_SOFTMAX_H

#include "runtime.h"

/* Along each dense row. `x` may be `y`. */
typedef struct {
    const float *x;
    float *y;
    int64_t rows, length, logarithmic;
    ow_finish finish;
    const float *bias; /* If given, it is added to each row first. */
    float *shares;     /* If given, it gets what each row of `y` has yet to be multiplied by. */
} ow_softmax_with;

void ow_softmax(ow_run *run, const ow_softmax_with *with);

/* The same as a task over rows, with an ow_softmax_with as its context. */
ow_task ow_softmax_rows;

#endif
