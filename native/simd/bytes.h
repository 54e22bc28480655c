// Sums of products of bytes. The dot-product instructions are written in assembly so that they need
// no build of the kernels of their own; ask `has_byte_dots` before running them.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

using Lanes = Words<float>;
using HalfLanes = VectorOf<uint16_t, 2 * kLanes<float>>::Type;

alignas(32) inline constexpr uint16_t kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Whether the bytes of `b` below are signed.
#if defined(LAMINA_ISA_NEON)
template <bool Dots>
inline constexpr bool kSignedBytes = Dots;
#else
template <bool Dots>
inline constexpr bool kSignedBytes = false;
#endif

// In each lane, sum + the products of the four bytes of `a` with those of `b`, modulo 2^32. Those
// of `a` must be from -64 to 64: two products then fit 16 bits, so vpmaddubsw never saturates.
template <bool Dots>
LAMINA_INLINE Lanes dot_bytes(Lanes a, Lanes b, Lanes sum) {
#if defined(LAMINA_ISA_AVX512)
  if constexpr (Dots) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
  }
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(b), __m512i(a));
  return in_register(sum + Lanes(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))));
#elif defined(LAMINA_ISA_AVX2)
  if constexpr (Dots) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(b), "x"(a));
    return sum;
  }
  // The ones stay in memory, since a tile has no register to spare.
  Lanes products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=x"(products)
      : "x"(b), "x"(a), "m"(kOnes));
  return sum;
#else
#if defined(LAMINA_ISA_NEON)
  if constexpr (Dots) {
    asm(
#if !defined(__ARM_FEATURE_DOTPROD)
        ".arch armv8.2-a+dotprod\n\t"
#endif
        "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(a), "w"(b));
    return sum;
  }
#endif
  using Signed = VectorOf<int16_t, 2 * kLanes<float>>::Type;
  const HalfLanes x = HalfLanes(a), y = HalfLanes(b);
  const Signed even = (Signed(x << 8) >> 8) * Signed(y & 0xff);
  const Lanes pairs = Lanes(even + (Signed(x) >> 8) * Signed(y >> 8));
  return sum + Lanes((Mask<float>(pairs << 16) >> 16) + (Mask<float>(pairs) >> 16));
#endif
}

}  // namespace lamina::LAMINA_ISA
