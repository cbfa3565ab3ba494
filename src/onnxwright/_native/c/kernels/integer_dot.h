/* Exact dot products of unsigned and signed bytes, four to each 32-bit lane, and conversions
 * between bytes and lanes. Every instruction set gives the same integers. */
#ifndef OW_INTEGER_DOT_H
#define OW_INTEGER_DOT_H

#include "kernels/vector.h"

#if OW_LANES == 16
#define OW_X86(name) _mm512_##name
typedef __m512i ow_register;
#elif OW_LANES == 8
#define OW_X86(name) _mm256_##name
typedef __m256i ow_register;
#elif defined(__SSE2__)
#include <emmintrin.h>
#define OW_X86(name) _mm_##name
typedef __m128i ow_register;
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

/* A lane holds a sum, or four bytes in the order that they have in memory. */
typedef int32_t ow_integers __attribute__((vector_size(4 * OW_LANES)));
typedef int16_t ow_shorts __attribute__((vector_size(4 * OW_LANES)));
typedef uint16_t ow_unsigned_shorts __attribute__((vector_size(4 * OW_LANES)));

/* Or else GCC copies each sum from one register to another in every step of a loop. */
#if defined(__x86_64__) && !defined(__clang__)
#define OW_IN_REGISTER(sum) __asm__("" : "+v"(sum))
#else
#define OW_IN_REGISTER(sum) (void)(sum)
#endif

OW_INLINE ow_integers ow_load_integers(const void *at) {
    ow_integers v;
    memcpy(&v, at, sizeof v);
    return v;
}

/* Four bytes, in every lane. */
OW_INLINE ow_integers ow_splat_quad(const void *at) {
    int32_t quad;
    memcpy(&quad, at, 4);
    return quad + (ow_integers){0};
}

/* In each lane, the sum of two products. Each must fit 16 bits, unless OW_WIDE_DOT_SHORTS. */
#if defined(OW_X86) || defined(__wasm_simd128__)
#define OW_WIDE_DOT_SHORTS 1
#else
#define OW_WIDE_DOT_SHORTS 0
#endif
OW_INLINE ow_integers ow_dot_shorts(ow_shorts a, ow_shorts b) {
#ifdef OW_X86
    return (ow_integers)OW_X86(madd_epi16)((ow_register)a, (ow_register)b);
#elif defined(__wasm_simd128__)
    return (ow_integers)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#elif defined(__aarch64__)
    return (ow_integers)vpaddlq_s16((int16x8_t)(a * b));
#else
    ow_words products = (ow_words)(a * b);
    return ((ow_integers)products >> 16) + ((ow_integers)(products << 16) >> 16);
#endif
}

/* Two of each lane's four bytes, widened. The halves 0 and 1 together have all four. */
OW_INLINE ow_shorts ow_unsigned_half(ow_integers quads, const int HALF) {
    return (ow_shorts)(HALF ? (ow_unsigned_shorts)quads >> 8 : (ow_unsigned_shorts)quads & 255);
}

OW_INLINE ow_shorts ow_signed_half(ow_integers quads, const int HALF) {
    return (ow_shorts)((ow_unsigned_shorts)quads << (HALF ? 0 : 8)) >> 8;
}

/* ow_dot(sums, a, w) adds the four products (a - OW_DOT_SHIFT) * w to each lane, for unsigned `a`
 * and signed `w`. With OW_DOT_INSTRUCTION, that is one instruction. */
#if (OW_LANES == 16 && defined(__AVX512VNNI__)) || (OW_LANES == 8 && defined(__AVXVNNI__))
#define OW_DOT_INSTRUCTION 1
#define OW_DOT_SHIFT 0
OW_INLINE ow_integers ow_dot(ow_integers sums, ow_integers a, ow_integers w) {
#if OW_LANES == 16
    return (ow_integers)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)w);
#else
    return (ow_integers)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)w);
#endif
}
#elif defined(__ARM_FEATURE_DOTPROD) && defined(__aarch64__)
#define OW_DOT_INSTRUCTION 1
#define OW_DOT_SHIFT 128 /* The instruction takes two signed factors. */
OW_INLINE ow_integers ow_dot(ow_integers sums, ow_integers a, ow_integers w) {
    return (ow_integers)vdotq_s32((int32x4_t)sums, (int8x16_t)(a ^ ~0x7f7f7f7f), (int8x16_t)w);
}
#else
#define OW_DOT_INSTRUCTION 0
#define OW_DOT_SHIFT 0
OW_INLINE ow_integers ow_dot(ow_integers sums, ow_integers a, ow_integers w) {
    return sums + ow_dot_shorts(ow_unsigned_half(a, 0), ow_signed_half(w, 0)) +
           ow_dot_shorts(ow_unsigned_half(a, 1), ow_signed_half(w, 1));
}
#endif

