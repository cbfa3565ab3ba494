/* Visit the indices of a shape in row-major order. */
#ifndef OW_WALK_H
#define OW_WALK_H

#include "runtime.h"

static inline int64_t ow_volume(int64_t rank, const int64_t *shape) {
    int64_t volume = 1;
    for (int axis = 0; axis < rank; axis++) volume *= shape[axis];
    return volume;
}

/* Where element number `index` lies. */
static inline int64_t ow_offset(int64_t rank, const int64_t *shape, const int64_t *strides,
                                int64_t index) {
    int64_t offset = 0;
    for (int64_t axis = rank - 1; axis > 0; axis--) {
        offset += index % shape[axis] * strides[axis];
        index /= shape[axis];
    }
    return rank ? offset + index * strides[0] : 0;
}

/* The same for `count` elements in a row. */
static inline void ow_offsets(int64_t *offsets, int64_t rank, const int64_t *shape,
                              const int64_t *strides, int64_t first, int64_t count) {
    int64_t line = rank ? shape[rank - 1] : 1, step = rank ? strides[rank - 1] : 0;
    for (int64_t done = 0; done < count;) {
        int64_t start = ow_offset(rank, shape, strides, first + done);
        int64_t stretch = ow_min(count - done, line - (first + done) % line);
        for (int64_t i = 0; i < stretch; i++) offsets[done + i] = start + i * step;
        done += stretch;
    }
}

#endif
