// The inner loops of depthwise convolutions. Nothing is summed over channels, so they are no matrix
// products: each lane is one channel. `weights` has a row of whole vectors for each tap, and y and
// dy have `channels` elements for each window.
#pragma once

#include "kernels/products/epilogue.h"
#include "kernels/products/windows.h"

namespace lamina::LAMINA_ISA {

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
