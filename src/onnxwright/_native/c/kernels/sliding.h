/* The body of the kernels in `window.h`, for inputs of the type `element`. `load(zero, at, lanes)`
 * gives them as floats, and IS_SCALED says whether results are multiplied by `scales`. */

#define MOST_PIXELS 8
#define SEGMENT_FLOATS 8192

typedef struct {
    ow_vector scale, bias;
} ending;

OW_INLINE ending ending_at(const ow_window_with *w, int64_t channel, int lanes) {
    return (ending){IS_SCALED ? ow_load_first(w->scales + channel, lanes) : ow_splat(1),
                    w->bias ? ow_load_first(w->bias + channel, lanes) : ow_splat(-0.0f)};
}

OW_INLINE ow_vector concluded(ending end, ow_vector v) {
    return (IS_SCALED ? v * end.scale : v) + end.bias;
}

/* The taps of one axis that lie inside the input. `counted` is what a mean divides by. */
typedef struct {
    int64_t start, first, stop, counted;
} span;

static span span_at(const ow_window_with *w, int axis, int64_t position) {
    int64_t start = position * w->strides[axis] - w->before[axis], gap = w->dilations[axis];
    int64_t room = w->sizes[axis] - start, padded = room + w->after[axis];
    span s = {start, 0, w->kernel[axis], w->kernel[axis]};
    if (start < 0) s.first = ow_ceil_divide(-start, gap);
    if (room <= (s.stop - 1) * gap) s.stop = ow_ceil_divide(ow_max(room, 0), gap);
    if (padded <= (s.counted - 1) * gap) s.counted = ow_ceil_divide(ow_max(padded, 0), gap);
    if (w->kind != OW_MEAN_WITH_PADDING) s.counted = ow_max(s.stop - s.first, 0);
    return s;
}

/* One vector of channels, for neighbours along the last axis that use the same taps. */
OW_INLINE void reduce(const int KIND, const int PIXELS, const ow_window_with *w, const element *x,
                      float *y, const span *spans, int64_t channel, int lanes) {
    const int64_t channels = w->channels, *strides = w->x_strides + 1;
    const int64_t next = w->strides[2] * strides[2], gap = w->dilations[2] * strides[2];
    const ow_vector zero = ow_splat((float)w->zero);
    ow_vector sums[MOST_PIXELS], initial = ow_splat(KIND == OW_MAXIMUM ? -INFINITY : 0);
    OW_UNROLLED for (int p = 0; p < PIXELS; p++) sums[p] = initial;
    for (int64_t i = spans[0].first; i < spans[0].stop; i++) {
        for (int64_t j = spans[1].first; j < spans[1].stop; j++) {
            const element *at = x + channel + (spans[0].start + i * w->dilations[0]) * strides[0] +
                              (spans[1].start + j * w->dilations[1]) * strides[1] +
                              spans[2].start * strides[2] + spans[2].first * gap;
            int64_t tap = ((i * w->kernel[1] + j) * w->kernel[2] + spans[2].first) * channels;
            for (int64_t k = spans[2].first; k < spans[2].stop; k++, at += gap, tap += channels) {
                ow_vector weight = initial;
                if (KIND == OW_WEIGHTED_SUM) {
                    weight = ow_load_first(w->weights + tap + channel, lanes);
                }
                OW_UNROLLED for (int p = 0; p < PIXELS; p++) {
                    ow_vector v = load(zero, at + p * next, lanes);
                    sums[p] = KIND == OW_WEIGHTED_SUM ? ow_vfma(v, weight, sums[p])
                              : KIND == OW_MAXIMUM    ? ow_vmax(v, sums[p])
                                                      : sums[p] + v;
                }
            }
        }
    }
    const ending end = ending_at(w, channel, lanes);
    float count = (float)ow_max(spans[0].counted * spans[1].counted * spans[2].counted, 1);
    OW_UNROLLED for (int p = 0; p < PIXELS; p++) {
        ow_vector result = KIND == OW_MEAN ? sums[p] / count : sums[p];
        ow_store_first(y + p * channels + channel, concluded(end, result), lanes);
    }
}

