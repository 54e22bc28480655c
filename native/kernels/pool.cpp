// Pooling over one to three axes, with the channels in the lanes of a vector.
#include <span>

#include "kernels/kernels.h"
#include "kernels/loops.h"

namespace lamina::LAMINA_ISA {
namespace {

struct Axis {
  int64_t in = 1, out = 1, kernel = 1, stride = 1, dilation = 1, padding = 0;

  int64_t position(int64_t window, int64_t tap) const {
    return window * stride - padding + tap * dilation;
  }
  bool holds(int64_t window, int64_t tap) const {
    return position(window, tap) >= 0 && position(window, tap) < in;
  }
  bool holds(int64_t window) const { return holds(window, 0) && holds(window, kernel - 1); }

  // Whether each position is in exactly one window.
  bool tiled() const {
    return dilation == 1 && stride == kernel && padding >= 0 && out * stride - padding >= in;
  }
};

// The windows of a batch of images. A line is the windows along the last axis.
class Windows {
 public:
  explicit Windows(const Spec& spec)
      : batch(spec.ints("x_shape").front()), channels(spec.ints("x_shape").back()) {
    const size_t rank = spec.ints("kernel").size();
    for (size_t i = 0; i < rank; ++i) {
      axes_.at(3 - rank + i) = {spec.ints("x_shape").at(i + 1), spec.ints("y_shape").at(i + 1),
                                spec.ints("kernel")[i],         spec.ints("stride").at(i),
                                spec.ints("dilation").at(i),    spec.ints("padding").at(i)};
    }
    const auto& [depth, height, width] = axes_;
    image_size = depth.in * height.in * width.in * channels;
    lines_per_image = depth.out * height.out;
    threads = threads_for(batch * image_size, kElementsPerThread, spec.threads);
    taps_pitch_ = round_up(2 * depth.kernel * height.kernel * width.kernel, 8);
  }

  bool tiled() const { return std::ranges::all_of(axes_, &Axis::tiled); }

  size_t scratch_bytes() const { return threads * taps_pitch_ * sizeof(int64_t); }

  // Calls f(origin in x, offset in y, taps) for each window of some lines. The taps are the offsets
  // from the origin of the window's elements, in order, leaving out the padding. Their number is
  // part of their type for the usual 2x2 window, so that loops over them unroll.
  template <class F>
  void visit(Range lines, std::byte* scratch, int thread, const F& visitor) const {
    const F f = visitor;  // a copy, which its stores cannot be taken to change
    const auto& [depth, height, width] = axes_;
    int64_t* const whole = reinterpret_cast<int64_t*>(scratch) + thread * taps_pitch_;
    int64_t* const clipped = whole + taps_pitch_ / 2;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / lines_per_image * image_size;
      const int64_t d = line % lines_per_image / height.out, h = line % height.out;
      const size_t count = list_taps(d, h, [](int64_t) { return true; }, whole);
      for (int64_t w = 0; w < width.out; ++w) {
        const int64_t origin = image + width.position(w, 0) * channels;
        const int64_t out = (line * width.out + w) * channels;
        const bool inside = width.holds(w);
        if (inside && count == 4) {
          f(origin, out, std::array{whole[0], whole[1], whole[2], whole[3]});
        } else {
          const auto held = [&](int64_t tap) { return width.holds(w, tap); };
          f(origin, out,
            inside ? std::span(whole, count) : std::span(clipped, list_taps(d, h, held, clipped)));
        }
      }
    }
  }

  int64_t batch, channels, image_size, lines_per_image;
  int threads;

 private:
  template <class Held>
  size_t list_taps(int64_t d, int64_t h, const Held& held, int64_t* taps) const {
    const auto& [depth, height, width] = axes_;
    size_t count = 0;
    for (int64_t i = 0; i < depth.kernel; ++i) {
      for (int64_t j = 0; j < height.kernel; ++j) {
        if (!depth.holds(d, i) || !height.holds(h, j)) continue;
        const int64_t row = (depth.position(d, i) * height.in + height.position(h, j)) * width.in;
        for (int64_t k = 0; k < width.kernel; ++k) {
          if (held(k)) taps[count++] = (row + k * width.dilation) * channels;
        }
      }
    }
    return count;
  }

