#include "kernels/products/pairs.h"

#include "platform.h"
#include "simd/bfloat16.h"

namespace lamina::LAMINA_ISA {

bool has_bfloat16() {
#if defined(LAMINA_ISA_AVX512)
  return platform::supports(platform::Feature::avx512_bf16);
#elif defined(LAMINA_WIDE)
  return true;
#else
  return false;
#endif
}

template <class T>
void pair_rows(Matrix<T> from, int64_t rows, int64_t depth, T* to, int64_t stride) {
  if constexpr (kHasPairs<T>) {
    if (from.column_stride != 1) {
      copy_rows(from, rows, depth, to, stride);
      from = {to, stride, 1};
    }
    for (int64_t row = 0; row < rows; ++row) {
      const T* source = from.from(row, 0).data;
      const auto read = [&](int64_t k) LAMINA_INLINE_LAMBDA {
        return k < depth ? load_lanes(source + k, std::min<int64_t>(depth - k, kLanes<T>))
                         : Vec<T>{};
      };
      for (int64_t k = 0; k < depth; k += 2 * kLanes<T>) {
        store(to + row * stride + k / 2, pair_neighbours(read(k), read(k + kLanes<T>)));
      }
    }
  }
}

template <class T>
void pair_panels(T* packed, int64_t depth, int64_t columns, int64_t gap) {
  if constexpr (kHasPairs<T>) {
    for_each_panel<T>(columns, [&](int64_t column, int64_t width) {
      const int64_t stride = whole_vectors<T>(width);
      T* panel = packed + column * depth;
      for (int64_t row = 0; row < pair_count(depth / gap) * gap; ++row) {
        const int64_t k = row + row / gap * gap;
        for (int64_t j = 0; j < stride; j += kLanes<T>) {
          const T* first = panel + k * stride + j;
          const Vec<T> second = k + gap < depth ? load(first + gap * stride) : Vec<T>{};
          store(panel + row * stride + j, pair_lanes(load(first), second));
        }
      }
    });
  }
}

template void pair_rows(Matrix<float>, int64_t, int64_t, float*, int64_t);
template void pair_rows(Matrix<double>, int64_t, int64_t, double*, int64_t);
template void pair_panels(float*, int64_t, int64_t, int64_t);
template void pair_panels(double*, int64_t, int64_t, int64_t);

}  // namespace lamina::LAMINA_ISA
