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
typedef uint8_t ow_lane_bytes __attribute__((vector_size(OW_LANES)));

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

/* In each lane, the sum of two products. Each product must fit 16 bits. */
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

OW_INLINE ow_vector ow_to_floats(ow_integers v) { return __builtin_convertvector(v, ow_vector); }

/* NaN gives `low`. */
OW_INLINE ow_vector ow_vclamp(ow_vector v, ow_vector low, ow_vector high) {
#ifdef OW_X86
    return OW_X86(min_ps)(OW_X86(max_ps)(v, low), high);
#else
    v = ow_vmax(v, low);
    return ow_select(v < high, v, high);
#endif
}

/* The first `count` bytes, one to a lane. The other lanes are 0. */
OW_INLINE ow_integers ow_load_bytes(const uint8_t *at, int count) {
#if OW_LANES == 16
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

/* Store (rint(v) + zero) ^ flip for the first `count` lanes of up to four vectors. Each sum must
 * lie from 0 to 255. A `flip` of 128 makes signed bytes of them. */
OW_INLINE void ow_store_rounded(uint8_t *at, const int VECTORS, const ow_vector *v, int zero,
                                int flip, int count) {
#ifdef OW_X86
    ow_register whole[4], pairs[2];
    OW_UNROLLED for (int i = 0; i < 4; i++) whole[i] = OW_X86(cvtps_epi32)(v[i % VECTORS]);
    OW_UNROLLED for (int i = 0; i < 2; i++) {
        pairs[i] = OW_X86(packs_epi32)(whole[2 * i], whole[2 * i + 1]);
        pairs[i] = OW_X86(add_epi16)(pairs[i], OW_X86(set1_epi16)((short)zero));
    }
    ow_register bytes = OW_X86(packus_epi16)(pairs[0], pairs[1]) ^ OW_X86(set1_epi8)((char)flip);
    /* Packing works within each 128 bits. */
#if OW_LANES == 16
    const ow_integers order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    bytes = _mm512_permutexvar_epi32((__m512i)order, bytes);
    return _mm512_mask_storeu_epi8(at, ~0ull >> (64 - count), bytes);
#elif OW_LANES == 8
    bytes = _mm256_permutevar8x32_epi32(bytes, (__m256i)(ow_integers){0, 4, 1, 5, 2, 6, 3, 7});
#endif
#else
    ow_lane_bytes bytes[4];
    OW_UNROLLED for (int i = 0; i < VECTORS; i++) {
        ow_integers whole = ((ow_integers)(v[i] + OW_ROUNDER) + zero) ^ flip;
        bytes[i] = __builtin_convertvector(whole, ow_lane_bytes);
    }
#endif
    if (count == VECTORS * OW_LANES) memcpy(at, &bytes, VECTORS * OW_LANES);
    else memcpy(at, &bytes, count);
}

#endif
