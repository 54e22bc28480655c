#include "kernels/convolutions/depthwise.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T, int Width, int Stride, int Windows>
LAMINA_INLINE void slide_over(const DepthwiseLine<T>& line, int64_t first, int64_t c) {
  const int lanes = static_cast<int>(std::min<int64_t>(kLanes<T>, line.channels - c));
  Vec<T> sums[Windows];
  const Vec<T> bias = line.bias ? load_lanes(line.bias + c, lanes) : Vec<T>{};
  LAMINA_UNROLL for (int i = 0; i < Windows; ++i) sums[i] = bias;
  const int64_t pitch = line.x_pitch, weight_pitch = line.weight_pitch;
  const T *corner = line.x + first * Stride * pitch + c, *weight = line.weights + c;
  for (const int64_t row : line.rows) {
    Vec<T> taps[Width];
    LAMINA_UNROLL for (int t = 0; t < Width; ++t, weight += weight_pitch) {
      taps[t] = in_register(load(weight));
    }
    const T* pixel = corner + row;
    _Pragma("GCC unroll 32") for (int j = 0; j < (Windows - 1) * Stride + Width; ++j) {
      const Vec<T> x = in_register(load(pixel));
      pixel = opaque(pixel + pitch);
      LAMINA_UNROLL for (int t = 0; t < Width; ++t) {
        const int i = (j - t) / Stride;
        if (j >= t && (j - t) % Stride == 0 && i < Windows) sums[i] = fma(x, taps[t], sums[i]);
      }
    }
  }
  line.clip.with_function([&](const auto& activate) LAMINA_INLINE_LAMBDA {
    LAMINA_UNROLL for (int i = 0; i < Windows; ++i) sums[i] = activate(sums[i]);
  });
  const int64_t y_pitch = line.y_pitch;
  T* y = line.y + first * y_pitch + c;
  if (lanes == kLanes<T>) [[likely]] {
    LAMINA_UNROLL for (int i = 0; i < Windows; ++i) store(y + i * y_pitch, sums[i]);
    return;
  }
  Vec<T> ragged[Windows];
  LAMINA_UNROLL for (int i = 0; i < Windows; ++i) ragged[i] = sums[i];
  _Pragma("GCC unroll 1") for (int i = 0; i < Windows; ++i)
      store_first(y + i * y_pitch, ragged[i], lanes);
}

// Seven sums, a row of seven taps and a pixel fit 16 registers, and usual widths leave no long
// tail.
template <class T, int Width, int Stride>
void slide(const DepthwiseLine<T>& given) {
  const DepthwiseLine<T> line = given;  // a copy, which the stores cannot be taken to change
  in_groups<7, 5, 3, 1>(line.windows, [&]<int Windows>(int64_t first) LAMINA_INLINE_LAMBDA {
    for (int64_t c = 0; c < line.channels; c += kLanes<T>) {
      slide_over<T, Width, Stride, Windows>(line, first, c);
    }
  });
}

}  // namespace

template <class T>
SlidingMethod<T> sliding_method(const Axis& axis) {
  constexpr SlidingMethod<T> kMethods[][2] = {{slide<T, 3, 1>, slide<T, 3, 2>},
                                              {slide<T, 5, 1>, slide<T, 5, 2>},
                                              {slide<T, 7, 1>, slide<T, 7, 2>}};
  const bool usual = axis.kernel == 3 || axis.kernel == 5 || axis.kernel == 7;
  if (!usual || axis.stride > 2 || (axis.dilation != 1 && axis.stride != 1)) return nullptr;
  return kMethods[axis.kernel / 2 - 1][axis.stride - 1];
}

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

template SlidingMethod<float> sliding_method(const Axis&);
template SlidingMethod<double> sliding_method(const Axis&);
template struct Depthwise<float>;
template struct Depthwise<double>;

}  // namespace lamina::LAMINA_ISA
