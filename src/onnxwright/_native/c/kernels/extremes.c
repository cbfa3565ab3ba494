#include "kernels/extremes.h"

#include "kernels/vector.h"

typedef struct {
    const float *x;
    float (*found)[2]; /* For each worker, the greatest of the negated floats and of themselves. */
} plan;

static void search(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    ow_vector below[4] = {0}, above[4] = {0};
    for (; begin + 4 * OW_LANES <= end; begin += 4 * OW_LANES) {
        OW_UNROLLED for (int i = 0; i < 4; i++) {
            const ow_vector v = ow_load(p->x + begin + i * OW_LANES);
            below[i] = ow_vmax(-v, below[i]), above[i] = ow_vmax(v, above[i]);
        }
    }
    for (; begin < end; begin += OW_LANES) {
        const ow_vector v = ow_load_first(p->x + begin, (int)ow_min(OW_LANES, end - begin));
        below[0] = ow_vmax(-v, below[0]), above[0] = ow_vmax(v, above[0]);
    }
    OW_UNROLLED for (int side = 0; side < 2; side++) {
        const ow_vector *v = side ? above : below;
        const float peak = ow_lane_max(ow_vmax(ow_vmax(v[0], v[1]), ow_vmax(v[2], v[3])));
        if (peak > p->found[worker][side]) p->found[worker][side] = peak;
    }
}

void ow_extremes(ow_run *run, const ow_extremes_with *w) {
    plan p = {w->x, ow_take(run, 0, sizeof *p.found, 1, (const int64_t[]){run->threads})};
    memset(p.found, 0, run->threads * sizeof *p.found);
    ow_parallel(run, search, &p, w->count, 256, w->count / 8);
    *w->low = *w->high = 0;
    for (int worker = 0; worker < run->threads; worker++) {
        if (-p.found[worker][0] < *w->low) *w->low = -p.found[worker][0];
        if (p.found[worker][1] > *w->high) *w->high = p.found[worker][1];
    }
}
