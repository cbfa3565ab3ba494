#include "kernels/attention.h"

#include "kernels/multiply.h"
#include "kernels/softmax.h"
#include "kernels/walk.h"

#define BLOCK_ROWS 48

typedef struct {
    const ow_attention_with *with;
    float *packed, *scores;
    int64_t k_floats, v_floats, blocks;
} plan;

static void attend(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_attention_with *w = p->with;
    const int64_t rank = w->rank, q_step = w->q_strides[rank], y_step = w->y_strides[rank];
    float *scores = p->scores + worker * BLOCK_ROWS * w->keys;
    float *packed = p->packed + worker * (p->k_floats + p->v_floats);
    ow_packing k = {packed, w->depth, w->keys, w->k_strides + rank};
    ow_packing v = {packed + p->k_floats, w->keys, w->columns, w->v_strides + rank};
    for (int64_t item = begin; item < end; item++) {
        int64_t index = item / p->blocks, first = item % p->blocks * BLOCK_ROWS;
        int64_t rows = ow_min(BLOCK_ROWS, w->rows - first);
        int64_t start = (index * w->rows + first) * w->keys, stop = start + rows * w->keys;
        ow_pack_once(&k, w->k + ow_offset(rank, w->batch, w->k_strides, index));
        ow_pack_once(&v, w->v + ow_offset(rank, w->batch, w->v_strides, index));
        const float *q = w->q + ow_offset(rank, w->batch, w->q_strides, index) + first * q_step;
        float *y = w->y + ow_offset(rank, w->batch, w->y_strides, index) + first * y_step;
        if (w->keys) {
            ow_multiply_rows(scores, w->keys, q, q_step, rows, k.packed, w->depth, w->depth,
                             w->keys);
            ow_finish_range(w->before, start, stop, scores);
            ow_softmax_rows(&(ow_softmax_with){scores, scores, rows, w->keys}, 0, rows, worker);
            ow_finish_range(w->after, start, stop, scores);
        }
        ow_multiply_rows(y, y_step, scores, w->keys, rows, v.packed, w->keys, w->keys, w->columns);
    }
}

void ow_attention(ow_run *run, const ow_attention_with *w) {
    int64_t heads = ow_volume(w->rank, w->batch);
    if (!heads || !w->rows || !w->columns) return;
    plan p = {.with = w, .blocks = ow_ceil_divide(w->rows, BLOCK_ROWS)};
    p.k_floats = w->depth * ow_packed_width(w->keys);
    p.v_floats = w->keys * ow_packed_width(w->columns);
    const int64_t shape[] = {run->threads, p.k_floats + p.v_floats};
    p.packed = ow_take(run, 0, sizeof(float), 2, shape);
    p.scores = ow_take(run, 1, sizeof(float), 3, (const int64_t[]){run->threads, BLOCK_ROWS, w->keys});
    int64_t cost = heads * (w->rows + 8) * (shape[1] / (2 * OW_LANES) + w->keys + 32);
    ow_parallel(run, attend, &p, heads * p.blocks, heads < 2 * run->threads ? 1 : p.blocks, cost);
}
