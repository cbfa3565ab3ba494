#include "kernels/formats.h"

#include "kernels/blocks.h"

enum { FLOAT16, BFLOAT16, INT8, INT4 };

#define VECTORS (OW_STRIP / OW_LANES)
#define HAS_BLOCKS(FORMAT) (FORMAT == INT8 || FORMAT == INT4)
#define UNIT_BYTES(FORMAT) (OW_STRIP * (FORMAT == INT4 ? 4 : FORMAT == INT8 ? 8 : 16))

OW_INLINE ow_vector load_brain_floats(const uint16_t *at) {
#if OW_LANES == 16
    const ow_words wide = (ow_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)at));
#elif OW_LANES == 8
    const ow_words wide = (ow_words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)at));
#else
    const ow_words wide = {at[0], at[1], at[2], at[3]};
#endif
    return (ow_vector)(wide << 16);
}

/* Vector `v` of row `k` of a unit, before its scale. */
OW_INLINE ow_vector decoded(const int FORMAT, const char *unit, int k, int v, ow_integers zeros) {
    const uint16_t *halves = (const uint16_t *)unit + k * OW_STRIP + v * OW_LANES;
    if (FORMAT == FLOAT16) return ow_load_halves(halves);
    if (FORMAT == BFLOAT16) return load_brain_floats(halves);
    const char *quads = unit + 4 * (v * OW_LANES + (FORMAT == INT8 ? k / 4 * OW_STRIP : 0));
    const ow_integers byte = ow_signed_byte(ow_load_integers(quads), k % 4);
    return ow_to_floats((FORMAT == INT8 ? byte : (k < 4 ? byte : byte >> 4) & 15) - zeros);
}

OW_INLINE ow_integers zeros_at(const int FORMAT, const ow_packed *w, int64_t at) {
    const ow_integers stored_above = (ow_integers){0} + (FORMAT == INT4 ? 8 : 0);
    return stored_above + (w->zeros ? ow_load_signed_bytes(w->zeros + at) : (ow_integers){0});
}

OW_INLINE void decode(const int FORMAT, float *to, const ow_packed *w, int64_t strip, int64_t first,
                      int64_t count) {
    const char *unit = w->data;
    unit += (strip * w->depth + first) / OW_UNIT * UNIT_BYTES(FORMAT);
    const int64_t block = HAS_BLOCKS(FORMAT) ? w->block : w->depth, end = first + count;
    while (first < end) {
        const int64_t stop = ow_min(end, (first / block + 1) * block);
        ow_vector scales[VECTORS] = {0};
        ow_integers zeros[VECTORS] = {0};
        OW_UNROLLED for (int v = 0; v < VECTORS * HAS_BLOCKS(FORMAT); v++) {
            const int64_t at = ow_block_at(w, strip, first / block) + v * OW_LANES;
            scales[v] = ow_load_scales(w, at), zeros[v] = zeros_at(FORMAT, w, at);
        }
        for (; first < stop; first += OW_UNIT, unit += UNIT_BYTES(FORMAT)) {
            OW_UNROLLED for (int i = 0; i < OW_UNIT * VECTORS; i++, to += OW_LANES) {
                const int v = i % VECTORS;
                const ow_vector row = decoded(FORMAT, unit, i / VECTORS, v, zeros[v]);
                ow_store(to, HAS_BLOCKS(FORMAT) ? row * scales[v] : row);
            }
        }
    }
}

