// The left factor as integers. Each row has a step of its own, so none depends on another.
//
// An integer is two digits, `low + 128 * high`, each from -64 to 63. The step is chosen so that
// only outliers have a high digit. So they neither coarsen the rest of their row nor are clipped.
#pragma once

#include "kernels/int8/int8.h"
#include "kernels/products/blocks.h"

namespace lamina::LAMINA_ISA {

inline constexpr int kDigitBits = 7;

// A row's integers average under 64 in magnitude, so a sum this deep fits 32 bits.
inline constexpr int64_t kMostDepth = 1 << 18;

struct RowHeader {
  float step;        // NaN if the row is not finite
  uint32_t total;    // of the integers
  int32_t outliers;  // how many words have a high digit
};

// Each row has room for three planes of `words` words: its low digits, those words of its high
// digits that are not 0, and their places.
struct IntegerRows {
  RowHeader* headers;
  uint32_t* planes;
  int64_t words;

  static int64_t stride_for(int64_t words) { return odd_lines<uint32_t>(3 * words); }
  IntegerRows from(int64_t row) const {
    return {headers + row, planes + row * stride_for(words), words};
  }
};

// Writes the first row of `to` from x * gains. `staged` has room for whole chunks, and may be x.
void quantize_row(const float* x, const float* gains, int64_t depth, float* staged,
                  const IntegerRows& to);

}  // namespace lamina::LAMINA_ISA
