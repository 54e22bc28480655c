// Pairs of bfloat16 numbers, each pair in the place of one float, with the first in its low half.
// Only AVX-512 has these operations, and only on some processors. They are written in assembly so
// that they need no build of the kernels of their own; ask `has_bfloat16` before running them.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

// Whether this build has them for T.
template <class T>
inline constexpr bool kHasPairs = kVectorBytes == 64 && std::is_same_v<T, float>;

// The lanes of `first` and then those of `second`, rounded to the nearest even.
template <Vector V>
LAMINA_INLINE V pair_neighbours(V first, V second);

// sum + a.first * b.first + a.second * b.second, in each lane.
template <Vector V>
LAMINA_INLINE V fma_pairs(V a, V b, V sum);

// Each lane of `first` with the same lane of `second`.
template <Vector V>
LAMINA_INLINE V pair_lanes(V first, V second) {
  constexpr int kCount = kLanes<Lane<V>>;
  using Halves = typename VectorOf<uint16_t, 2 * kCount>::Type;
  const Halves rounded = Halves(pair_neighbours(first, second));
  return [rounded]<int... I>(std::integer_sequence<int, I...>) {
    return V(__builtin_shufflevector(rounded, rounded, (I / 2 + I % 2 * kCount)...));
  }(std::make_integer_sequence<int, 2 * kCount>{});
}

// Clang checks assembly even in a template that is never used.
#if defined(LAMINA_ISA_AVX512)
template <Vector V>
LAMINA_INLINE V pair_neighbours(V first, V second) {
  V pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
  return pairs;
}

template <Vector V>
LAMINA_INLINE V fma_pairs(V a, V b, V sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
#elif defined(LAMINA_WIDE)
template <Vector V>
LAMINA_INLINE V pair_neighbours(V first, V second) {
  typename VectorOf<uint16_t, 2 * kLanes<float>>::Type halves;
  for (int i = 0; i < 2 * kLanes<float>; ++i) {
    const V x = i < kLanes<float> ? first : second;
    const uint32_t bits = Words<float>(x)[i % kLanes<float>];
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    halves[i] = nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return V(halves);
}

template <Vector V>
LAMINA_INLINE V fma_pairs(V a, V b, V sum) {
  const auto x = Words<float>(a), y = Words<float>(b);
  return sum + V(x << 16) * V(y << 16) + V(x & 0xffff0000u) * V(y & 0xffff0000u);
}
#endif

}  // namespace lamina::LAMINA_ISA
