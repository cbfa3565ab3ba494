#include "kernels/batched.h"

#include "kernels/multiply.h"
#include "kernels/product.h"
#include "kernels/walk.h"

typedef struct {
    const ow_batched_product_with *with;
    float *packed;
    int64_t packed_floats, block_rows, blocks;
} plan;

static void multiply_matrices(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_batched_product_with *w = p->with;
    const int64_t rank = w->rank, a_step = w->a_strides[rank], c_step = w->c_strides[rank];
    ow_packing b = {p->packed + worker * p->packed_floats, w->depth, w->columns,
                    w->b_strides + rank};
    for (int64_t item = begin; item < end; item++) {
        int64_t index = item / p->blocks, first = item % p->blocks * p->block_rows;
        int64_t rows = ow_min(p->block_rows, w->rows - first);
        const float *a = w->a + ow_offset(rank, w->batch, w->a_strides, index) + first * a_step;
        float *c = w->c + ow_offset(rank, w->batch, w->c_strides, index) + first * c_step;
        ow_pack_once(&b, w->b + ow_offset(rank, w->batch, w->b_strides, index));
        ow_multiply_rows(c, c_step, a, a_step, rows, b.packed, w->depth, w->depth, w->columns);
        first += index * w->rows;
        ow_finish_range(w->finish, first * w->columns, (first + rows) * w->columns, c);
    }
}

void ow_batched_product(ow_run *run, const ow_batched_product_with *w) {
    int64_t matrices = ow_volume(w->rank, w->batch), width = ow_packed_width(w->columns);
    if (!matrices || !w->rows || !w->columns) return;
    plan p = {.with = w, .packed_floats = w->depth * width};
    p.packed = ow_take(run, 0, sizeof(float), 3, (const int64_t[]){run->threads, w->depth, width});
    int are_few = matrices < 2 * run->threads;
    p.block_rows =
        ow_block_rows(w->rows, w->depth + width, p.packed_floats, are_few ? run->threads : 1);
    p.blocks = ow_ceil_divide(w->rows, p.block_rows);
    int64_t cost = matrices * (w->rows + 8) * p.packed_floats / (2 * OW_LANES);
    ow_parallel(run, multiply_matrices, &p, matrices * p.blocks, are_few ? 1 : p.blocks, cost);
}

void ow_pack(ow_run *run, const ow_pack_with *w) {
    for (int64_t group = 0; group < w->groups; group++) {
        ow_pack_strips(w->packed + group * w->depth * ow_packed_width(w->columns),
                       w->matrices + group * w->strides[0], w->depth, w->columns, w->strides[1],
                       w->strides[2]);
    }
}
