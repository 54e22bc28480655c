#include "kernels/products/dots.h"

#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

// A tile's sums, its rows' vectors and one column's vector fill the registers.
template <class T>
constexpr int kColumns = std::min(4, kLanes<T>);
constexpr int kRows = kVectorRegisters == 16 ? 3 : 6;

template <class T>
struct Dots {
  Matrix<T> a, b;
  T* out;
  int64_t out_stride;
  Epilogue<T> epilogue;
  int64_t depth;

  // A tile's `width` columns are `spacing` apart.
  template <int Rows>
  void tiles(int64_t row, int64_t end, int64_t column, int width, int64_t spacing) const {
    for (; row + Rows <= end; row += Rows) tile<Rows>(row, column, width, spacing);
    if constexpr (Rows > 1) {
      if (row < end) tiles<Rows - 1>(row, end, column, width, spacing);
    }
  }

  template <int Rows>
  LAMINA_INLINE void tile(int64_t row, int64_t column, int width, int64_t spacing) const {
    const T* rows[Rows];
    const T* columns[kColumns<T>];
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = a.from(row + r, 0).data;
    LAMINA_UNROLL for (int c = 0; c < kColumns<T>; ++c) {
      columns[c] = b.from(0, column + std::min(c, width - 1) * spacing).data;
    }
    Vec<T> sums[Rows][kColumns<T>] = {};
    for_each_vector<T>(depth, [&](int64_t k, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> left[Rows];
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) left[r] = load_lanes(rows[r] + k, lanes);
      LAMINA_UNROLL for (int c = 0; c < kColumns<T>; ++c) {
        const Vec<T> right = in_register(load_lanes(columns[c] + k, lanes));
        LAMINA_UNROLL for (int r = 0; r < Rows; ++r) sums[r][c] = fma(left[r], right, sums[r][c]);
      }
    });
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> results = sum_each<kColumns<T>>(sums[r]);
      const int64_t start = (row + r) * out_stride;
      if (spacing == 1) {
        epilogue.write(out, start, column, results, width);
        continue;
      }
      for (int c = 0; c < width; ++c) {
        epilogue.write(out, start, column + c * spacing, broadcast<T>(results[c]), 1);
      }
    }
  }
};

}  // namespace

template <class T>
void multiply_by_dots(Matrix<T> a, Matrix<T> b, T* out, int64_t out_stride,
                      const Epilogue<T>& epilogue, Extent extent) {
  const Dots<T> dots{a, b, out, out_stride, epilogue, extent.depth};
  // A block of rows is read again for every few columns, so it should stay in the second level.
  const int64_t room = l2_holds<T>() / 4;
  const int64_t block = extent.rows * extent.depth <= room
                            ? extent.rows
                            : even_block(extent.rows, room / extent.depth, kRows);
  // Weights that come from memory arrive faster as several long streams (see few_rows.h).
  const bool streamed =
      extent.rows <= kRows && extent.depth >= 256 && extent.columns * extent.depth > l2_holds<T>();
  const int64_t spacing = streamed ? extent.columns / kColumns<T> : 0;
  for (int64_t column = 0; column < spacing; ++column) {
    dots.template tiles<kRows>(0, extent.rows, column, kColumns<T>, spacing);
  }
  for (int64_t row = 0; row < extent.rows; row += block) {
    for (int64_t column = spacing * kColumns<T>; column < extent.columns; column += kColumns<T>) {
      const int width = static_cast<int>(std::min<int64_t>(kColumns<T>, extent.columns - column));
      dots.template tiles<kRows>(row, std::min(row + block, extent.rows), column, width, 1);
    }
  }
}

template void multiply_by_dots(Matrix<float>, Matrix<float>, float*, int64_t,
                               const Epilogue<float>&, Extent);
template void multiply_by_dots(Matrix<double>, Matrix<double>, double*, int64_t,
                               const Epilogue<double>&, Extent);

}  // namespace lamina::LAMINA_ISA
