// Counter-based random numbers: the same hash as the NumPy backend's, on 32-bit words.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

// One place in the code that draws numbers.
struct Draw {
  uint32_t site, per_row;

  // Fills whole vectors with the draws for `count` elements from `begin`. The key is (seed low,
  // seed high, step, first row of the batch).
  template <class T>
  void fill(T* to, const uint32_t* key, int64_t begin, int64_t count) const {
    const uint32_t first = mix(mix(mix(key[0] + 0x9E3779B9u) ^ key[2]) ^ site);
    const uint32_t second = mix(first ^ mix(key[1] + 0x85EBCA6Bu));
    Words<T> place = lane_numbers<Words<T>>() + (key[3] * per_row + uint32_t(begin) + first);
    for (int64_t i = 0; i < count; i += kLanes<T>, place += kLanes<T>) {
      using Signed = typename VectorOf<int32_t, kLanes<T>>::Type;
      const Signed bits = Signed(mix(mix(place) ^ second) >> 9);
      store(to + i, (__builtin_convertvector(bits, Vec<T>) + T(0.5)) * T(0x1p-23));
    }
  }

 private:
  template <class Word>
  static LAMINA_INLINE Word mix(Word x) {
    x = (x ^ (x >> 16)) * 0x7FEB352Du;
    x = (x ^ (x >> 15)) * 0x846CA68Bu;
    return x ^ (x >> 16);
  }
};

}  // namespace lamina::LAMINA_ISA
