#include "kernels/softmax.h"

#include "kernels/vector.h"

void ow_softmax_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_softmax_with w = *(const ow_softmax_with *)context;
    const int64_t whole = (w.length - 1) / OW_LANES * OW_LANES;
    const int lanes = (int)(w.length - whole);
    for (int64_t row = begin; row < end; row++) {
        const float *x = w.x + row * w.length;
        float *y = w.y + row * w.length;
        ow_vector last = ow_load_first(x + whole, lanes);
        if (w.bias) last += ow_load_first(w.bias + whole, lanes);
        last = ow_select(ow_first_lanes(lanes), last, ow_splat(-INFINITY));
        ow_vector highest = last, other = last;
        for (int64_t i = 0; i < whole; i += OW_LANES) {
            ow_vector v = ow_load(x + i);
            if (w.bias) ow_store(y + i, v += ow_load(w.bias + i));
            /* Two chains hide the latency. */
            v = ow_vmax(v, other), other = highest, highest = v;
        }
        if (w.bias) x = y;
        const float peak = ow_lane_max(ow_vmax(other, highest));
        const ow_vector last_power = ow_vdecay(last - peak);
        ow_vector sums = last_power;
        for (int64_t i = 0; i < whole; i += OW_LANES) {
            ow_vector power = ow_vdecay(ow_load(x + i) - peak);
            if (!w.logarithmic) ow_store(y + i, power);
            sums += power;
        }
        if (w.logarithmic) {
            const float shift = logf(ow_lane_sum(sums));
            for (int64_t i = 0; i < whole; i += OW_LANES)
                ow_store(y + i, ow_load(x + i) - peak - shift);
            ow_store_first(y + whole, last - peak - shift, lanes);
        } else if (w.shares) {
            w.shares[row] = 1.0f / ow_lane_sum(sums);
            ow_store_first(y + whole, last_power, lanes);
        } else {
            const float share = 1.0f / ow_lane_sum(sums);
            for (int64_t i = 0; i < whole; i += OW_LANES) ow_store(y + i, ow_load(y + i) * share);
            ow_store_first(y + whole, last_power * share, lanes);
        }
        ow_finish_range(w.finish, row * w.length, (row + 1) * w.length, y);
    }
}

void ow_softmax(ow_run *run, const ow_softmax_with *w) {
    if (w->length) ow_parallel(run, ow_softmax_rows, w, w->rows, 1, w->rows * (w->length + 32));
}
