// The vector types. They are the compiler's own, so + - * /, comparisons, `mask ? a : b`, shifts,
// v[lane] and arithmetic with a scalar operand all work without wrappers.
#pragma once

#include <cstdint>

#if defined(LAMINA_SANITIZED)
// Instrumenting every inlined and unrolled copy would take the compiler ten times as long.
#define LAMINA_INLINE inline
#define LAMINA_INLINE_LAMBDA
#define LAMINA_UNROLL
#else
#define LAMINA_INLINE inline __attribute__((always_inline))
#define LAMINA_INLINE_LAMBDA __attribute__((always_inline))

// Before a loop of fixed length over an array that must stay in registers.
#define LAMINA_UNROLL _Pragma("GCC unroll 16")
#endif

namespace lamina::LAMINA_ISA {

#if defined(LAMINA_ISA_AVX512) || defined(LAMINA_WIDE)
inline constexpr int kVectorBytes = 64;
inline constexpr int kVectorRegisters = 32;
#elif defined(LAMINA_ISA_AVX2)
inline constexpr int kVectorBytes = 32;
inline constexpr int kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 16;
#endif

template <class T, int Count>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Count * sizeof(T))));
  typedef T Unaligned
      __attribute__((vector_size(Count * sizeof(T)), aligned(sizeof(T)), may_alias));
};

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

// One register of T.
template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::Type;

// As many 32-bit words as Vec<T> has lanes.
template <class T>
using Words = typename VectorOf<std::uint32_t, kLanes<T>>::Type;

// What comparing two Vec<T> gives: signed integers as wide as T, all ones where true.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

// The address sanitizer does not see masked loads and stores, so they show it their two ends.
template <class T>
LAMINA_INLINE T* shown(T* first, [[maybe_unused]] int count) {
#if defined(LAMINA_FENCES)
  if (count > 0) asm("" : : "x"(first[0]), "x"(first[count - 1]));
#endif
  return first;
}

}  // namespace lamina::LAMINA_ISA