/* As ow_dot, given that the first two and the last two products of a lane each sum to an int16.
 * With OW_PAIRS_ARE_FASTER, it is the faster of the two. */
#define OW_PAIRS_ARE_FASTER (OW_LANES > 4 && !OW_DOT_INSTRUCTION)
OW_INLINE ow_integers ow_dot_small_pairs(ow_integers sums, ow_integers a, ow_integers w) {
#if OW_PAIRS_ARE_FASTER
    ow_shorts pairs = (ow_shorts)OW_X86(maddubs_epi16)((ow_register)a, (ow_register)w);
    return sums + ow_dot_shorts(pairs, 1 + (ow_shorts){0});
#else
    return ow_dot(sums, a, w);
#endif
}

/* The same with OW_PAIRS_ARE_FASTER, but each lane keeps two sums of 16 bits. */
OW_INLINE ow_integers ow_add_pairs(ow_integers sums, ow_integers a, ow_integers w) {
#if OW_PAIRS_ARE_FASTER
    ow_shorts pairs = (ow_shorts)OW_X86(maddubs_epi16)((ow_register)a, (ow_register)w);
    return (ow_integers)((ow_shorts)sums + pairs);
#else
    __builtin_trap();
#endif
}

OW_INLINE ow_vector ow_to_floats(ow_integers v) { return __builtin_convertvector(v, ow_vector); }

/* Byte `INDEX` of each lane's four, with its sign. */
OW_INLINE ow_integers ow_signed_byte(ow_integers quads, const int INDEX) {
    const int above = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? INDEX : 3 - INDEX;
    return (ow_integers)((ow_words)quads << 8 * above) >> 24;
}

/* The first `count` bytes, one to a lane. The other lanes are 0. */
OW_INLINE ow_integers ow_load_bytes(const uint8_t *at, int count) {
#if OW_LANES == 16
    if (__builtin_constant_p(count) && count == OW_LANES) {
        return (ow_integers)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)at));
    }
    return (ow_integers)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((1u << count) - 1, at));
#else
    uint8_t bytes[OW_LANES] = {0};
    if (count < OW_LANES) at = memcpy(bytes, at, count);
#if OW_LANES == 8
    return (ow_integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at));
#else
    return (ow_integers){at[0], at[1], at[2], at[3]};
#endif
#endif
}

OW_INLINE void ow_store_low_bytes(int8_t *at, ow_integers v) {
#if OW_LANES == 16
    _mm_storeu_si128((__m128i *)at, _mm512_cvtepi32_epi8((__m512i)v));
#elif OW_LANES == 8
    const __m256i low = (__m256i)(v & 255);
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64((__m128i *)at, _mm_packus_epi16(shorts, shorts));
#else
    OW_UNROLLED for (int i = 0; i < OW_LANES; i++) at[i] = (int8_t)v[i];
#endif
}

OW_INLINE ow_integers ow_integer_max(ow_integers a, ow_integers b) {
#if OW_LANES > 4
    return (ow_integers)OW_X86(max_epi32)((ow_register)a, (ow_register)b);
#else
    return (ow_integers)ow_select(a > b, (ow_vector)a, (ow_vector)b);
#endif
}

/* As ow_lane_sums. */
OW_INLINE ow_integers ow_integer_lane_maxima(ow_integers *v) {
    OW_UNROLLED for (int half = OW_LANES / 2; half; half /= 2) {
        OW_UNROLLED for (int i = 0; i < half; i++) {
            v[i] = ow_integer_max(OW_SHUFFLE(v[i], v[i + half], OW_ZIP_LOW),
                                  OW_SHUFFLE(v[i], v[i + half], OW_ZIP_HIGH));
        }
    }
    return v[0];
}

OW_INLINE ow_integers ow_load_signed_bytes(const int8_t *at) {
    return (ow_load_bytes((const uint8_t *)at, OW_LANES) ^ 128) - 128;
}

#endif
