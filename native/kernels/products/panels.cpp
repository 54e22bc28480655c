#include "kernels/products/panels.h"

#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
void copy_transposed(Matrix<T> from, int64_t rows, int64_t columns, T* to, int64_t stride) {
  for_each_vector<T>(columns, [&](int64_t column, auto width) LAMINA_INLINE_LAMBDA {
    for_each_vector<T>(rows, [&](int64_t row, auto height) LAMINA_INLINE_LAMBDA {
      const T* source = from.from(row, column).data;
      if (height == 1) {  // as the ninth tap of a window is
        LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
          to[row * stride + column + i] = i < width ? source[i * from.column_stride] : 0;
        }
        return;
      }
      Vec<T> square[kLanes<T>];
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = i < width ? load_lanes(source + i * from.column_stride, height) : Vec<T>{};
      }
      transpose<T>(square);
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        if (i < height) store(to + (row + i) * stride + column, square[i]);
      }
    });
  });
}

}  // namespace

template <class T>
void copy_rows(Matrix<T> from, int64_t rows, int64_t columns, T* to, int64_t stride) {
  if (from.column_stride == 1 || columns == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector<T>(columns, [&](int64_t column, auto lanes) LAMINA_INLINE_LAMBDA {
        store(to + row * stride + column, load_lanes(from.from(row, 0).data + column, lanes));
      });
    }
  } else if (from.row_stride == 1) {
    copy_transposed(from, rows, columns, to, stride);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < whole_vectors<T>(columns); ++column) {
        to[row * stride + column] = column < columns ? *from.from(row, column).data : 0;
      }
    }
  }
}

template <class T>
void pack(Matrix<T> from, int64_t depth, int64_t columns, T* to) {
  // Where rows are contiguous, a few at a time cross all the panels, so that memory is read in no
  // more streams than the prefetcher follows.
  const int64_t band = from.column_stride == 1 ? 8 : depth;
  for (int64_t row = 0; row < depth; row += band) {
    const int64_t rows = std::min(band, depth - row);
    for_each_panel<T>(columns, [&](int64_t column, int64_t width) {
      const int64_t stride = whole_vectors<T>(width);
      const Matrix<T> source = from.from(row, column);
      T* panel = to + column * depth + row * stride;
      if (from.column_stride != 1 || width != kPanel<T>) {
        return copy_rows(source, rows, width, panel, stride);
      }
      for (int64_t i = 0; i < rows; ++i) {
        LAMINA_UNROLL for (int j = 0; j < kPanel<T>; j += kLanes<T>) {
          store(panel + i * kPanel<T> + j, load(source.data + i * source.row_stride + j));
        }
      }
    });
  }
}

template void copy_rows(Matrix<float>, int64_t, int64_t, float*, int64_t);
template void copy_rows(Matrix<double>, int64_t, int64_t, double*, int64_t);
template void pack(Matrix<float>, int64_t, int64_t, float*);
template void pack(Matrix<double>, int64_t, int64_t, double*);

}  // namespace lamina::LAMINA_ISA
