// Shuffles across several vectors.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

// Lane i of the result is lane Pick(i) of a followed by b.
template <auto Pick, Vector V>
LAMINA_INLINE V shuffle(V a, V b) {
  return [a, b]<int... I>(std::integer_sequence<int, I...>) -> V {
    return __builtin_shufflevector(a, b, Pick(I)...);
  }(std::make_integer_sequence<int, kLanes<Lane<V>>>{});
}

// Trades a's odd runs of `Run` lanes for b's even ones.
template <int Run, Vector V>
LAMINA_INLINE void exchange(V& a, V& b) {
  constexpr int kB = kLanes<Lane<V>>;
  const V even = shuffle<[](int i) { return i & Run ? kB + i - Run : i; }>(a, b);
  b = shuffle<[](int i) { return i & Run ? kB + i : i + Run; }>(a, b);
  a = even;
}

// Transposes kLanes<T> vectors in place.
template <class T, int Run = 1>
LAMINA_INLINE void transpose(Vec<T>* rows) {
  constexpr int kB = kLanes<T>;
  if constexpr (Run == 1 && sizeof(T) == 4) {
    // Squares of four by interleaving, which is one instruction where trading single lanes is two.
    constexpr auto low = [](int i) { return (i & ~3) + (i & 3) / 2 + (i & 1) * kB; };
    constexpr auto high = [](int i) { return (i & ~3) + (i & 3) / 2 + (i & 1) * kB + 2; };
    LAMINA_UNROLL for (int i = 0; i < kB; i += 4) {
      Vec<T>* v = rows + i;
      const Vec<T> p = shuffle<low>(v[0], v[2]), q = shuffle<high>(v[0], v[2]);
      const Vec<T> r = shuffle<low>(v[1], v[3]), s = shuffle<high>(v[1], v[3]);
      v[0] = shuffle<low>(p, r), v[1] = shuffle<high>(p, r);
      v[2] = shuffle<low>(q, s), v[3] = shuffle<high>(q, s);
    }
    transpose<T, 4>(rows);
  } else if constexpr (Run < kB) {
    LAMINA_UNROLL for (int i = 0; i < kB; ++i) {
      if (!(i & Run)) exchange<Run>(rows[i], rows[i + Run]);
    }
    transpose<T, 2 * Run>(rows);
  }
}

// Lane i of the result is the sum of all the lanes of parts[i % Count]. Overwrites `parts`.
template <int Count, int Run = 1, Vector V>
LAMINA_INLINE V sum_each(V* parts) {
  if constexpr (Run == kLanes<Lane<V>>) {
    return parts[0];
  } else {
    if constexpr (Run >= Count) parts[0] += swap_lanes<Run>(parts[0]);
    LAMINA_UNROLL for (int i = 0; i + Run < Count; i += 2 * Run) {
      exchange<Run>(parts[i], parts[i + Run]);
      parts[i] += parts[i + Run];
    }
    return sum_each<Count, 2 * Run>(parts);
  }
}

}  // namespace lamina::LAMINA_ISA
