// What the compiler's vector extensions cannot say, for AVX2 with FMA. Include simd.h, not this.
#pragma once

#include <immintrin.h>

#include "simd/vector.h"

namespace lamina::LAMINA_ISA {

LAMINA_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm256_fmadd_ps(a, b, c);
}
LAMINA_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}

LAMINA_INLINE Vec<float> sqrt(Vec<float> x) { return _mm256_sqrt_ps(x); }
LAMINA_INLINE Vec<double> sqrt(Vec<double> x) { return _mm256_sqrt_pd(x); }
LAMINA_INLINE Vec<float> floor(Vec<float> x) { return _mm256_floor_ps(x); }
LAMINA_INLINE Vec<double> floor(Vec<double> x) { return _mm256_floor_pd(x); }

LAMINA_INLINE bool any(Mask<float> mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }
LAMINA_INLINE bool any(Mask<double> mask) { return _mm256_movemask_pd(__m256d(mask)) != 0; }

LAMINA_INLINE Vec<float> load_first(const float* from, int count) {
  return _mm256_maskload_ps(shown(from, count),
                            __m256i(Mask<float>{0, 1, 2, 3, 4, 5, 6, 7} < count));
}
LAMINA_INLINE Vec<double> load_first(const double* from, int count) {
  return _mm256_maskload_pd(shown(from, count), __m256i(Mask<double>{0, 1, 2, 3} < count));
}

// In halves and quarters, because AMD processors take tens of cycles over a masked store.
LAMINA_INLINE void store_first(float* to, Vec<float> x, int count) {
  if (count == 8) return _mm256_storeu_ps(to, x);
  __m128 part = _mm256_castps256_ps128(x);
  if (count & 4) {
    _mm_storeu_ps(to, part);
    part = _mm256_extractf128_ps(x, 1);
    to += 4;
  }
  if (count & 2) {
    _mm_storeu_si64(to, _mm_castps_si128(part));
    part = _mm_movehl_ps(part, part);
    to += 2;
  }
  if (count & 1) _mm_store_ss(to, part);
}
LAMINA_INLINE void store_first(double* to, Vec<double> x, int count) {
  if (count == 4) return _mm256_storeu_pd(to, x);
  __m128d part = _mm256_castpd256_pd128(x);
  if (count & 2) {
    _mm_storeu_pd(to, part);
    part = _mm256_extractf128_pd(x, 1);
    to += 2;
  }
  if (count & 1) _mm_store_sd(to, part);
}

}  // namespace lamina::LAMINA_ISA
