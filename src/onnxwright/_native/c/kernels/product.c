#include "kernels/product.h"

#include "kernels/walk.h"

/* The more weights there are, the more it costs to read them again for each block. */
int64_t ow_block_rows(int64_t rows, int64_t row_floats, int64_t weights, int64_t least_blocks) {
    int64_t floats = ow_min(OW_CACHED_FLOATS, 4096 + 2 * weights);
    int64_t least = weights > OW_CACHED_FLOATS ? 132 : 48;
    int64_t most =
        ow_min(OW_MOST_BLOCK_ROWS, ow_max(least, floats / ow_max(row_floats, 1) / 24 * 24));
    int64_t blocks = ow_rounded_up(ow_ceil_divide(rows, most), least_blocks);
    int64_t unit = most < 132 || most == OW_MOST_BLOCK_ROWS ? 24 : 6;
    return ow_rounded_up(ow_ceil_divide(rows, blocks), unit);
}

typedef struct {
    const ow_product_with *with;
    const int64_t *taps;
    float *c, *scratch; /* Without `c`, each worker has a block of the scratch space. */
    int64_t tap_count, rows, block_rows, blocks, part_columns, packed_columns;
} plan;

static void multiply_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_product_with *w = p->with;
    int64_t a_rows[OW_MOST_BLOCK_ROWS], c_rows[OW_MOST_BLOCK_ROWS];
    const int64_t width = w->groups * w->columns;
    float *const c = p->c ? p->c : p->scratch + worker * p->block_rows * width;
    for (int64_t item = begin; item < end; item++) {
        int64_t first = item % p->blocks * p->block_rows,
                column = item / p->blocks * p->part_columns;
        int64_t rows = ow_min(p->block_rows, p->rows - first);
        ow_offsets(a_rows, w->rank, w->rows, w->a_strides, first, rows);
        if (p->c) ow_offsets(c_rows, w->rank, w->rows, w->c_strides, first, rows);
        else ow_offsets(c_rows, 1, &rows, &width, 0, rows);
        for (int64_t group = 0; group < w->groups; group++) {
            const int64_t at = group * w->columns + column;
            w->multiply(&(ow_block){
                .a = (const char *)w->a + group * w->run * w->a_bytes,
                .c = c + at,
                .a_rows = a_rows,
                .c_rows = c_rows,
                .taps = p->taps,
                .rows = rows,
                .tap_count = p->tap_count,
                .run = w->run,
                .weights = w->weights,
                .first_column = group * p->packed_columns + column,
                .columns = ow_min(p->part_columns, w->columns - column),
                .all_columns = w->columns,
                .bias = w->bias ? w->bias + at : NULL,
                .scales = w->scales ? w->scales + at : NULL,
                .zero = w->zero,
            });
        }
        if (p->part_columns >= w->columns) {
            ow_finish_range(w->finish, first * width, (first + rows) * width, c + c_rows[0]);
        }
    }
}

static void finish_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    ow_finish_range(p->with->finish, begin, end, p->c + begin);
}

void ow_product(ow_run *run, const ow_product_with *w) {
    plan p = {.with = w, .c = w->c, .rows = ow_volume(w->rank, w->rows), .part_columns = w->columns};
    const int64_t width = w->groups * w->columns, panel = OW_PANEL_STRIPS * OW_STRIP;
    if (!p.rows || !width) return;
    p.tap_count = ow_volume(w->tap_rank, w->taps);
    int64_t *taps = ow_take(run, 0, sizeof *taps, 1, &p.tap_count);
    ow_offsets(taps, w->tap_rank, w->taps, w->tap_strides, 0, p.tap_count);
    p.taps = taps;
    p.packed_columns =
        w->a_bytes == 4 ? ow_packed_width(w->columns) : ow_rounded_up(w->columns, OW_STRIP);
    /* In units of four bytes, with each of which an instruction multiplies one lane. */
    const int64_t depth = ow_ceil_divide(w->run * w->a_bytes, 4);
    const int64_t weights = p.tap_count * depth * w->groups * p.packed_columns;
    /* With few rows, threads share out the weights instead. */
    const int by_columns = run->threads > 1 && p.rows < w->columns / 2 && w->columns > panel;
    if (by_columns) p.part_columns = ow_ceil_divide(w->columns, panel * run->threads) * panel;
    const int64_t row_floats = w->groups * depth * ow_min(p.tap_count, 2) + width;
    p.block_rows = ow_block_rows(p.rows, row_floats, weights, by_columns ? 1 : run->threads);
    p.blocks = ow_ceil_divide(p.rows, p.block_rows);
    if (!p.c && by_columns) p.c = ow_take(run, 1, 4, 2, (const int64_t[]){p.rows, width});
    if (!p.c) p.scratch = ow_take(run, 1, 4, 3, (const int64_t[]){run->threads, p.block_rows, width});
    int64_t items = p.blocks * ow_ceil_divide(w->columns, p.part_columns);
    ow_parallel(run, multiply_blocks, &p, items, 1, (p.rows + 7) * weights / (2 * OW_LANES));
    if (p.part_columns < w->columns && w->finish.task) {
        ow_parallel(run, finish_rows, &p, p.rows * width, width, p.rows * width);
    }
}
