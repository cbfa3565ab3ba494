#include "kernels/product.h"

#include "kernels/multiply.h"
#include "kernels/walk.h"

/* The more weights there are, the more it costs to read them again for each block. */
static int64_t block_rows(int64_t rows, int64_t row_floats, int64_t weights, int64_t least_blocks) {
    int64_t floats = ow_min(OW_CACHED_FLOATS, 4096 + 2 * weights);
    int64_t least = weights > OW_CACHED_FLOATS ? 132 : 48;
    int64_t most =
        ow_min(OW_MOST_BLOCK_ROWS, ow_max(least, floats / ow_max(row_floats, 1) / 24 * 24));
    int64_t blocks = ow_ceil_divide(ow_ceil_divide(rows, most), least_blocks) * least_blocks;
    int64_t unit = most < 132 || most == OW_MOST_BLOCK_ROWS ? 24 : 6;
    return ow_ceil_divide(ow_ceil_divide(rows, blocks), unit) * unit;
}

typedef struct {
    const ow_product_with *with;
    const int64_t *taps;
    int64_t tap_count, rows, block_rows, blocks, part_columns;
} plan;

static void multiply_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_product_with *w = p->with;
    int64_t a_rows[OW_MOST_BLOCK_ROWS], c_rows[OW_MOST_BLOCK_ROWS];
    int64_t depth = p->tap_count * w->run, width = w->groups * w->columns;
    for (int64_t item = begin; item < end; item++) {
        int64_t first = item % p->blocks * p->block_rows,
                column = item / p->blocks * p->part_columns;
        int64_t rows = ow_min(p->block_rows, p->rows - first);
        ow_offsets(a_rows, w->rank, w->rows, w->a_strides, first, rows);
        ow_offsets(c_rows, w->rank, w->rows, w->c_strides, first, rows);
        for (int64_t group = 0; group < w->groups; group++) {
            ow_multiply(&(ow_block){
                .a = w->a + group * w->run,
                .c = w->c + group * w->columns + column,
                .a_rows = a_rows,
                .c_rows = c_rows,
                .taps = p->taps,
                .rows = rows,
                .tap_count = p->tap_count,
                .run = w->run,
                .weights = w->weights + (group * ow_packed_width(w->columns) + column) * depth,
                .bias = w->bias ? w->bias + group * w->columns + column : NULL,
                .columns = ow_min(p->part_columns, w->columns - column),
                .all_columns = w->columns,
            });
        }
        if (p->part_columns >= w->columns) {
            ow_finish_range(w->finish, first * width, (first + rows) * width);
        }
    }
}

void ow_product(ow_run *run, const ow_product_with *w) {
    plan p = {.with = w, .rows = ow_volume(w->rank, w->rows), .part_columns = w->columns};
    int64_t width = w->groups * w->columns;
    if (!p.rows || !width) return;
    p.tap_count = ow_volume(w->tap_rank, w->taps);
    int64_t *taps = ow_take(run, 0, sizeof *taps, 1, &p.tap_count);
    ow_offsets(taps, w->tap_rank, w->taps, w->tap_strides, 0, p.tap_count);
    p.taps = taps;
    int64_t weights = p.tap_count * w->run * w->groups * ow_packed_width(w->columns);
    /* With few rows, threads share out the weights instead. */
    int by_columns = run->threads > 1 && p.rows < w->columns / 2 && w->columns > OW_PANEL;
    if (by_columns) {
        p.part_columns = ow_ceil_divide(w->columns, OW_PANEL * run->threads) * OW_PANEL;
    }
    int64_t row_floats = w->groups * w->run * ow_min(p.tap_count, 2) + width;
    p.block_rows = block_rows(p.rows, row_floats, weights, by_columns ? 1 : run->threads);
    p.blocks = ow_ceil_divide(p.rows, p.block_rows);
    int64_t items = p.blocks * ow_ceil_divide(w->columns, p.part_columns);
    ow_parallel(run, multiply_blocks, &p, items, 1, (p.rows + 3) * weights / (2 * OW_LANES));
    if (p.part_columns < w->columns && w->finish.task) {
        ow_parallel(run, w->finish.task, w->finish.context, p.rows * width, width, p.rows * width);
    }
}

typedef struct {
    const ow_batched_product_with *with;
    float *packed;
    int64_t packed_floats, block_rows, blocks;
} batched_plan;

static void multiply_matrices(const void *context, int64_t begin, int64_t end, int worker) {
    const batched_plan *p = context;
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
        ow_multiply_rows(c, c_step, a, a_step, rows, b.packed, w->depth, w->columns);
        first += index * w->rows;
        ow_finish_range(w->finish, first * w->columns, (first + rows) * w->columns);
    }
}

void ow_batched_product(ow_run *run, const ow_batched_product_with *w) {
    int64_t matrices = ow_volume(w->rank, w->batch), width = ow_packed_width(w->columns);
    if (!matrices || !w->rows || !w->columns) return;
    batched_plan p = {.with = w, .packed_floats = w->depth * width};
    p.packed = ow_take(run, 0, sizeof(float), 3, (const int64_t[]){run->threads, w->depth, width});
    int are_few = matrices < 2 * run->threads;
    p.block_rows =
        block_rows(w->rows, w->depth + width, p.packed_floats, are_few ? run->threads : 1);
    p.blocks = ow_ceil_divide(w->rows, p.block_rows);
    int64_t cost = matrices * (w->rows + 8) * p.packed_floats / (2 * OW_LANES);
    ow_parallel(run, multiply_matrices, &p, matrices * p.blocks, are_few ? 1 : p.blocks, cost);
}

void ow_pack(ow_run *run, const ow_pack_with *w) {
    for (int64_t group = 0; group < w->groups; group++) {
        ow_pack_panels(w->packed + group * w->depth * ow_packed_width(w->columns),
                       w->matrices + group * w->strides[0], w->depth, w->columns, w->strides[1],
                       w->strides[2]);
    }
}
