/* Strided copies. The last axis should be the target's innermost. */
#include "kernels/vector.h"
#include "kernels/walk.h"

/* A plane is copied in pieces of about this many elements, so that threads can share it. */
#define PIECE 16384

typedef struct {
    int64_t size, to, from;
} axis;

/* Planes of `rows` by `columns`, at each index of the other axes. */
typedef struct {
    char *target;
    const char *source;
    int64_t bytes, rank, shape[OW_MOST_AXES], to[OW_MOST_AXES], from[OW_MOST_AXES];
    axis rows, columns;
    int64_t piece_rows, piece_columns;
} plan;

#define COPY_ELEMENTS(type)                                          \
    for (int64_t r = 0; r < rows.size; r++) {                        \
        type *to = (type *)target + r * rows.to;                     \
        const type *from = (const type *)source + r * rows.from;     \
        if (columns.to == 1 && columns.from == 0) {                  \
            const type same = *from;                                 \
            for (int64_t c = 0; c < columns.size; c++) to[c] = same; \
        } else {                                                     \
            for (int64_t c = 0; c < columns.size; c++)               \
                to[c * columns.to] = from[c * columns.from];         \
        }                                                            \
    }

static void transpose(float *target, const float *source, axis rows, axis columns) {
    for (int64_t r = 0; r < rows.size; r += OW_LANES) {
        for (int64_t c = 0; c < columns.size; c += OW_LANES) {
            float *to = target + r * rows.to + c;
            const float *from = source + c * columns.from + r;
            int high = (int)ow_min(OW_LANES, rows.size - r);
            int wide = (int)ow_min(OW_LANES, columns.size - c);
            if (high == OW_LANES && wide == OW_LANES) {
                ow_transpose_tile(to, rows.to, OW_LANES, from, columns.from, OW_LANES, OW_LANES);
            } else {
                ow_transpose_tile(to, rows.to, wide, from, columns.from, wide, high);
            }
        }
    }
}

static void copy_short_rows(float *target, const float *source, axis rows, int64_t length) {
    for (int64_t r = 0; r < rows.size; r++, target += rows.to, source += rows.from) {
        int64_t c = 0;
        for (; c + OW_LANES < length; c += OW_LANES) ow_store(target + c, ow_load(source + c));
        ow_store_first(target + c, ow_load_first(source + c, (int)(length - c)), (int)(length - c));
    }
}

static void copy_plane(int64_t bytes, char *target, const char *source, axis rows, axis columns) {
    if (columns.to == 1 && columns.from == 1) {
        if (bytes == 4 && columns.size <= 256) {
            return copy_short_rows((float *)target, (const float *)source, rows, columns.size);
        }
        for (int64_t r = 0; r < rows.size; r++) {
            memcpy(target + r * rows.to * bytes, source + r * rows.from * bytes,
                   columns.size * bytes);
        }
        return;
    }
    if (bytes == 4 && columns.to == 1 && rows.from == 1 && ow_min(rows.size, columns.size) >= 4) {
        return transpose((float *)target, (const float *)source, rows, columns);
    }
    if (columns.size < 8 && rows.size > columns.size) {
        axis longer = rows;
        rows = columns, columns = longer;
    }
    if (bytes == 1) COPY_ELEMENTS(uint8_t)
    if (bytes == 2) COPY_ELEMENTS(uint16_t)
    if (bytes == 4) COPY_ELEMENTS(uint32_t)
    if (bytes == 8) COPY_ELEMENTS(uint64_t)
}

static void copy_pieces(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    int64_t across = ow_ceil_divide(p->columns.size, p->piece_columns);
    int64_t per_plane = across * ow_ceil_divide(p->rows.size, p->piece_rows);
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t plane = piece / per_plane, within = piece % per_plane;
        int64_t r = within / across * p->piece_rows, c = within % across * p->piece_columns;
        axis rows = p->rows, columns = p->columns;
        rows.size = ow_min(p->piece_rows, rows.size - r);
        columns.size = ow_min(p->piece_columns, columns.size - c);
        int64_t to = ow_offset(p->rank, p->shape, p->to, plane) + r * rows.to + c * columns.to;
        int64_t from = ow_offset(p->rank, p->shape, p->from, plane);
        from += r * rows.from + c * columns.from;
        copy_plane(p->bytes, p->target + to * p->bytes, p->source + from * p->bytes, rows, columns);
    }
}

void ow_copy(ow_run *run, int64_t element_bytes, int rank, const int64_t *shape, void *target,
             const int64_t *target_strides, const void *source, const int64_t *source_strides) {
    axis axes[OW_MOST_AXES + 2] = {{1, 0, 0}, {1, 1, 1}};
    int count = 2;
    for (int i = 0; i < rank; i++) {
        axis next = {shape[i], target_strides[i], source_strides[i]}, last = axes[count - 1];
        if (next.size == 0) return;
        if (next.size == 1) continue;
        if (last.size == 1 ||
            (last.to == next.to * next.size && last.from == next.from * next.size)) {
            next.size *= last.size, count--;
        }
        axes[count++] = next;
    }
    plan p = {.target = target, .source = source, .bytes = element_bytes};
    p.columns = axes[--count];
    int rows = count - 1, is_transposed = 0;
    for (int i = 0; i < count && p.columns.from != 1 && p.columns.from != 0; i++) {
        if (axes[i].from == 1) rows = i, is_transposed = 1;
    }
    p.rows = axes[rows];
    for (int i = 0; i < count; i++) {
        if (i == rows || axes[i].size == 1) continue;
        p.shape[p.rank] = axes[i].size, p.to[p.rank] = axes[i].to, p.from[p.rank++] = axes[i].from;
    }
    p.piece_columns = ow_min(p.columns.size, is_transposed ? 64 : PIECE);
    p.piece_rows = is_transposed ? 128 : PIECE / p.piece_columns;
    int64_t planes = ow_volume(p.rank, p.shape);
    int64_t pieces = planes * ow_ceil_divide(p.rows.size, p.piece_rows) *
                     ow_ceil_divide(p.columns.size, p.piece_columns);
    ow_parallel(run, copy_pieces, &p, pieces, 1, planes * p.rows.size * p.columns.size / 2);
}
