/* Radix 2. Other lengths become a convolution with a chirp, after Bluestein. */
#include "kernels/fourier.h"

#include "kernels/scalar.h"

typedef struct {
    double *re, *im;
} signal;

typedef struct {
    const ow_fourier_with *with;
    int64_t size;         /* A power of 2. */
    signal roots;         /* At `half + j`: exp(-pi i j / half). */
    signal chirp, filter; /* Only if `size` is not the length. */
    double *work;
} plan;

static signal signal_at(double *memory, int64_t index, int64_t size) {
    return (signal){memory + 2 * index * size, memory + (2 * index + 1) * size};
}

/* Leaves the bins in bit-reversed order. */
static void transform(const plan *p, signal s) {
    for (int64_t half = p->size / 2; half; half /= 2) {
        const double *c = p->roots.re + half, *d = p->roots.im + half;
        for (int64_t first = 0; first < p->size; first += 2 * half) {
            double *re = s.re + first, *im = s.im + first;
            OW_INDEPENDENT for (int64_t j = 0; j < half; j++) {
                double a = re[j] - re[j + half], b = im[j] - im[j + half];
                re[j] += re[j + half], im[j] += im[j + half];
                re[j + half] = a * c[j] - b * d[j], im[j + half] = a * d[j] + b * c[j];
            }
        }
    }
}

/* Undoes `transform`, but for a factor of `size`. */
static void transform_back(const plan *p, signal s) {
    for (int64_t half = 1; half < p->size; half *= 2) {
        const double *c = p->roots.re + half, *d = p->roots.im + half;
        for (int64_t first = 0; first < p->size; first += 2 * half) {
            double *re = s.re + first, *im = s.im + first;
            OW_INDEPENDENT for (int64_t j = 0; j < half; j++) {
                double a = re[j + half] * c[j] + im[j + half] * d[j];
                double b = im[j + half] * c[j] - re[j + half] * d[j];
                re[j + half] = re[j] - a, im[j + half] = im[j] - b;
                re[j] += a, im[j] += b;
            }
        }
    }
}

static void multiply(signal s, signal factor, int64_t count) {
    OW_INDEPENDENT for (int64_t i = 0; i < count; i++) {
        double a = s.re[i], b = s.im[i];
        s.re[i] = a * factor.re[i] - b * factor.im[i];
        s.im[i] = a * factor.im[i] + b * factor.re[i];
    }
}

static void reverse_bits(signal s, int64_t size) {
    for (int64_t i = 1, j = 0; i < size; i++) {
        int64_t bit = size / 2;
        for (; j & bit; bit /= 2) j ^= bit;
        if (i >= (j |= bit)) continue;
        double re = s.re[i], im = s.im[i];
        s.re[i] = s.re[j], s.im[i] = s.im[j], s.re[j] = re, s.im[j] = im;
    }
}

/* The inverse is the conjugate of the transform of the conjugate. */
static void transform_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const plan *p = context;
    const ow_fourier_with *with = p->with;
    int64_t n = with->length, used = ow_min(with->given, with->is_mirrored ? n / 2 + 1 : n);
    double sign = with->is_inverse ? -1 : 1, scale = with->is_inverse ? 1.0 / n : 1;
    signal s = signal_at(p->work, worker, p->size);
    for (int64_t row = begin; row < end; row++) {
        const double *x = with->x + row * with->given * with->parts;
        for (int64_t i = 0; i < p->size; i++) s.re[i] = s.im[i] = 0;
        for (int64_t i = 0; i < used; i++) {
            s.re[i] = x[i * with->parts], s.im[i] = with->parts == 2 ? sign * x[2 * i + 1] : 0;
            if (with->is_mirrored && i && 2 * i != n) s.re[n - i] = s.re[i], s.im[n - i] = -s.im[i];
        }
        if (p->size == n) {
            transform(p, s);
            reverse_bits(s, n);
        } else {
            multiply(s, p->chirp, n);
            transform(p, s);
            multiply(s, p->filter, p->size);
            transform_back(p, s);
            multiply(s, p->chirp, with->wanted);
        }
        double *y = with->y + row * with->wanted * 2;
        for (int64_t i = 0; i < with->wanted; i++) {
            y[2 * i] = s.re[i] * scale, y[2 * i + 1] = s.im[i] * sign * scale;
        }
    }
}

static void prepare_chirp(plan *p, int64_t n) {
    for (int64_t i = 0; i < p->size; i++) p->filter.re[i] = p->filter.im[i] = 0;
    /* Whole turns are removed in integers, so that the angles stay accurate. */
    for (int64_t i = 0, square = 0; i < n; square = (square + 2 * i + 1) % (2 * n), i++) {
        int64_t mirror = i ? p->size - i : 0;
        p->chirp.re[i] = cos(M_PI * square / n), p->chirp.im[i] = -sin(M_PI * square / n);
        p->filter.re[i] = p->filter.re[mirror] = p->chirp.re[i] / p->size;
        p->filter.im[i] = p->filter.im[mirror] = -p->chirp.im[i] / p->size;
    }
    transform(p, p->filter);
}

void ow_fourier(ow_run *run, const ow_fourier_with *with) {
    int64_t n = with->length, half = 1;
    if (!with->rows) return;
    plan p = {.with = with, .size = 1};
    while (p.size < (n & (n - 1) ? 2 * n : n)) p.size *= 2;
    double *tables = ow_take(run, 0, 2 * sizeof(double), 2, (const int64_t[]){3, p.size});
    p.work = ow_take(run, 1, 2 * sizeof(double), 2, (const int64_t[]){run->threads, p.size});
    p.roots = signal_at(tables, 0, p.size);
    p.chirp = signal_at(tables, 1, p.size), p.filter = signal_at(tables, 2, p.size);
    for (int64_t i = 1; i < p.size; i++) {
        half *= i == 2 * half ? 2 : 1;
        double angle = M_PI * (i - half) / half;
        int is_known = i % 2 == 0 && i > 1;
        p.roots.re[i] = is_known ? p.roots.re[i / 2] : cos(angle);
        p.roots.im[i] = is_known ? p.roots.im[i / 2] : -sin(angle);
    }
    if (p.size != n) prepare_chirp(&p, n);
    ow_parallel(run, transform_rows, &p, with->rows, 1, with->rows * p.size * 30);
}
