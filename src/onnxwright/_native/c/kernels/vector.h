/* Vectors of OW_LANES floats, for AVX-512, for AVX2, and for any other processor. */
#ifndef OW_VECTOR_H
#define OW_VECTOR_H

#include <string.h>

#include "kernels/scalar.h"

#if OW_LANES > 4
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define OW_UNROLLED _Pragma("GCC unroll 36")

typedef float ow_vector __attribute__((vector_size(4 * OW_LANES)));
typedef int32_t ow_mask __attribute__((vector_size(4 * OW_LANES)));
typedef uint32_t ow_words __attribute__((vector_size(4 * OW_LANES)));
typedef float ow_unaligned __attribute__((vector_size(4 * OW_LANES), aligned(4), may_alias));

#define OW_FOUR(first, d) (first) ^ (d), (first + 1) ^ (d), (first + 2) ^ (d), (first + 3) ^ (d)
#define OW_EACH_LANE OW_LANES_XOR(0)
#if OW_LANES == 16
#define OW_LANES_XOR(d) OW_FOUR(0, d), OW_FOUR(4, d), OW_FOUR(8, d), OW_FOUR(12, d)
#define OW_ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define OW_ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif OW_LANES == 8
#define OW_LANES_XOR(d) OW_FOUR(0, d), OW_FOUR(4, d)
#define OW_ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define OW_ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define OW_LANES_XOR(d) OW_FOUR(0, d)
#define OW_ZIP_LOW 0, 4, 1, 5
#define OW_ZIP_HIGH 2, 6, 3, 7
#endif

#ifdef __clang__
#define OW_SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define OW_SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (ow_mask){lanes})
#endif

/* Each lane changes places with the one that is `distance` away, a power of two. */
#define OW_SWAPPED(v, distance) OW_SHUFFLE(v, v, OW_LANES_XOR((distance) % OW_LANES))

OW_INLINE ow_vector ow_splat(float x) { return x - (ow_vector){0}; }
OW_INLINE ow_vector ow_load(const float *at) { return *(const ow_unaligned *)at; }
OW_INLINE void ow_store(float *at, ow_vector v) { *(ow_unaligned *)at = v; }
OW_INLINE ow_mask ow_first_lanes(int count) { return (ow_mask){OW_EACH_LANE} < count; }

OW_INLINE ow_vector ow_select(ow_mask chosen, ow_vector a, ow_vector b) {
    return (ow_vector)((chosen & (ow_mask)a) | (~chosen & (ow_mask)b));
}

/* Touches only the first `count` floats, from 0 to OW_LANES. The other lanes are 0. */
OW_INLINE ow_vector ow_load_first(const float *at, int count) {
    if (__builtin_constant_p(count) && count == OW_LANES) return ow_load(at);
#if OW_LANES == 16
    return _mm512_maskz_loadu_ps((1u << count) - 1, at);
#elif OW_LANES == 8
    if (count == OW_LANES) return ow_load(at);
    return _mm256_maskload_ps(at, (__m256i)ow_first_lanes(count));
#else
    if (count == OW_LANES) return ow_load(at);
    return (ow_vector){count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, 0};
#endif
}

OW_INLINE void ow_store_first(float *at, ow_vector v, int count) {
#if OW_LANES == 16
    _mm512_mask_storeu_ps(at, (1u << count) - 1, v);
#else
    if (count == OW_LANES) return ow_store(at, v);
    /* AVX2's masked store is slower than this on AMD's processors. */
    const float *lanes = (const float *)&v;
    int done = 0;
    OW_UNROLLED for (int part = OW_LANES / 2; part; part /= 2) {
        if (count & part) memcpy(at + done, lanes + done, 4 * part), done += part;
    }
#endif
}

OW_INLINE ow_vector ow_load_halves(const uint16_t *at) {
#if OW_LANES == 16
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)at));
#elif OW_LANES == 8
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)at));
#elif defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(at)));
#else
    const ow_words half = {at[0], at[1], at[2], at[3]}, size = half & 0x7fff;
    const ow_words normal = (size << 13) + (112u << 23) + ((ow_words)(size >= 0x7c00) & 112u << 23);
    const ow_vector small = __builtin_convertvector((ow_mask)size, ow_vector) * 0x1p-24f;
    const ow_vector value = ow_select(size < 0x400, small, (ow_vector)normal);
    return (ow_vector)((ow_words)value | (half & 0x8000) << 16);
