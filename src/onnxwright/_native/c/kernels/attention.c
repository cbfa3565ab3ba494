#include "kernels/attention.h"

#include "kernels/multiply.h"
#include "kernels/softmax.h"
#include "kernels/vector.h"
#include "kernels/walk.h"

#define BLOCK_ROWS 48

/* So few queries for each head of keys do not pay for packing it. */
#define MOST_FEW_ROWS 8
#define KEYS_AT_ONCE 16
#define FETCH_AHEAD_FLOATS 1024

/* A key whose mask is below HIDDEN gets the weight 0 beside one whose mask is above VISIBLE. */
#define HIDDEN -1e30f
#define VISIBLE -1e20f

typedef struct {
    const ow_attention_with *with;
    float *packed, *scores;
    /* `group` neighbouring heads of queries share their keys and values. */
    int64_t k_floats, v_floats, blocks, group;
} plan;

typedef struct {
    int64_t first, stop;
} span;

/* One row of the result. */
typedef struct {
    const float *q, *mask;
    float *y, *scores, share;
    span keys;
} query;

static int are_hidden(const float *mask) {
    return ow_lane_max(ow_select(ow_load(mask) < HIDDEN, ow_splat(0), ow_splat(1))) == 0;
}

static span visible_keys(const ow_attention_with *w, const float *mask) {
    const span all = {0, w->keys};
    if (!mask || w->mask_strides[w->rank + 1] != 1) return all;
    span s = all;
    while (s.stop - s.first > OW_LANES && are_hidden(mask + s.first)) s.first += OW_LANES;
    while (s.stop - s.first > OW_LANES && are_hidden(mask + s.stop - OW_LANES)) s.stop -= OW_LANES;
    for (int64_t key = s.first; key < ow_min(s.stop, s.first + OW_LANES); key++) {
        if (mask[key] > VISIBLE) return s;
    }
    return all;
}

/* Describe some rows of a head, and widen `seen` to the keys that they see. */
static void gather_queries(const ow_attention_with *w, query *queries, int64_t head, int64_t first,
                           int64_t count, float *scores, span *seen) {
    const int64_t rank = w->rank;
    const float *q = w->q + ow_offset(rank, w->batch, w->q_strides, head);
    const float *mask = w->mask ? w->mask + ow_offset(rank, w->batch, w->mask_strides, head) : NULL;
    float *y = w->y + ow_offset(rank, w->batch, w->y_strides, head);
    for (int64_t row = first; row < first + count; row++, queries++, scores += w->keys) {
        const float *own = mask ? mask + row * w->mask_strides[rank] : NULL;
        *queries = (query){q + row * w->q_strides[rank], own, y + row * w->y_strides[rank], scores,
                           1, visible_keys(w, own)};
        seen->first = ow_min(seen->first, queries->keys.first);
        seen->stop = ow_max(seen->stop, queries->keys.stop);
    }
}

/* Turn the scores of rows of a head into weights, for the keys that are `seen`. */
static void weigh(const ow_attention_with *w, query *queries, int64_t head, int64_t first,
                  int64_t count, span seen) {
    const int64_t start = (head * w->rows + first) * w->keys, stop = start + count * w->keys;
    ow_finish_range(w->before, start, stop, queries->scores);
    if (w->after.task) seen = (span){0, w->keys};
    for (query *each = queries; each < queries + count; each++) {
        const span own = each->keys;
        float *x = each->scores + own.first;
        ow_softmax_with softmax = {x, x, 1, own.stop - own.first};
        const int64_t step = each->mask ? w->mask_strides[w->rank + 1] : 0;
        if (step == 1) softmax.bias = each->mask + own.first;
        else if (each->mask) for (int64_t i = 0; i < w->keys; i++) x[i] += each->mask[i * step];
        if (!w->after.task) softmax.shares = &each->share;
        ow_softmax_rows(&softmax, 0, 1, 0);
        memset(each->scores + seen.first, 0, (own.first - seen.first) * sizeof *x);
        memset(each->scores + own.stop, 0, (seen.stop - own.stop) * sizeof *x);
    }
    ow_finish_range(w->after, start, stop, queries->scores);
}

