/* Which input pixels each output pixel reads, along one axis. */
#ifndef OW_RESIZE_H
#define OW_RESIZE_H

#include "runtime.h"

enum {
    OW_HALF_PIXEL,
    OW_HALF_PIXEL_SYMMETRIC,
    OW_PYTORCH_HALF_PIXEL,
    OW_ALIGN_CORNERS,
    OW_ASYMMETRIC,
};

enum { OW_ROUND_PREFER_FLOOR, OW_ROUND_PREFER_CEIL, OW_FLOOR, OW_CEIL };

typedef struct {
    int64_t *offsets; /* [count][taps]. Each is `stride` times an index below `size`. */
    float *weights;   /* [count][taps], unless there is only one tap. */
    int64_t size, count, stride;
    int64_t taps; /* `width`, or to smooth, twice `width / 2 / scale` rounded up. */
    int width;    /* 1 for the nearest pixel, 2 for linear and 4 for cubic weights. */
    int coordinates, rounding, exclude_outside, is_smoothing;
    int is_idle; /* Every pixel stays where it is. */
    float scale, cubic_coefficient;
} ow_resize_table_with;

void ow_resize_table(ow_run *run, const ow_resize_table_with *with);

#endif
