// The activations that are a clip: ReLU, ReLU6 and hard tanh, and, as x times a clip, hard swish.
#pragma once

#include <limits>

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

template <class T>
struct Clip {
  T low = -std::numeric_limits<T>::infinity(), high = std::numeric_limits<T>::infinity();
  T scale = 0, shift = 0;  // given a scale, the result is x * clip(scale * x + shift)

  bool operator==(const Clip&) const = default;

  // Calls f with the function of a vector, so that f's loops test no flag. NaN stays.
  template <class F>
  LAMINA_INLINE void with_function(const F& f) const {
    const auto clip = [low = broadcast(low), high = broadcast(high)](Vec<T> x) {
      x = low > x ? low : x;
      return high < x ? high : x;
    };
    if (scale == 0) return f(clip);
    f([clip, scale = scale, shift = shift](Vec<T> x) { return x * clip(x * scale + shift); });
  }
};

}  // namespace lamina::LAMINA_ISA
