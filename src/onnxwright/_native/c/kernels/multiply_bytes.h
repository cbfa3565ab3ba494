/* Products of unsigned bytes with signed weights, whose sums are exact in 32 bits. */
#ifndef OW_MULTIPLY_BYTES_H
#define OW_MULTIPLY_BYTES_H

#include "kernels/packed.h"

/* Gives the sums of (a - zero) * (weight - its column's zero). With `scales`, it gives the floats
 * sum * scale + bias instead. Each tap's weights are padded to a multiple of 4, and so up to 3
 * bytes beyond a run are read. */
ow_multiplier ow_multiply_bytes;

/* Pack weights that are known only at run time, and sum their columns. They are strided as
 * [groups][taps][run][columns], and `flip` is 128 if they are unsigned. Their zero points are
 * dense as [groups][columns]. */
typedef struct {
    int8_t *packed, *zeros;
    int32_t *sums;
    const void *matrices, *zero_points;
    const int64_t *strides;
    int64_t groups, taps, run, columns, depth, flip;
} ow_pack_bytes_with;

void ow_pack_bytes(ow_run *run, const ow_pack_bytes_with *with);

#endif