/* Blocks without scales only keep long sums precise. */
OW_INLINE void multiply_row(const int FORMAT, float *sums, const float *a, int64_t depth,
                            const ow_packed *w, int64_t strip) {
    const int CHAINS = 4 / VECTORS;
    const char *unit = (const char *)w->data + strip * w->depth / OW_UNIT * UNIT_BYTES(FORMAT);
    const int64_t block = HAS_BLOCKS(FORMAT) ? w->block : 1024;
    int64_t at = HAS_BLOCKS(FORMAT) ? ow_block_at(w, strip, 0) : 0;
    ow_vector totals[VECTORS] = {0};
    for (int64_t k = 0; k < depth; at += OW_STRIP) {
        ow_vector parts[4] = {0};
        ow_integers zeros[VECTORS] = {0};
        OW_UNROLLED for (int v = 0; v < VECTORS * HAS_BLOCKS(FORMAT); v++) {
            zeros[v] = zeros_at(FORMAT, w, at + v * OW_LANES);
        }
        for (int64_t stop = ow_min(depth, k + block); k < stop; k += OW_UNIT) {
            float last[OW_UNIT];
            const float *x = a + k;
            if (k + OW_UNIT > depth) x = memcpy(memset(last, 0, sizeof last), x, 4 * (depth - k));
            OW_UNROLLED for (int line = 0; line < UNIT_BYTES(FORMAT); line += 64) {
                __builtin_prefetch(unit + OW_FETCH_AHEAD + line, 0, 2);
            }
            OW_UNROLLED for (int i = 0; i < OW_UNIT * VECTORS; i++) {
                const ow_vector row = decoded(FORMAT, unit, i / VECTORS, i % VECTORS, zeros[i % VECTORS]);
                parts[i % 4] = ow_vfma(ow_splat(x[i / VECTORS]), row, parts[i % 4]);
            }
            unit += UNIT_BYTES(FORMAT);
        }
        OW_UNROLLED for (int v = 0; v < VECTORS; v++) {
            OW_UNROLLED for (int c = 1; c < CHAINS; c++) parts[v] += parts[c * VECTORS + v];
            if (HAS_BLOCKS(FORMAT)) parts[v] *= ow_load_scales(w, at + v * OW_LANES);
            totals[v] += parts[v];
        }
    }
    OW_UNROLLED for (int v = 0; v < VECTORS; v++) ow_store(sums + v * OW_LANES, totals[v]);
}

#define FORMAT(name, KIND)                                                                       \
    static void decode_##name(float *to, const ow_packed *w, int64_t strip, int64_t first,       \
                              int64_t count) {                                                   \
        decode(KIND, to, w, strip, first, count);                                                \
    }                                                                                            \
    static void multiply_##name(float *sums, const float *a, int64_t depth, const ow_packed *w,  \
                                int64_t strip) {                                                 \
        multiply_row(KIND, sums, a, depth, w, strip);                                            \
    }                                                                                            \
    const ow_format ow_##name = {decode_##name, multiply_##name};

FORMAT(float16, FLOAT16) FORMAT(bfloat16, BFLOAT16) FORMAT(int8, INT8) FORMAT(int4, INT4)

#define GATHERED_DEPTH 64

static void gather(const void *context, int64_t begin, int64_t end, int worker) {
    const ow_gather_columns_with *g = context;
    const ow_packed *w = g->weights;
    _Alignas(64) float room[GATHERED_DEPTH * OW_STRIP];
    for (int64_t i = begin; i < end; i++) {
        const int64_t column = g->indices[i] + (g->indices[i] < 0 ? g->columns : 0);
        const int64_t strip = column / OW_STRIP;
        for (int64_t first = 0; first < g->depth; first += GATHERED_DEPTH) {
            const int64_t count = ow_min(GATHERED_DEPTH, g->depth - first);
            const float *rows = room;
            if (w->format) w->format->decode(room, w, strip, first, ow_rounded_up(count, OW_UNIT));
            else rows = (const float *)w->data + (strip * w->depth + first) * OW_STRIP;
            float *y = g->y + i * g->depth + first;
            for (int64_t k = 0; k < count; k++) y[k] = rows[k * OW_STRIP + column % OW_STRIP];
        }
    }
}

void ow_gather_columns(ow_run *run, const ow_gather_columns_with *w) {
    ow_parallel(run, gather, w, w->count, 1, w->count * w->depth * 4);
}
