/* Functions of single numbers. They have no branches or calls, so loops over them vectorize. */
#ifndef OW_SCALAR_H
#define OW_SCALAR_H

#include <math.h>

#include "runtime.h"

#define OW_INLINE static inline __attribute__((always_inline))

/* Before a loop in which no iteration reads what another writes. */
#ifdef __clang__
#define OW_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define OW_INDEPENDENT _Pragma("GCC ivdep")
#endif

OW_INLINE float ow_fma(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* NaN stays. */
#define OW_CLAMP(x, low, high)                                                                \
    ({                                                                                        \
        __auto_type raised = (x) < (low) ? (low) : (x);                                       \
        raised > (high) ? (high) : raised;                                                    \
    })

OW_INLINE uint32_t ow_bits(float x) { return (union { float f; uint32_t u; }){.f = x}.u; }
OW_INLINE float ow_float(uint32_t x) { return (union { uint32_t u; float f; }){.u = x}.f; }

/* Adding this leaves the nearest integer in the low bits. */
#define OW_ROUNDER 12582912.0f

/* OW_ROUNDER plus the nearest integer between two small ones. A tie goes to the even one, and NaN
 * to `low`. */
OW_INLINE float ow_shifted_nearest(float x, float low, float high) {
    x = x > low ? x : low;
    return (x < high ? x : high) + OW_ROUNDER;
}

/* exp(x) / 2^n, where n is the integer nearest to x / ln 2. The polynomial is off by 3e-9. */
#define OW_EXP_MANTISSA(type, fma, splat, x, n)                                               \
    ({                                                                                        \
        type r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));              \
        type p = fma(r, splat(1.381455977e-3f), splat(8.368735570e-3f));                      \
        p = fma(r, fma(r, p, splat(4.166838986e-2f)), splat(1.666652048e-1f));                \
        fma(r, fma(r, fma(r, p, splat(4.999999344e-1f)), splat(1.0f)), splat(1.0f));          \
    })

/* Below this, exp is subnormal. Processors compute such numbers a hundred times more slowly. */
#define OW_EXP_FLOOR -87.0f

OW_INLINE float ow_exp(float x) {
    x = x < -104.0f ? -104.0f : x;
    x = x > 89.0f ? 89.0f : x;
    float shifted = ow_fma(x, (float)M_LOG2E, OW_ROUNDER), n = shifted - OW_ROUNDER;
    uint32_t biased = ow_bits(shifted) - ow_bits(OW_ROUNDER) + 254, half = biased >> 1;
    float mantissa = OW_EXP_MANTISSA(float, ow_fma, (float), x, n);
    return mantissa * ow_float(x <= -104.0f ? 0 : half << 23) * ow_float((biased - half) << 23);
}

/* For x <= 0, and with 0 in place of a subnormal result. */
OW_INLINE float ow_decay(float x) {
    float kept = x < OW_EXP_FLOOR ? OW_EXP_FLOOR : x;
    float shifted = ow_fma(kept, (float)M_LOG2E, OW_ROUNDER), n = shifted - OW_ROUNDER;
    float scale = ow_float(x < OW_EXP_FLOOR ? 0 : (ow_bits(shifted) + 127) << 23);
    return OW_EXP_MANTISSA(float, ow_fma, (float), kept, n) * scale;
}

OW_INLINE float ow_sigmoid(float x) {
    float e = ow_decay(-fabsf(x));
    return (x < 0 ? e : 1.0f) / (1.0f + e);
}

OW_INLINE float ow_tanh(float x) {
    float size = fabsf(x), z = x * x, e = ow_decay(-2.0f * size);
    float series = ow_fma(z, ow_fma(z, 62.0f / 2835, -17.0f / 315), 2.0f / 15);
    series = size * ow_fma(z, ow_fma(z, series, -1.0f / 3), 1.0f);
    return copysignf(size < 0.25f ? series : (1.0f - e) / (1.0f + e), x);
}

/* A rational fit with a relative error of 4e-7. */
OW_INLINE float ow_erf(float x) {
    float z = x * x;
    float p = ow_fma(z, ow_fma(z, 2.050090774e-6f, 2.848829959e-4f), 3.765617906e-3f);
    p = ow_fma(z, ow_fma(z, ow_fma(z, p, 5.274872782e-2f), 1.904064547e-1f), 1.128379146f);
    float q = ow_fma(z, ow_fma(z, 3.809176505e-5f, 1.162536184e-3f), 1.496921866e-2f);
    q = ow_fma(z, ow_fma(z, ow_fma(z, q, 1.141091123e-1f), 5.020760680e-1f), 1.0f);
    float size = fabsf(x) * p / q;
    size = size > 1.0f ? 1.0f : size;
    return copysignf(z > 15.3f ? 1.0f : size, x);
}

