// The right factor of a product is read in panels: strips of columns a few vectors wide. Packed,
// each panel is contiguous, row after row, and is filled up to whole vectors with zeros.
#pragma once

#include "kernels/products/blocks.h"

namespace lamina::LAMINA_ISA {

// Six rows of this many vectors take three quarters of the registers; the rest hold the factors.
inline constexpr int kPanelVectors = kVectorRegisters / 8;

template <class T>
inline constexpr int64_t kPanel = kPanelVectors * kLanes<T>;

// The width of the next run of panels, for runs of `block` columns. A last vector joins its
// neighbours, since alone it would need a load for every multiply-add.
template <class T>
constexpr int64_t next_block(int64_t columns_left, int64_t block) {
  return columns_left <= block + kLanes<T> ? columns_left : block;
}

template <class T>
constexpr int64_t panel_count(int64_t columns) {
  return std::max<int64_t>(1, divide_up(columns - kLanes<T>, kPanel<T>));
}

// One of `parts` runs of whole panels.
template <class T>
Range column_share(int64_t columns, int64_t part, int64_t parts) {
  const int64_t panels = panel_count<T>(columns);
  const auto edge = [&](int64_t i) {
    return i == parts ? columns : panels * i / parts * kPanel<T>;
  };
  return {edge(part), edge(part + 1)};
}

template <class T>
int64_t widest_share(int64_t columns, int64_t parts) {
  const Range last = column_share<T>(columns, parts - 1, parts);  // none has more panels
  return parts == 1 ? columns
                    : std::max(last.end - last.begin,
                               divide_up(panel_count<T>(columns), parts) * kPanel<T>);
}

// Calls f(first column, width) for each panel.
template <class T, class F>
LAMINA_INLINE void for_each_panel(int64_t columns, const F& f) {
  for (int64_t column = 0, width; column < columns; column += width) {
    width = next_block<T>(columns - column, kPanel<T>);
    f(column, width);
  }
}

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// Copies into rows that are `stride` apart, filling each up to whole vectors with zeros.
template <class T>
void copy_rows(Matrix<T> from, int64_t rows, int64_t columns, T* to, int64_t stride);

// `to` takes depth * whole_vectors(columns) elements; a panel begins at its first column * depth.
template <class T>
void pack(Matrix<T> from, int64_t depth, int64_t columns, T* to);

}  // namespace lamina::LAMINA_ISA
