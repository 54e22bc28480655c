// The operations of avx2.h and avx512.h, lane by lane, for any processor. On Arm the compiler turns
// these loops into NEON's own instructions. Include simd.h, not this.
#pragma once

#include "simd/vector.h"

namespace lamina::LAMINA_ISA {

// Fused only where the processor can.
LAMINA_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return a * b + c; }
LAMINA_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return a * b + c; }

LAMINA_INLINE Vec<float> sqrt(Vec<float> x) {
  for (int i = 0; i < kLanes<float>; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}
LAMINA_INLINE Vec<double> sqrt(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}
LAMINA_INLINE Vec<float> floor(Vec<float> x) {
  for (int i = 0; i < kLanes<float>; ++i) x[i] = __builtin_floorf(x[i]);
  return x;
}
LAMINA_INLINE Vec<double> floor(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_floor(x[i]);
  return x;
}

template <class M>
LAMINA_INLINE bool any(M mask) {
  bool found = false;
  for (unsigned i = 0; i < sizeof(M) / sizeof(mask[0]); ++i) found |= mask[i] != 0;
  return found;
}

template <class T>
LAMINA_INLINE Vec<T> load_first(const T* from, int count) {
  Vec<T> x{};
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) x[i] = from[i];
  }
  return x;
}
template <class T>
LAMINA_INLINE void store_first(T* to, Vec<T> x, int count) {
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = x[i];
  }
}

}  // namespace lamina::LAMINA_ISA