  std::array<Axis, 3> axes_;
  int64_t taps_pitch_;
};

template <class Op, class T>
LAMINA_INLINE Vec<T> reduce_window(const T* x, int64_t origin, const auto& taps, auto lanes) {
  if (taps.empty()) return broadcast<T>(Op::kStart);
  Vec<T> result = lanes.get(x + (origin + taps[0]));
  for (size_t i = 1; i < taps.size(); ++i) {
    result = Op::join(result, lanes.get(x + (origin + taps[i])));
  }
  return result;
}

template <class T>
class Pool final : public Kernel {
 public:
  explicit Pool(const Spec& spec) : windows_(spec), max_(spec.flag("max")) {}

  size_t scratch_bytes() const override { return windows_.scratch_bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* x = static_cast<const T*>(operands[0]);
    T* y = static_cast<T*>(operands[1]);
    max_ ? pool<Max>(x, y, scratch) : pool<Sum>(x, y, scratch);
  }

 private:
  template <class Op>
  void pool(const T* x, T* y, std::byte* scratch) const {
    const auto window = [x, y, channels = windows_.channels](int64_t origin, int64_t out,
                                                             auto taps) LAMINA_INLINE_LAMBDA {
      for_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        lanes.put(y + out + c, reduce_window<Op>(x, origin + c, taps, lanes));
      });
    };
    parallel(windows_.threads, [&](int thread, int threads) {
      const Range lines = share_of(windows_.batch * windows_.lines_per_image, thread, threads);
      windows_.visit(lines, scratch, thread, window);
    });
  }

  Windows windows_;
  bool max_;
};

template <class T>
class PoolGrad final : public Kernel {
 public:
  explicit PoolGrad(const Spec& spec)
      : windows_(spec), max_(spec.flag("max")), gate_(spec.flag("gate")) {}

  size_t scratch_bytes() const override { return windows_.scratch_bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    max_ ? spread<true>(operands, scratch) : spread<false>(operands, scratch);
  }

 private:
  template <bool ToLargest>
  void spread(void* const* operands, std::byte* scratch) const {
    const T *x = static_cast<const T*>(operands[0]), *dy = static_cast<const T*>(operands[1]);
    T* dx = static_cast<T*>(operands[2]);
    const bool tiled = windows_.tiled(), gate = gate_;
    const int64_t channels = windows_.channels;
    const auto window = [=](int64_t origin, int64_t out, auto taps) LAMINA_INLINE_LAMBDA {
      for_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        Vec<T> remaining = lanes.get(dy + out + c), largest{};
        if constexpr (ToLargest) {
          largest = reduce_window<Max>(x, origin + c, taps, lanes);
          if (gate) remaining = largest > 0 ? remaining : 0;
        }
        for (const int64_t tap : taps) {
          const int64_t at = origin + c + tap;
          Vec<T> share = remaining;
          if constexpr (ToLargest) {
            const Mask<T> passed = lanes.get(x + at) != largest;
            share = passed ? 0 : remaining;
            remaining = passed ? remaining : 0;
          }
          lanes.put(dx + at, tiled ? share : share + lanes.get(dx + at));
        }
      });
    };
    // Windows may overlap, so threads take whole images.
    parallel(windows_.threads, [&](int thread, int threads) {
      const auto [begin, end] = share_of(windows_.batch, thread, threads);
      const int64_t lines = windows_.lines_per_image;
      for (int64_t image = begin; image < end; ++image) {
        if (!tiled) fill<T>(dx + image * windows_.image_size, windows_.image_size, 0);
        windows_.visit({image * lines, (image + 1) * lines}, scratch, thread, window);
      }
    });
  }

  Windows windows_;
  bool max_, gate_;
};

}  // namespace

std::unique_ptr<Kernel> make_pool(const Spec& spec) { return make_typed<Pool>(spec); }

std::unique_ptr<Kernel> make_pool_grad(const Spec& spec) { return make_typed<PoolGrad>(spec); }

}  // namespace lamina::LAMINA_ISA