#endif
}

OW_INLINE ow_vector ow_vfma(ow_vector a, ow_vector b, ow_vector c) {
#if OW_LANES == 16
    return _mm512_fmadd_ps(a, b, c);
#elif OW_LANES == 8
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#elif defined(__s390x__) && __ARCH__ >= 12
    return __builtin_s390_vfmasb(a, b, c);
#else
    return a * b + c;
#endif
}

/* `b`, unless `a` is greater. */
OW_INLINE ow_vector ow_vmax(ow_vector a, ow_vector b) {
#if OW_LANES == 16
    return _mm512_max_ps(a, b);
#elif OW_LANES == 8
    return _mm256_max_ps(a, b);
#else
    return ow_select(a > b, a, b);
#endif
}

OW_INLINE float ow_lane_sum(ow_vector v) {
    if (OW_LANES > 8) v += OW_SWAPPED(v, 8);
    if (OW_LANES > 4) v += OW_SWAPPED(v, 4);
    v += OW_SWAPPED(v, 2);
    return (v + OW_SWAPPED(v, 1))[0];
}

/* Lane i is the sum of the lanes of `v[i]`, for OW_LANES vectors, which are used up. */
OW_INLINE ow_vector ow_lane_sums(ow_vector *v) {
    OW_UNROLLED for (int half = OW_LANES / 2; half; half /= 2) {
        OW_UNROLLED for (int i = 0; i < half; i++) {
            v[i] = OW_SHUFFLE(v[i], v[i + half], OW_ZIP_LOW) +
                   OW_SHUFFLE(v[i], v[i + half], OW_ZIP_HIGH);
        }
    }
    return v[0];
}

OW_INLINE float ow_lane_max(ow_vector v) {
    if (OW_LANES > 8) v = ow_vmax(v, OW_SWAPPED(v, 8));
    if (OW_LANES > 4) v = ow_vmax(v, OW_SWAPPED(v, 4));
    v = ow_vmax(v, OW_SWAPPED(v, 2));
    return ow_vmax(v, OW_SWAPPED(v, 1))[0];
}

/* As ow_decay. */
OW_INLINE ow_vector ow_vdecay(ow_vector x) {
    ow_vector kept = ow_vmax(ow_splat(OW_EXP_FLOOR), x);
    ow_vector shifted = ow_vfma(kept, ow_splat((float)M_LOG2E), ow_splat(OW_ROUNDER));
    ow_vector n = shifted - OW_ROUNDER, scale = (ow_vector)(((ow_words)shifted + 127) << 23);
    scale = ow_select(x < OW_EXP_FLOOR, ow_splat(0), scale);
    return OW_EXP_MANTISSA(ow_vector, ow_vfma, ow_splat, kept, n) * scale;
}

/* target[j][i] = source[i][j] for up to OW_LANES `rows` i and `columns` j. Each row of the target
 * gets `width` floats, of which those beyond `rows` are 0. */
OW_INLINE void ow_transpose_tile(float *target, int64_t target_stride, int width,
                                 const float *source, int64_t source_stride, int rows,
                                 int columns) {
    ow_vector v[OW_LANES], zipped[OW_LANES];
    OW_UNROLLED for (int i = 0; i < OW_LANES; i++) {
        v[i] = i < rows ? ow_load_first(source + i * source_stride, columns) : ow_splat(0);
    }
    OW_UNROLLED for (int left = OW_LANES; left > 1; left /= 2) {
        OW_UNROLLED for (int i = 0; i < OW_LANES / 2; i++) {
            zipped[2 * i] = OW_SHUFFLE(v[i], v[i + OW_LANES / 2], OW_ZIP_LOW);
            zipped[2 * i + 1] = OW_SHUFFLE(v[i], v[i + OW_LANES / 2], OW_ZIP_HIGH);
        }
        OW_UNROLLED for (int i = 0; i < OW_LANES; i++) v[i] = zipped[i];
    }
    OW_UNROLLED for (int j = 0; j < OW_LANES; j++) {
        if (j < columns) ow_store_first(target + j * target_stride, v[j], width);
    }
}

#endif
