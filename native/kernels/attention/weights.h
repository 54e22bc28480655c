// From scores to weights. A tile of scores has a row for each key and a lane for each query, so
// maxima and sums need no reduction across lanes.
#pragma once

#include <limits>

#include "kernels/attention/group.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {

// Rows are taken this many at a time, to overlap their long chains of dependent instructions.
inline constexpr int kScoreRows = 4;

template <class T>
inline constexpr T kHiddenScore = -std::numeric_limits<T>::infinity();

// The maximum of no scores. It is finite, so that a hidden score minus it is not NaN.
template <class T>
inline constexpr T kNoMaximum = std::numeric_limits<T>::lowest();

// exp of each, for arguments that cannot overflow: within 2 ulp near 0, where weights count, and
// exactly 0 below the normal range. It takes two thirds of the general function's instructions.
template <int Count>
LAMINA_INLINE void exponentiate(Vec<float> (&x)[Count]) {
  // Were the floor known, the compiler would take two instructions for the maximum.
  const Vec<float> floor = in_register(broadcast(-88.f)), log2e = broadcast(1.44269504f);
  const Vec<float> rounder = broadcast(series::kRounder + 127);  // leaves the biased exponent
  Vec<float> scale[Count], power[Count];
  in_turn(x, [&](int i) { return floor > x[i] ? floor : x[i]; });
  in_turn(scale, [&](int i) { return fma(x[i], log2e, rounder); });
  in_turn(x, [&](int i) { return fma(x[i], log2e, rounder - scale[i]); });
  // The minimax polynomial of 2^x between -1/2 and 1/2.
  in_turn(power, [&](int i) { return series::polynomial(x[i], 0.009671513f, 0.0013264727f); });
  LAMINA_UNROLL for (const float c : {0.055507336f, 0.24022242f, 0.693147f, 1.f}) {
    in_turn(power, [&](int i) { return fma(power[i], x[i], broadcast(c)); });
  }
  in_turn(x, [&](int i) { return power[i] * Vec<float>(Words<float>(scale[i]) << 23); });
}

template <int Count>
LAMINA_INLINE void exponentiate(Vec<double> (&x)[Count]) {
  exp_each(x);
}

// Hides the scores that their queries do not see, in a column of `rows` vectors whose first is that
// of key `first`. It goes on to a multiple of kScoreRows.
template <class T>
LAMINA_INLINE void hide_scores(T* scores, int64_t stride, int64_t first, int64_t rows,
                               const QueryLanes<T>& lanes) {
  const int64_t begin = std::clamp<int64_t>(lanes.least_reach - first, 0, rows);
  for (int64_t i = begin; i < round_up(rows, kScoreRows); ++i) {
    const Mask<T> seen = lanes.reach > Lane<Mask<T>>(first + i);
    store(scores + i * stride, seen ? load(scores + i * stride) : broadcast(kHiddenScore<T>));
  }
}

}  // namespace lamina::LAMINA_ISA
