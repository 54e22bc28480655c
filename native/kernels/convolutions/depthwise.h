// The inner loops of depthwise convolutions. Nothing is summed over channels, so they are no matrix
// products: each lane is one channel. `weights` has a row of whole vectors for each tap, and y and
// dy have `channels` elements for each window.
#pragma once

#include <span>

#include "kernels/convolutions/clip.h"
#include "kernels/convolutions/windows.h"
#include "kernels/products/epilogue.h"

namespace lamina::LAMINA_ISA {

// Calls f<size>(first) on groups that cover [0, count), whose size is `Size` while that
// fits, then each of the `Smaller`.
template <int Size, int... Smaller, class F>
LAMINA_INLINE void in_groups(int64_t count, const F& f, int64_t first = 0) {
  for (; first + Size <= count; first += Size) f.template operator()<Size>(first);
  if constexpr (sizeof...(Smaller) > 0) in_groups<Smaller...>(count, f, first);
}

// The windows along one line of an image. Pixels of x must be readable up to whole vectors.
template <class T>
struct DepthwiseLine {
  const T* x;
  std::span<const int64_t> rows;  // where each row of the first window starts in x
  int64_t x_pitch;
  const T* weights;
  int64_t weight_pitch;
  const T* bias;
  Clip<T> clip;
  T* y;
  int64_t y_pitch, windows, channels;
};

template <class T>
using SlidingMethod = void (*)(const DepthwiseLine<T>&);

// Convolves a line, loading each pixel once for all the windows that hold it. Null for all but the
// usual windows along the line: 3, 5 or 7 wide, with a stride of 1 or 2. Dilated ones must have a
// stride of 1, and are given as several lines that interleave.
template <class T>
SlidingMethod<T> sliding_method(const Axis& axis);

// For any window.
template <class T>
struct Depthwise {
  const Offsets& taps;
  int64_t channels;

  void forward(const WindowBand<T>& x, const T* weights, T* y, Epilogue<T> epilogue) const;

  // Adds to `weights`.
  void add_weight_grad(const WindowBand<T>& x, const T* dy, T* weights) const;

  // Adds row i of dy, which is at dy_rows[i], to the window of dx at dx_rows[i].
  void add_input_grad(const T* dy, const int64_t* dy_rows, int64_t count, const T* weights, T* dx,
                      const int64_t* dx_rows) const;
};

}  // namespace lamina::LAMINA_ISA
