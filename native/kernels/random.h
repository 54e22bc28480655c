// Counter-based random numbers: the same hash as the NumPy backend's, on 32-bit words.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

// The draws of one place in the code, in one step.
class Draws {
 public:
  Draws() = default;

  // The key is (seed low, seed high, step, first row of the batch).
  Draws(const uint32_t* key, uint32_t site, uint32_t per_row) {
    const uint32_t first = mix(mix(mix(key[0] + 0x9E3779B9u) ^ key[2]) ^ site);
    start_ = key[3] * per_row + first;
    second_ = mix(first ^ mix(key[1] + 0x85EBCA6Bu));
  }

  // Uniform between 0 and 1, for the elements with these flat indices.
  template <class T>
  LAMINA_INLINE Vec<T> at(Words<T> indices) const {
    using Signed = typename VectorOf<int32_t, kLanes<T>>::Type;
    const Signed bits = Signed(mix(mix(indices + start_) ^ second_) >> 9);
    return (__builtin_convertvector(bits, Vec<T>) + T(0.5)) * T(0x1p-23);
  }

 private:
  template <class Word>
  static LAMINA_INLINE Word mix(Word x) {
    x = (x ^ (x >> 16)) * 0x7FEB352Du;
    x = (x ^ (x >> 15)) * 0x846CA68Bu;
    return x ^ (x >> 16);
  }

  uint32_t start_ = 0, second_ = 0;
};

// One place in the code that draws numbers.
struct Draw {
  uint32_t site, per_row;

  // Fills whole vectors with the draws for `count` elements from `begin`.
  template <class T>
  void fill(T* to, const uint32_t* key, int64_t begin, int64_t count) const {
    const Draws draws(key, site, per_row);
    Words<T> indices = lane_numbers<Words<T>>() + uint32_t(begin);
    for (int64_t i = 0; i < count; i += kLanes<T>, indices += kLanes<T>) {
      store(to + i, draws.at<T>(indices));
    }
  }
};

}  // namespace lamina::LAMINA_ISA