/* log(1 + e) for e from -0.5 to 1, as 2 atanh(e / (2 + e)). */
OW_INLINE float ow_log1p_unit(float e) {
    float s = e / (2.0f + e), z = s * s;
    float p = ow_fma(z, ow_fma(z, ow_fma(z, 2.0f / 13, 2.0f / 11), 2.0f / 9), 2.0f / 7);
    return s * ow_fma(z, ow_fma(z, ow_fma(z, p, 2.0f / 5), 2.0f / 3), 2.0f);
}

OW_INLINE float ow_softplus(float x) {
    return (x < 0 ? 0 : x) + ow_log1p_unit(ow_decay(-fabsf(x)));
}

OW_INLINE float ow_expm1_negative(float x) {
    float p = ow_fma(x, ow_fma(x, ow_fma(x, 1.0f / 720, 1.0f / 120), 1.0f / 24), 1.0f / 6);
    return x > -0.25f ? x * ow_fma(x, ow_fma(x, p, 0.5f), 1.0f) : ow_decay(x) - 1.0f;
}

OW_INLINE float ow_log(float x) {
    int is_subnormal = x < 0x1p-126f;
    uint32_t bits = ow_bits(is_subnormal ? x * 0x1p23f : x) - ow_bits((float)M_SQRT1_2);
    float power = (float)(((int32_t)bits >> 23) - (is_subnormal ? 23 : 0));
    float mantissa = ow_float((bits & 0x7fffff) + ow_bits((float)M_SQRT1_2));
    float result = ow_fma(power, (float)M_LN2, ow_log1p_unit(mantissa - 1.0f));
    result = x == 0 ? -INFINITY : result;
    result = x == INFINITY ? x : result;
    return x >= 0 ? result : NAN;
}

#if defined(__FMA__) || defined(__aarch64__)
/* x / (2 pi), less the nearest integer. The constant comes in parts of 29 bits, so that each
 * product with a float is exact, however large that is. */
OW_INLINE double ow_turns(double x) {
#define OW_FRACTION(part) (x * part - rint(x * part))
    double turns = OW_FRACTION(0x145f306dp-31) + OW_FRACTION(0x19391054p-60);
    turns += OW_FRACTION(0x14fe13abp-89) + OW_FRACTION(0x1d1f534dp-118);
    turns += OW_FRACTION(0x1b81b6c5p-147) + OW_FRACTION(0x5664f10p-176);
    return turns - rint(turns);
}

/* Of at most a quarter turn either way. */
OW_INLINE float ow_sine_of_turns(double turns) {
    float x = (float)(turns * (2 * M_PI)), z = x * x;
    float p = ow_fma(z, ow_fma(z, 1.0f / 6227020800, -1.0f / 39916800), 1.0f / 362880);
    p = ow_fma(z, ow_fma(z, ow_fma(z, p, -1.0f / 5040), 1.0f / 120), -1.0f / 6);
    return OW_CLAMP(ow_fma(x * z, p, x), -1.0f, 1.0f);
}

OW_INLINE float ow_sin(float x) {
    double turns = ow_turns(x);
    float sine = ow_sine_of_turns(fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns);
    return x == 0 ? x : sine;
}

OW_INLINE float ow_cos(float x) { return ow_sine_of_turns(0.25 - fabs(ow_turns(x))); }
#else
#define ow_sin sinf
#define ow_cos cosf
#endif

#define ow_double_cos cos
#define ow_double_log log
#define ow_double_sin sin
#define ow_double_erf erf
#define ow_double_exp exp
#define ow_double_expm1_negative expm1
#define ow_double_tanh tanh
OW_INLINE double ow_double_sigmoid(double x) { return 1 / (1 + exp(-x)); }
OW_INLINE double ow_double_softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }

/* C leaves numbers out of range undefined. These give what x86 does. */
OW_INLINE int32_t ow_to_int32(double x) {
    return (int32_t)(x > INT32_MIN && x < 0x1p31 ? x : INT32_MIN);
}

OW_INLINE int64_t ow_to_int64(double x) { return (int64_t)(fabs(x) < 0x1p63 ? x : -0x1p63); }

OW_INLINE uint64_t ow_to_uint64(double x) {
    return x >= 0x1p63 && x < 0x1p64 ? (uint64_t)x : (uint64_t)ow_to_int64(x);
}

OW_INLINE int64_t ow_integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    int64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
    return power;
}

OW_INLINE float ow_from_half(uint16_t half) {
    uint32_t size = half & 0x7fff;
    uint32_t normal = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
    uint32_t bits = size < 0x400 ? ow_bits((float)(int32_t)size * 0x1p-24f) : normal;
    return ow_float(bits | (uint32_t)(half & 0x8000) << 16);
}

/* Rounds to the nearest, and ties to even. */
OW_INLINE uint16_t ow_to_half(float x) {
    uint32_t size = ow_bits(x) & 0x7fffffff;
    uint32_t half = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    half = size < 113u << 23 ? ow_bits(ow_float(size) + 0.5f) - ow_bits(0.5f) : half;
    half = size >= 143u << 23 ? 0x7c00 : half;
    half = size > 255u << 23 ? 0x7e00 : half;
    return (uint16_t)(half | (ow_bits(x) >> 16 & 0x8000));
}

#endif