static void normalize(const ow_attention_with *w, const query *queries, int64_t count) {
    for (const query *each = queries; each < queries + count; each++) {
        for (int64_t c = 0; c < w->columns; c += OW_LANES) {
            const int lanes = (int)ow_min(OW_LANES, w->columns - c);
            ow_store_first(each->y + c, ow_load_first(each->y + c, lanes) * each->share, lanes);
        }
    }
}

static void attend_in_blocks(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_attention_with *w = p->with;
    const int64_t rank = w->rank, q_step = w->q_strides[rank], y_step = w->y_strides[rank];
    float *scores = p->scores + worker * BLOCK_ROWS * w->keys;
    float *packed = p->packed + worker * (p->k_floats + p->v_floats);
    ow_packing k = {packed, w->depth, w->keys, w->k_strides + rank};
    ow_packing v = {packed + p->k_floats, w->keys, w->columns, w->v_strides + rank};
    for (int64_t item = begin; item < end; item++) {
        const int64_t head = item / p->group / p->blocks * p->group + item % p->group;
        const int64_t first = item / p->group % p->blocks * BLOCK_ROWS;
        const int64_t rows = ow_min(BLOCK_ROWS, w->rows - first);
        ow_pack_once(&k, w->k + ow_offset(rank, w->batch, w->k_strides, head));
        ow_pack_once(&v, w->v + ow_offset(rank, w->batch, w->v_strides, head));
        query queries[BLOCK_ROWS];
        span seen = {w->keys, 0};
        gather_queries(w, queries, head, first, rows, scores, &seen);
        if (w->keys) {
            /* From the start of a strip, and too many to be taken for a narrow matrix. */
            const int64_t stop = ow_min(ow_max(seen.stop, OW_STRIP), w->keys);
            const int64_t from = ow_max(ow_min(seen.first, stop - OW_STRIP), 0) & -OW_STRIP;
            ow_multiply_rows(scores + from, w->keys, queries->q, q_step, rows,
                             k.packed + from * w->depth, w->depth, w->depth, stop - from);
            weigh(w, queries, head, first, rows, seen);
        }
        if (w->after.task) seen = (span){0, w->keys};
        const float *values = v.packed + seen.first * (w->columns <= OW_NARROW ? 1 : OW_STRIP);
        ow_multiply_rows(queries->y, y_step, scores + seen.first, w->keys, rows, values, w->keys,
                         seen.stop - seen.first, w->columns);
        normalize(w, queries, rows);
    }
}

/* The dot products of a query with up to OW_LANES keys, which lie `step` floats apart. */
OW_INLINE void score(float *scores, const float *q, const float *k, int64_t step, int64_t depth,
                     int count) {
    ow_vector sums[OW_LANES] = {0};
    for (int64_t at = 0; at < depth; at += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, depth - at);
        const ow_vector x = ow_load_first(q + at, lanes);
        OW_UNROLLED for (int i = 0; i < OW_LANES; i++) {
            const float *key = k + (i < count ? i : 0) * step;
            sums[i] = ow_vfma(x, ow_load_first(key + at, lanes), sums[i]);
        }
    }
    ow_store_first(scores, ow_lane_sums(sums), count);
}

/* Add `count` rows of values, each times its weight, to `y`. */
OW_INLINE void mix(float *y, const float *weights, const float *v, int64_t step, int64_t columns,
                   int count) {
    for (int64_t c = 0; c < columns; c += OW_LANES) {
        const int lanes = (int)ow_min(OW_LANES, columns - c);
        ow_vector sums[2] = {0};
        OW_UNROLLED for (int i = 0; i < count; i++) {
            const ow_vector row = ow_load_first(v + i * step + c, lanes);
            sums[i % 2] = ow_vfma(ow_splat(weights[i]), row, sums[i % 2]);
        }
        ow_store_first(y + c, ow_load_first(y + c, lanes) + (sums[0] + sums[1]), lanes);
    }
}

OW_INLINE void fetch(const float *rows, int64_t floats, int64_t part, int64_t parts) {
    for (int64_t at = 16 * part; at < floats; at += 16 * parts) {
        __builtin_prefetch(rows + FETCH_AHEAD_FLOATS + at, 0, 2);
    }
}

