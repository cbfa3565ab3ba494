/* A rounding error moves a whole pixel, so each step has onnxruntime's precision. */
#include "kernels/resize.h"

#include <math.h>

static float place_of(const ow_resize_table_with *with, float pixel) {
    float size = (float)with->size, count = (float)with->count, scale = with->scale;
    if (with->is_idle || scale == 1) return pixel;
    switch (with->coordinates) {
    case OW_ASYMMETRIC:
        return pixel / scale;
    case OW_ALIGN_CORNERS:
        return count == 1 ? 0 : pixel * (size - 1) / (count - 1);
    case OW_HALF_PIXEL_SYMMETRIC: {
        float offset = size / 2 * (1 - count / (scale * size));
        return (float)(offset + (pixel + 0.5) / scale - 0.5);
    }
    case OW_PYTORCH_HALF_PIXEL:
        if (count == 1) return 0;
    }
    return (pixel + 0.5f) / scale - 0.5f;
}

static float rounded(int rounding, float place) {
    if (rounding == OW_FLOOR) return floorf(place);
    if (rounding == OW_CEIL) return ceilf(place);
    return rounding == OW_ROUND_PREFER_FLOOR && place - floorf(place) == 0.5f ? floorf(place)
                                                                              : roundf(place);
}

/* Keys' kernel, for distances from 0 to 2. */
static float cubic_weight(float distance, float a) {
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

static int64_t offset_of(const ow_resize_table_with *with, float pixel) {
    int64_t last = with->size - 1;
    return (pixel >= (float)last ? last : pixel > 0 ? (int64_t)pixel : 0) * with->stride;
}

static void filter_taps(const ow_resize_table_with *with, float place, int64_t *offsets,
                        float *weights) {
    float low = floorf(place), total = 0, squeeze = with->is_smoothing ? fminf(with->scale, 1) : 1;
    for (int64_t tap = 0; tap < with->taps; tap++) {
        float step = (float)(tap + 1 - with->taps / 2), pixel = low + step;
        float distance = fabsf(place - low - step) * squeeze;
        int is_left_out = with->exclude_outside && (pixel < 0 || pixel >= (float)with->size);
        float weight = 1 - distance;
        if (with->width == 4) weight = cubic_weight(distance, with->cubic_coefficient);
        offsets[tap] = offset_of(with, pixel);
        total += weights[tap] = is_left_out || 2 * distance >= with->width ? 0 : weight;
    }
    if (!with->exclude_outside && !with->is_smoothing) return;
    for (int64_t tap = 0; tap < with->taps; tap++) weights[tap] /= total;
}

void ow_resize_table(ow_run *run, const ow_resize_table_with *with) {
    for (int64_t i = 0; i < with->count; i++) {
        float place = place_of(with, (float)i);
        if (with->width == 1) {
            with->offsets[i] = offset_of(with, rounded(with->rounding, place));
        } else if (with->width == 2 && !with->is_smoothing) {
            place = fmaxf(0, fminf(place, (float)(with->size - 1)));
            float low = floorf(place), part = low < (float)(with->size - 1) ? place - low : 0.5f;
            with->offsets[2 * i] = offset_of(with, low);
            with->offsets[2 * i + 1] = offset_of(with, low + 1);
            with->weights[2 * i] = 1 - part, with->weights[2 * i + 1] = part;
        } else {
            int64_t first = with->taps * i;
            filter_taps(with, place, with->offsets + first, with->weights + first);
        }
    }
}
