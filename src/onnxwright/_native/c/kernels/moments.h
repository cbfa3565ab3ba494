#ifndef OW_MOMENTS_H
#define OW_MOMENTS_H

#include "runtime.h"

/* The statistics of every normalization. `x` is dense as [batch][length][channels], and the
 * channels form `groups` of neighbours. `mean` and `inverse` are dense as [batch][channels]:
 * each channel gets its group's mean, and 1 / sqrt(variance + epsilon). */
typedef struct {
    const float *x;
    float *mean, *inverse;
    int64_t batch, length, channels, groups;
    double epsilon;
} ow_moments_with;

void ow_moments(ow_run *run, const ow_moments_with *with);

#endif
