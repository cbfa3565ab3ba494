/* Each block is read twice while it is cached: for its mean, and for the squares around that.
 * Blocks are merged in double precision, so that a large mean or length costs no digits. */
#include "kernels/moments.h"

#include "kernels/vector.h"

#define BLOCK_FLOATS 4096

typedef struct {
    double count, mean, squares;
} summary;

static inline void merge(summary *into, summary more) {
    double count = into->count + more.count, gap = more.mean - into->mean;
    double share = into->count ? more.count / count : 1;
    *into = (summary){count, into->mean + gap * share,
                      into->squares + more.squares +
                          (into->count ? gap * gap * into->count * share : 0)};
}

static inline void conclude(const ow_moments_with *w, summary s, int64_t first, int64_t count) {
    double variance = s.squares / s.count;
    float inverse = 1.0f / sqrtf((float)(variance + w->epsilon));
    for (int64_t i = first; i < first + count; i++) {
        w->mean[i] = (float)s.mean, w->inverse[i] = inverse;
    }
}

/* Of `count` vectors that lie `step` apart: the sum of their gaps to `center`, or of squares. */
OW_INLINE ow_vector sum_around(const int SQUARED, const float *x, int64_t count, int64_t step,
                               int lanes, ow_vector center) {
    ow_vector sums[4] = {{0}};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        OW_UNROLLED for (int j = 0; j < 4; j++) {
            ow_vector gap = ow_load_first(x + (i + j) * step, lanes) - center;
            sums[j] = SQUARED ? ow_vfma(gap, gap, sums[j]) : sums[j] + gap;
        }
    }
    for (; i < count; i++) {
        ow_vector gap = ow_load_first(x + i * step, lanes) - center;
        sums[0] = SQUARED ? ow_vfma(gap, gap, sums[0]) : sums[0] + gap;
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static inline summary of_block(const float *x, int64_t length) {
    int64_t vectors = length / OW_LANES;
    int lanes = (int)(length % OW_LANES);
    ow_vector last = ow_load_first(x + length - lanes, lanes), zero = ow_splat(0);
    ow_mask used = ow_first_lanes(lanes);
    ow_vector sums = sum_around(0, x, vectors, OW_LANES, OW_LANES, ow_splat(x[0]));
    float mean = x[0] + ow_lane_sum(sums + ow_select(used, last - x[0], zero)) / (float)length;
    ow_vector gap = ow_select(used, last - mean, zero);
    sums = ow_vfma(gap, gap, sum_around(1, x, vectors, OW_LANES, OW_LANES, ow_splat(mean)));
    return (summary){(double)length, mean, ow_lane_sum(sums)};
}

static void summarize_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_moments_with *w = context;
    const int64_t length = w->length * w->channels;
    for (int64_t row = begin; row < end; row++) {
        const float *x = w->x + row * length;
        summary s = of_block(x, ow_min(BLOCK_FLOATS, length));
        for (int64_t at = BLOCK_FLOATS; at < length; at += BLOCK_FLOATS) {
            merge(&s, of_block(x + at, ow_min(BLOCK_FLOATS, length - at)));
        }
        conclude(w, s, row * w->channels, w->channels);
    }
}

/* Each image is cut into parts, whose number does not depend on that of the threads. */
typedef struct {
    const ow_moments_with *with;
    summary *found; /* [batch][parts][channels] */
    int64_t parts, part_length;
} plan;

static void summarize_parts(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const int64_t channels = p->with->channels, length = p->with->length;
    const int64_t block = ow_max(64, BLOCK_FLOATS / channels);
    for (int64_t item = begin; item < end; item++) {
        summary *found = p->found + item * channels;
        memset(found, 0, channels * sizeof *found);
        int64_t first = item % p->parts * p->part_length;
        int64_t stop = ow_min(length, first + p->part_length);
        for (int64_t at = first; at < stop; at += block) {
            int64_t count = ow_min(block, stop - at);
            const double before = (double)(at - first), share = count / (before + count);
            for (int64_t c = 0; c < channels; c += OW_LANES) {
                const float *x = p->with->x + (item / p->parts * length + at) * channels + c;
                int lanes = (int)ow_min(OW_LANES, channels - c);
                ow_vector mean = ow_load_first(x, lanes);
                mean += sum_around(0, x, count, channels, lanes, mean) / (float)count;
                ow_vector squares = sum_around(1, x, count, channels, lanes, mean);
                for (int i = 0; i < lanes; i++) {
                    summary *s = found + c + i;
                    double gap = mean[i] - s->mean;
                    s->count = before + count, s->mean += gap * share;
                    s->squares += squares[i] + gap * gap * before * share;
                }
            }
        }
    }
}

void ow_moments(ow_run *run, const ow_moments_with *w) {
    int64_t cost = w->batch * w->length * w->channels / 3;
    if (!w->length || !w->channels) {
        for (int64_t i = 0; i < w->batch * w->channels; i++) w->mean[i] = w->inverse[i] = NAN;
        return;
    }
    if (w->groups == 1) return ow_parallel(run, summarize_rows, w, w->batch, 1, cost);
    plan p = {.with = w, .parts = ow_min(16, ow_ceil_divide(w->length, 1024))};
    p.part_length = ow_ceil_divide(w->length, p.parts);
    const int64_t shape[] = {w->batch, p.parts, w->channels};
    p.found = ow_take(run, 0, sizeof(summary), 3, shape);
    ow_parallel(run, summarize_parts, &p, w->batch * p.parts, 1, cost);
    const int64_t members = w->channels / w->groups;
    for (int64_t image = 0; image < w->batch; image++) {
        for (int64_t first = 0; first < w->channels; first += members) {
            summary s = {0};
            for (int64_t part = 0; part < p.parts; part++) {
                const summary *found = p.found + (image * p.parts + part) * w->channels + first;
                for (int64_t i = 0; i < members; i++) merge(&s, found[i]);
            }
            conclude(w, s, image * w->channels + first, members);
        }
    }
}