OW_INLINE void reduce_channels(const int KIND, const int PIXELS, const ow_window_with *w,
                               const element *x, float *y, const span *spans) {
    int64_t channel = 0;
    for (; channel + OW_LANES <= w->channels; channel += OW_LANES) {
        reduce(KIND, PIXELS, w, x, y, spans, channel, OW_LANES);
    }
    int lanes = (int)(w->channels - channel);
    if (lanes) reduce(KIND, PIXELS, w, x, y, spans, channel, lanes);
}

/* The usual depthwise windows load each input once for all the taps along the last axis. */
OW_INLINE void convolve(const int WIDTH, const int STRIDE, const int IS_INSIDE,
                        const ow_window_with *w, const element *x, float *y, const span *spans,
                        int pixels) {
    const int64_t channels = w->channels, across = w->x_strides[3], size = w->sizes[2];
    const int64_t down = w->x_strides[2] * w->dilations[1], start = spans[2].start;
    const int64_t deeper = w->x_strides[1] * w->dilations[0], height = w->kernel[1];
    const span planes = spans[0], rows = spans[1];
    const float *const weights = w->weights;
    const ow_vector zero = ow_splat((float)w->zero);
    x += planes.start * w->x_strides[1] + rows.start * w->x_strides[2] + start * across;
    for (int64_t c = 0; c < channels; c += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, channels - c);
        ow_vector sums[MOST_PIXELS], taps[7];
        OW_UNROLLED for (int p = 0; p < MOST_PIXELS; p++) sums[p] = ow_splat(0);
        for (int64_t i = planes.first; i < planes.stop; i++) {
            for (int64_t j = rows.first; j < rows.stop; j++) {
                const element *at = x + i * deeper + j * down + c;
                const float *weight = weights + (i * height + j) * WIDTH * channels + c;
                OW_UNROLLED for (int k = 0; k < WIDTH; k++) {
                    taps[k] = ow_load_first(weight + k * channels, lanes);
                }
                OW_UNROLLED for (int n = 0; n < (MOST_PIXELS - 1) * STRIDE + WIDTH; n++) {
                    if (IS_INSIDE || (uint64_t)(start + n) < (uint64_t)size) {
                        ow_vector v = load(zero, at, lanes);
                        OW_UNROLLED for (int p = 0; p < MOST_PIXELS; p++) {
                            const int k = n - p * STRIDE;
                            if (k >= 0 && k < WIDTH) sums[p] = ow_vfma(v, taps[k], sums[p]);
                        }
                    }
                    at += across;
                    /* Or else the compiler keeps a pointer for each input, on the stack. */
                    __asm__("" : "+r"(at));
                }
            }
        }
        const ending end = ending_at(w, c, lanes);
        OW_UNROLLED for (int p = 0; p < MOST_PIXELS; p++) {
            if (!IS_INSIDE && p >= pixels) break;
            ow_store_first(y + p * channels + c, concluded(end, sums[p]), lanes);
        }
    }
}

typedef void convolver(const ow_window_with *w, const element *x, float *y, const span *spans,
                       int pixels, int is_inside);

#define CONVOLVER(WIDTH, STRIDE)                                                               \
    static void convolve_##WIDTH##_##STRIDE(const ow_window_with *w, const element *x, float *y, \
                                            const span *spans, int pixels, int is_inside) {    \
        if (is_inside) convolve(WIDTH, STRIDE, 1, w, x, y, spans, pixels);                     \
        else convolve(WIDTH, STRIDE, 0, w, x, y, spans, pixels);                               \
    }

CONVOLVER(3, 1) CONVOLVER(3, 2) CONVOLVER(5, 1) CONVOLVER(5, 2) CONVOLVER(7, 1)

