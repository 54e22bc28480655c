#include "kernels/products/depthwise.h"

namespace lamina::LAMINA_ISA {
namespace {

// Calls f<size>(first) on groups that cover [0, count), whose size is `Size` while that
// fits, then each of the `Smaller`.
template <int Size, int... Smaller, class F>
LAMINA_INLINE void in_groups(int64_t count, const F& f, int64_t first = 0) {
  for (; first + Size <= count; first += Size) f.template operator()<Size>(first);
  if constexpr (sizeof...(Smaller) > 0) in_groups<Smaller...>(count, f, first);
}

}  // namespace

template <class T>
void Depthwise<T>::forward(const WindowBand<T>& x, const T* weights, T* y,
                           Epilogue<T> epilogue) const {
  const int64_t width = channels, stride = whole_vectors<T>(width);
  // Eight windows share each vector of weights, and keep both multiply-add units busy.
  in_groups<8, 1>(x.count, [&]<int Size>(int64_t first) LAMINA_INLINE_LAMBDA {
    const T* windows[Size];
    LAMINA_UNROLL for (int i = 0; i < Size; ++i) windows[i] = opaque(x.data + x.starts[first + i]);
    for_each_vector<T>(width, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> sums[Size] = {};
      const T* row = weights + c;
      for (const int64_t tap : taps) {
        const Vec<T> weight = load(row);
        row += stride;
        LAMINA_UNROLL for (int i = 0; i < Size; ++i) {
          sums[i] = fma(load_lanes(windows[i] + (tap + c), lanes), weight, sums[i]);
        }
      }
      LAMINA_UNROLL for (int i = 0; i < Size; ++i)
          epilogue.write(y, (first + i) * width, c, sums[i], lanes);
    });
  });
}

template <class T>
void Depthwise<T>::add_weight_grad(const WindowBand<T>& x, const T* dy, T* weights) const {
  // Few enough windows that their cache lines are still there for the next vector of channels.
  constexpr int64_t kWindows = 32;
  const int64_t width = channels, stride = whole_vectors<T>(width);
  for (int64_t begin = 0; begin < x.count; begin += kWindows) {
    const int64_t end = std::min(begin + kWindows, x.count);
    in_groups<9, 5, 3, 1>(std::ssize(taps), [&]<int Size>(int64_t first) LAMINA_INLINE_LAMBDA {
      const T* sources[Size];
      LAMINA_UNROLL for (int t = 0; t < Size; ++t) sources[t] = opaque(x.data + taps[first + t]);
      for_each_vector<T>(width, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        Vec<T> sums[Size] = {};
        for (int64_t i = begin; i < end; ++i) {
          const Vec<T> gradient = load_lanes(dy + i * width + c, lanes);
          const int64_t start = x.starts[i] + c;
          LAMINA_UNROLL for (int t = 0; t < Size; ++t) {
            sums[t] = fma(load_lanes(sources[t] + start, lanes), gradient, sums[t]);
          }
        }
        LAMINA_UNROLL for (int t = 0; t < Size; ++t) {
          T* total = weights + (first + t) * stride + c;
          store(total, load(total) + sums[t]);
        }
      });
    });
  }
}

template <class T>
void Depthwise<T>::add_input_grad(const T* dy, const int64_t* dy_rows, int64_t count,
                                  const T* weights, T* dx, const int64_t* dx_rows) const {
  const int64_t width = channels, stride = whole_vectors<T>(width);
  in_groups<8, 1>(count, [&]<int Size>(int64_t first) LAMINA_INLINE_LAMBDA {
    T* windows[Size];
    LAMINA_UNROLL for (int i = 0; i < Size; ++i) windows[i] = opaque(dx + dx_rows[first + i]);
    for_each_vector<T>(width, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> gradients[Size];
      LAMINA_UNROLL for (int i = 0; i < Size; ++i) gradients[i] =
          load_lanes(dy + dy_rows[first + i] + c, lanes);
      const T* row = weights + c;
      for (const int64_t tap : taps) {
        const Vec<T> weight = load(row);
        row += stride;
        // dx's pixels are whole vectors wide.
        LAMINA_UNROLL for (int i = 0; i < Size; ++i) {
          T* total = windows[i] + (tap + c);
          store(total, fma(gradients[i], weight, load(total)));
        }
      }
    });
  });
}

template struct Depthwise<float>;
template struct Depthwise<double>;

}  // namespace lamina::LAMINA_ISA
