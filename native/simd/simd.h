// Vectors for the instruction set that is being compiled. Besides what is here and in vector.h,
// each instruction set's header gives:
//   fma(a, b, c), sqrt(x), floor(x), any(mask)
//   load_first(from, count)      the other lanes are 0 and their memory is not touched
//   store_first(to, x, count)    in both, 0 <= count <= kLanes<T>
#pragma once

#include <type_traits>
#include <utility>

#include "simd/vector.h"

#if defined(LAMINA_ISA_AVX512)
#include "simd/avx512.h"
#elif defined(LAMINA_ISA_AVX2)
#include "simd/avx2.h"
#else
#include "simd/portable.h"
#endif

namespace lamina::LAMINA_ISA {

template <class V>
concept Vector = !std::is_class_v<V> && !std::is_pointer_v<V> && requires(V v) { v[0]; };

// The type of one lane of V.
template <Vector V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class T>
LAMINA_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kLanes<T>>::Unaligned*>(from);
}

template <class T>
LAMINA_INLINE void store(T* to, Vec<T> x) {
  *reinterpret_cast<typename VectorOf<T, kLanes<T>>::Unaligned*>(to) = x;
}

// Subtracting zero, unlike adding it, keeps -0 and so compiles to nothing.
template <class T>
LAMINA_INLINE Vec<T> broadcast(T x) {
  return x - Vec<T>{};
}

// Stops the compiler from loading x again for each of its uses.
template <Vector V>
LAMINA_INLINE V in_register(V x) {
#if defined(__x86_64__) && !defined(LAMINA_WIDE)
  asm("" : "+v"(x));
#endif
  return x;
}

// 0, 1, 2, ... in any vector type.
template <Vector V>
LAMINA_INLINE V lane_numbers() {
  V x{};
  for (unsigned i = 0; i < sizeof(V) / sizeof(Lane<V>); ++i) x[i] = Lane<V>(i);
  return x;
}

// Converts each lane's value, as static_cast would. A cast, To(x), reinterprets the bits.
template <Vector To, Vector From>
LAMINA_INLINE To convert(From x) {
  return __builtin_convertvector(x, To);
}

// NaN if either is, like NumPy's maximum and minimum.
template <Vector V>
LAMINA_INLINE V max(V a, V b) {
  return ((a > b) | (a != a)) ? a : b;
}
template <Vector V>
LAMINA_INLINE V min(V a, V b) {
  return ((a < b) | (a != a)) ? a : b;
}

// max(x, 0) in one instruction; NaN stays.
template <Vector V>
LAMINA_INLINE V relu(V x) {
  return V{} > x ? V{} : x;
}

template <Vector V>
LAMINA_INLINE V abs(V x) {
  using Bits = Mask<Lane<V>>;
  return V(Bits(x) & ~Bits(-V{}));
}

template <Vector V>
LAMINA_INLINE V copy_sign(V magnitude, V sign) {
  using Bits = Mask<Lane<V>>;
  return V(Bits(abs(magnitude)) | (Bits(sign) & Bits(-V{})));
}

// Lane i of the result is lane i ^ Distance of x.
template <int Distance, Vector V>
LAMINA_INLINE V swap_lanes(V x) {
  return [x]<int... I>(std::integer_sequence<int, I...>) -> V {
    return __builtin_shufflevector(x, x, (I ^ Distance)...);
  }(std::make_integer_sequence<int, kLanes<Lane<V>>>{});
}

template <Vector V, int Distance = kLanes<Lane<V>> / 2>
LAMINA_INLINE Lane<V> sum_lanes(V x) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return sum_lanes<V, Distance / 2>(x + swap_lanes<Distance>(x));
  }
}

template <Vector V, int Distance = kLanes<Lane<V>> / 2>
LAMINA_INLINE Lane<V> max_lanes(V x) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return max_lanes<V, Distance / 2>(max(x, swap_lanes<Distance>(x)));
  }
}

}  // namespace lamina::LAMINA_ISA