static convolver *convolver_for(const ow_window_with *w) {
    static convolver *const known[8][3] = {
        [3] = {NULL, convolve_3_1, convolve_3_2},
        [5] = {NULL, convolve_5_1, convolve_5_2},
        [7] = {NULL, convolve_7_1},
    };
    int is_usual = w->dilations[2] == 1 && w->kernel[2] < 8 && w->strides[2] < 3;
    return is_usual ? known[w->kernel[2]][w->strides[2]] : NULL;
}

static int64_t segment_pixels(const ow_window_with *w) {
    return ow_ceil_divide(ow_ceil_divide(SEGMENT_FLOATS, w->channels), 64) * 64;
}

OW_INLINE void slide(const int KIND, const ow_window_with *w, int64_t begin, int64_t end,
                     float *scratch) {
    const int64_t *counts = w->counts, length = segment_pixels(w);
    const int64_t segments = ow_ceil_divide(counts[2], length);
    int64_t room = w->sizes[2] + w->before[2] - (w->kernel[2] - 1) * w->dilations[2] - 1;
    int64_t inside_until = ow_floor_divide(room, w->strides[2]) + 1;
    convolver *const usual = KIND == OW_WEIGHTED_SUM ? convolver_for(w) : NULL;
    for (int64_t item = begin; item < end; item++) {
        int64_t line = item / segments, first = item % segments * length;
        int64_t stop = ow_min(counts[2], first + length), plane = line / counts[1];
        const element *x = (const element *)w->x + plane / counts[0] * w->x_strides[0];
        span spans[3] = {span_at(w, 0, plane % counts[0]), span_at(w, 1, line % counts[1])};
        const int64_t base = (line * counts[2] + first) * w->channels;
        float *const segment = w->y ? w->y + base : scratch;
        for (int64_t at = first; at < stop;) {
            float *y = segment + (at - first) * w->channels;
            spans[2] = span_at(w, 2, at);
            int64_t alike = spans[2].start < 0 ? 1 : ow_min(stop, inside_until) - at;
            int pixels = alike >= MOST_PIXELS ? MOST_PIXELS : alike >= 3 ? 3 : 1;
            if (usual) {
                pixels = (int)ow_min(MOST_PIXELS, stop - at);
                usual(w, x, y, spans, pixels, alike >= MOST_PIXELS);
            }
            else if (pixels == MOST_PIXELS) reduce_channels(KIND, MOST_PIXELS, w, x, y, spans);
            else if (pixels == 3) reduce_channels(KIND, 3, w, x, y, spans);
            else reduce_channels(KIND, 1, w, x, y, spans);
            at += pixels;
        }
        ow_finish_range(w->finish, base, base + (stop - first) * w->channels, segment);
    }
}

typedef struct {
    const ow_window_with *with;
    float *scratch;
} plan;

static void slide_segments(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_window_with *w = p->with;
    float *scratch = w->y ? NULL : p->scratch + worker * segment_pixels(w) * w->channels;
    if (w->kind == OW_WEIGHTED_SUM) slide(OW_WEIGHTED_SUM, w, begin, end, scratch);
    else if (w->kind == OW_MAXIMUM) slide(OW_MAXIMUM, w, begin, end, scratch);
    else slide(OW_MEAN, w, begin, end, scratch);
}

static void slide_all(ow_run *run, const ow_window_with *w) {
    int64_t lines = w->batch * w->counts[0] * w->counts[1];
    if (!lines || !w->counts[2] || !w->channels) return;
    const int64_t shape[] = {run->threads, segment_pixels(w), w->channels};
    const plan p = {w, w->y ? NULL : ow_take(run, 0, sizeof(float), 3, shape)};
    int64_t taps = w->kernel[0] * w->kernel[1] * w->kernel[2];
    int64_t cost = lines * w->counts[2] * ow_ceil_divide(w->channels, OW_LANES) * (taps + 4);
    int64_t segments = lines * ow_ceil_divide(w->counts[2], segment_pixels(w));
    ow_parallel(run, slide_segments, &p, segments, 1, cost);
}
