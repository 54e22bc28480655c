// A product as dot products, for factors that are both contiguous along the depth. That is how a
// dense layer's input and weights lie, and with few rows, packing the weights would cost more than
// multiplying by them.
#pragma once

#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {

// Whether this beats packing b and calling `multiply`.
template <class T>
bool dots_pay(Extent extent) {
  // Cycles for each column, as measured with AVX2.
  const double vectors = divide_up(extent.depth, kLanes<T>), rows = extent.rows;
  const double dots = rows * (0.56 * vectors + 3);
  const double filled =
      1.0 * whole_vectors<T>(extent.columns) / std::max<int64_t>(extent.columns, 1);
  const double packing = extent.columns * extent.depth * sizeof(T) > caches().l1 ? 6 : 3;
  return dots < (0.5 * rows + packing) * filled * extent.depth / kLanes<T>;
}

// out = epilogue(a * b), where a's column stride and b's row stride are 1.
template <class T>
void multiply_by_dots(Matrix<T> a, Matrix<T> b, T* out, int64_t out_stride,
                      const Epilogue<T>& epilogue, Extent extent);

}  // namespace lamina::LAMINA_ISA
