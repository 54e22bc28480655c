// The one product under all the others. Its left factor and its result are addressed through
// tables of offsets, so a window of an image is as good a row as a row of a matrix is.
#pragma once

#include "kernels/products/epilogue.h"
#include "kernels/products/lookahead.h"
#include "kernels/products/panels.h"

namespace lamina::LAMINA_ISA {

// Every tile's height divides this (but for the rare five), so blocks of rows are multiples of it.
inline constexpr int64_t kRowGrain = 24;

// Deep enough that storing a tile costs a few percent of computing it, and shallow enough that a
// panel stays near the first-level cache while all the rows pass over it. Transformers' widths are
// often multiples of 384, and AVX2's panels are narrow enough to take that whole.
inline constexpr int64_t kDepthBlock = kVectorRegisters == 32 ? 320 : 384;

// A tile looks ahead once in this many steps of depth: some 400 cycles, which is about how long a
// burst of fetches takes to arrive.
inline constexpr int64_t kStretch = kVectorRegisters == 32 ? 16 : 64;

// Element (i, k) is data[rows[i] + depth[k]].
template <class T>
struct Left {
  const T* data;
  const int64_t* rows;
  const int64_t* depth;
};

template <class T>
struct Right {
  const T* data;
  int64_t column_step;  // from one panel to the next, per column
  int64_t row_stride;   // 0 if packed, where it is the panel's width
  int64_t first_row;
  bool paired = false;  // both factors hold pairs (see pairs.h), which the depth then counts

  static Right packed(const T* data, int64_t depth, bool paired = false) {
    return {data, depth, 0, 0, paired};
  }

  // Each row must be readable up to a whole number of vectors.
  static Right in_place(const T* data, int64_t row_stride) { return {data, 1, row_stride, 0}; }

  // `column` must be the start of a panel.
  Right from(int64_t row, int64_t column) const {
    return {data + column * column_step, column_step, row_stride, first_row + row, paired};
  }
};

// Element (i, j) is data[rows[i] + j]. Rows may overlap if the epilogue's addend is `data`.
template <class T>
struct Target {
  T* data;
  const int64_t* rows;
  Epilogue<T> epilogue = {};
  // With such an addend: rows may be read, and written back as they were, up to a whole vector.
  bool has_slack = false;
};

struct Extent {
  int64_t rows, columns, depth;
};

// About how many times `multiply` fetches from its lookahead.
template <class T>
int64_t tile_count(Extent extent) {
  return divide_up(extent.rows, 6) * panel_count<T>(extent.columns) *
         divide_up(extent.depth, kStretch);
}

// out = epilogue(a * b), on this thread.
template <class T>
void multiply(const Left<T>& a, const Right<T>& b, const Target<T>& out, Extent extent,
              Lookahead* lookahead = nullptr);

}  // namespace lamina::LAMINA_ISA