/* For a step of a decoder. The cache is read once for each group, in order and as it lies. */
static void attend_unpacked(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_attention_with *w = p->with;
    const int64_t rank = w->rank, rows = w->rows, count = p->group * rows;
    const int64_t k_step = w->k_strides[rank + 1], v_step = w->v_strides[rank];
    float *scores = p->scores + worker * BLOCK_ROWS * w->keys;
    for (int64_t head = begin * p->group; head < end * p->group; head += p->group) {
        query queries[MOST_FEW_ROWS];
        span seen = {w->keys, 0};
        for (int64_t i = 0; i < p->group; i++) {
            gather_queries(w, queries + i * rows, head + i, 0, rows, scores + i * rows * w->keys,
                           &seen);
        }
        const float *k = w->k + ow_offset(rank, w->batch, w->k_strides, head);
        const float *v = w->v + ow_offset(rank, w->batch, w->v_strides, head);
        for (int64_t key = seen.first; key < seen.stop; key += OW_LANES) {
            const int keys = (int)ow_min(OW_LANES, seen.stop - key);
            for (int64_t i = 0; i < count; i++) {
                const float *q = queries[i].q, *own = k + key * k_step;
                fetch(own, OW_LANES * w->depth * (k_step == w->depth), i, count);
                float *to = queries[i].scores + key;
                if (keys == OW_LANES) score(to, q, own, k_step, w->depth, OW_LANES);
                else score(to, q, own, k_step, w->depth, keys);
            }
        }
        fetch(v + seen.first * v_step - FETCH_AHEAD_FLOATS, FETCH_AHEAD_FLOATS, 0, 1);
        for (int i = 0; i < p->group; i++) weigh(w, queries + i * rows, head + i, 0, rows, seen);
        if (w->after.task) seen = (span){0, w->keys};
        for (int64_t i = 0; i < count; i++) memset(queries[i].y, 0, w->columns * sizeof(float));
        for (int64_t key = seen.first; key < seen.stop; key += KEYS_AT_ONCE) {
            const int keys = (int)ow_min(KEYS_AT_ONCE, seen.stop - key);
            for (int64_t i = 0; i < count; i++) {
                const float *weights = queries[i].scores + key, *own = v + key * v_step;
                fetch(own, KEYS_AT_ONCE * w->columns * (v_step == w->columns), i, count);
                float *y = queries[i].y;
                if (keys == KEYS_AT_ONCE) mix(y, weights, own, v_step, w->columns, KEYS_AT_ONCE);
                else mix(y, weights, own, v_step, w->columns, keys);
            }
        }
        normalize(w, queries, count);
    }
}

void ow_attention(ow_run *run, const ow_attention_with *w) {
    const int64_t rank = w->rank, heads = ow_volume(rank, w->batch);
    if (!heads || !w->rows || !w->columns) return;
    const int is_grouped = rank && !w->k_strides[rank - 1] && !w->v_strides[rank - 1];
    plan p = {.with = w, .blocks = ow_ceil_divide(w->rows, BLOCK_ROWS)};
    p.group = is_grouped ? w->batch[rank - 1] : 1;
    /* A step of a large group goes in parts. */
    for (int64_t whole = p.group; w->rows == 1 && (p.group > MOST_FEW_ROWS || whole % p.group);) {
        p.group--;
    }
    p.k_floats = w->depth * ow_packed_width(w->keys);
    p.v_floats = w->keys * ow_packed_width(w->columns);
    const int64_t score_shape[] = {run->threads, BLOCK_ROWS, w->keys};
    const int64_t shape[] = {run->threads, p.k_floats + p.v_floats}, groups = heads / p.group;
    p.scores = ow_take(run, 1, sizeof(float), 3, score_shape);
    const int64_t cost = heads * (w->rows + 8) * (shape[1] / (2 * OW_LANES) + w->keys + 32);
    const int lies_in_rows = w->k_strides[rank] == 1 && w->v_strides[rank + 1] == 1;
    if (p.group * w->rows <= MOST_FEW_ROWS && w->keys && lies_in_rows) {
        return ow_parallel(run, attend_unpacked, &p, groups, 1, cost);
    }
    p.packed = ow_take(run, 0, sizeof(float), 2, shape);
    const int64_t grain = groups < 2 * run->threads ? 1 : p.blocks * p.group;
    ow_parallel(run, attend_in_blocks, &p, heads * p.blocks, grain, cost);
}
