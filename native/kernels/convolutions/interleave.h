// Weights have their taps innermost, and the products that make their gradients have them
// outermost.
#pragma once

#include "kernels/products/blocks.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {

// to[column * rows + row] = from[row * stride + column], where rows are whole vectors long.
template <class T>
void interleave(const T* from, int64_t stride, int64_t rows, int64_t columns, T* to) {
  for_each_vector<T>(columns, [&](int64_t column, auto width) LAMINA_INLINE_LAMBDA {
    for_each_vector<T>(rows, [&](int64_t row, auto height) LAMINA_INLINE_LAMBDA {
      const T* source = from + row * stride + column;
      T* target = to + column * rows + row;
      if (height == 1) {
        for (int i = 0; i < width; ++i) target[i * rows] = source[i];
        return;
      }
      Vec<T> square[kLanes<T>];
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = i < height ? load(source + i * stride) : Vec<T>{};
      }
      transpose<T>(square);
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        if (i < width) store_lanes(target + i * rows, square[i], height);
      }
    });
  });
}

}  // namespace lamina::LAMINA_ISA
