/* The scales and zero points of weights in blocks. */
#ifndef OW_BLOCKS_H
#define OW_BLOCKS_H

#include "kernels/integer_dot.h"
#include "kernels/packed.h"

/* Weights are read once for each token, so memory has to be asked for this many bytes early. */
#define OW_FETCH_AHEAD 4096

/* Where a block of a strip has its scales and zero points. */
static inline int64_t ow_block_at(const ow_packed *w, int64_t strip, int64_t block) {
    return (strip * ow_ceil_divide(w->depth, w->block) + block) * OW_STRIP;
}

OW_INLINE ow_vector ow_load_scales(const ow_packed *w, int64_t at) {
    if (w->has_half_scales) return ow_load_halves((const uint16_t *)w->scales + at);
    return ow_load((const float *)w->scales + at);
}

#endif
