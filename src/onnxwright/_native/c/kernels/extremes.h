#ifndef OW_EXTREMES_H
#define OW_EXTREMES_H

#include "runtime.h"

/* The least and the greatest of 0 and `count` dense floats. NaN does not count. */
typedef struct {
    const float *x;
    float *low, *high;
    int64_t count;
} ow_extremes_with;

void ow_extremes(ow_run *run, const ow_extremes_with *with);

#endif
