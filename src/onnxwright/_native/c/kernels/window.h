/* Pooling and depthwise convolution over three spatial axes, with the channels innermost. */
#ifndef OW_WINDOW_H
#define OW_WINDOW_H

#include "runtime.h"

enum { OW_WEIGHTED_SUM, OW_MAXIMUM, OW_MEAN, OW_MEAN_WITH_PADDING };

typedef struct {
    int kind;
    const void *x;
    const float *weights, *bias; /* The weights are dense as [taps][channels]. */
    float *y;                    /* Dense. May be NULL, if there is an epilogue. */
    /* For bytes: `zero` is taken from each, and each channel's results have a scale. */
    int64_t zero;
    const float *scales;
    int64_t batch, channels;
    const int64_t *x_strides; /* Of the batch and the spatial axes. */
    const int64_t *sizes, *counts, *kernel, *strides, *dilations, *before, *after;
    ow_finish finish;
} ow_window_with;

void ow_window(ow_run *run, const ow_window_with *with);

#endif
