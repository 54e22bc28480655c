// What the compiler's vector extensions cannot say, for AVX-512. Include simd.h, not this.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace lamina::LAMINA_ISA {

LAMINA_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm512_fmadd_ps(a, b, c);
}
LAMINA_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}

// The masked forms with every lane on: the plain ones trip GCC 12's uninitialised-value warning.
LAMINA_INLINE Vec<float> sqrt(Vec<float> x) { return _mm512_maskz_sqrt_ps(0xFFFF, x); }
LAMINA_INLINE Vec<double> sqrt(Vec<double> x) { return _mm512_maskz_sqrt_pd(0xFF, x); }
LAMINA_INLINE Vec<float> floor(Vec<float> x) { return _mm512_floor_ps(x); }
LAMINA_INLINE Vec<double> floor(Vec<double> x) { return _mm512_floor_pd(x); }

LAMINA_INLINE bool any(Mask<float> mask) {
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) != 0;
}
LAMINA_INLINE bool any(Mask<double> mask) {
  return _mm512_test_epi64_mask(__m512i(mask), __m512i(mask)) != 0;
}

LAMINA_INLINE Vec<float> load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), shown(from, count));
}
LAMINA_INLINE Vec<double> load_first(const double* from, int count) {
  return _mm512_maskz_loadu_pd(__mmask8((1u << count) - 1), shown(from, count));
}
LAMINA_INLINE void store_first(float* to, Vec<float> x, int count) {
  _mm512_mask_storeu_ps(shown(to, count), __mmask16((1u << count) - 1), x);
}
LAMINA_INLINE void store_first(double* to, Vec<double> x, int count) {
  _mm512_mask_storeu_pd(shown(to, count), __mmask8((1u << count) - 1), x);
}

}  // namespace lamina::LAMINA_ISA
