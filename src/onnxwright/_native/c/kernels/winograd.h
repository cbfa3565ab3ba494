/* Convolutions with a 3 by 3 window of stride 1 on the last two axes, by Winograd's minimal
 * filtering: a square tile of outputs takes one product for each of (tile + 2)^2 points, instead of
 * nine for each output. The taps of a third spatial axis join the channels. The tile has a side of
 * 2 or 4, whichever should be faster at the sizes of the call.
 *
 * Rounding errors spread over a whole tile. So a tile in which some window is dwarfed by the rest,
 * as beside a no-data value, or which is not finite, is computed directly. */
#ifndef OW_WINOGRAD_H
#define OW_WINOGRAD_H

#include "kernels/packed.h"

#define OW_MOST_DEPTH_TAPS 16

typedef struct {
    const float *x, *bias;
    const ow_packed *weights; /* As for the direct form. The first call transforms them. */
    float *y; /* Dense, with the filters innermost. May be NULL, if there is an epilogue. */
    int64_t batch, channels, filters, depth_taps;
    const int64_t *x_strides; /* Of the batch and three spatial axes. The channels are dense. */
    const int64_t *sizes, *counts, *before;
    ow_finish finish;
} ow_winograd_with;

void ow_winograd(ow_run *run, const ow_winograd_with *with);

#endif
