// Pooling over one to three axes, with the channels in the lanes of a vector.
#include "kernels/kernels.h"
#include "kernels/pool_windows.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class Op, class T>
LAMINA_INLINE Vec<T> reduce_window(const T* x, int64_t origin, const auto& taps, auto lanes) {
  if (taps.empty()) return broadcast<T>(Op::kStart);
  Vec<T> sum = lanes.get(x + (origin + taps[0])), largest = sum;
  for (size_t i = 1; i < taps.size(); ++i) {
    const Vec<T> next = in_register(lanes.get(x + (origin + taps[i])));
    sum += next;
    largest = largest > next ? largest : next;
  }
  if constexpr (std::is_same_v<Op, Sum>) return sum;
  // That maximum is one instruction, but may drop a NaN. The sum tells if there can have been one.
  if (any(sum != sum)) [[unlikely]] {
    for (const int64_t tap : taps) largest = Max::join(largest, lanes.get(x + (origin + tap)));
  }
  return largest;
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
      cover_with_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        claim_ahead(y + out + c);
        lanes.put(y + out + c, reduce_window<Op>(x, origin + c, taps, lanes));
      });
    };
    parallel(windows_.threads, [&](int thread, int threads) {
      const Range lines = share_of(windows_.batch * windows_.lines_per_image, thread, threads);
      windows_.visit(lines, scratch, thread, window);
    });
  }

  PoolWindows windows_;
  bool max_;
};

// to[i] = the reduction of from[offset + i] over the offsets, of which there is at least one.
template <class Op, class T>
LAMINA_INLINE void join_runs(const T* from, std::span<const int64_t> offsets, int64_t count,
                             T* to) {
  const auto join = [&]<int Vectors>(int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    Vec<T> results[Vectors];
    const T* first = from + offsets[0] + i;
    LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) results[v] = lanes.get(first + v * kLanes<T>);
    for (const int64_t offset : offsets.subspan(1)) {
      LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vec<T> a = in_register(lanes.get(from + offset + i + v * kLanes<T>)), b = results[v];
        // This maximum keeps a NaN in b, and a mask of all ones is one too.
        results[v] = std::is_same_v<Op, Sum> ? a + b : Vec<T>(Mask<T>(a > b ? a : b) | (a != a));
      }
    }
    LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) lanes.put(to + i + v * kLanes<T>, results[v]);
  };
  int64_t i = 0;
  for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>)
    join.template operator()<4>(i, AllLanes<T>{});
  for_vectors<T>(count - i, [&](int64_t j, auto lanes) LAMINA_INLINE_LAMBDA {
    join.template operator()<1>(i + j, lanes);
  });
}

// Overlapping windows share their columns. So the lines under a line of windows are reduced first,
// into one padded line, and the windows are then reduced along that.
template <class T>
class OverlappingPool final : public Kernel {
 public:
  explicit OverlappingPool(const Spec& spec)
      : windows_(spec),
        across_(windows_.across()),
        max_(spec.flag("max")),
        length_(round_up((across_.in + 2 * across_.kernel) * windows_.channels, 16)) {
    for (int64_t tap = 0; tap < across_.kernel; ++tap) taps_.push_back(tap * windows_.channels);
  }

  static bool applies(const PoolAxis& axis) {
    return axis.kernel > axis.stride && axis.dilation == 1 && axis.padding >= 0 &&
           axis.padding < axis.kernel && axis.position(axis.out - 1, 0) < axis.in;
  }

  size_t scratch_bytes() const override {
    return windows_.scratch_bytes() + windows_.threads * length_ * sizeof(T);
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* x = static_cast<const T*>(operands[0]);
    T* y = static_cast<T*>(operands[1]);
    parallel(windows_.threads, [&](int thread, int threads) {
      const Range lines = share_of(windows_.batch * windows_.lines_per_image, thread, threads);
      max_ ? pool<Max>(x, y, lines, scratch, thread) : pool<Sum>(x, y, lines, scratch, thread);
    });
  }

 private:
  template <class Op>
  void pool(const T* x, T* y, Range lines, std::byte* scratch, int thread) const {
    const int64_t channels = windows_.channels, size = across_.out * channels;
    T* padded = reinterpret_cast<T*>(scratch + windows_.scratch_bytes()) + thread * length_;
    fill<T>(padded, length_, Op::kStart);
    // Without a stride, a whole line of windows is one run.
    const int64_t run = across_.stride == 1 ? size : channels;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const auto under = windows_.lines_under(line, scratch, thread);
      if (under.empty()) {
        fill<T>(y + line * size, size, Op::kStart);
        continue;
      }
      join_runs<Op>(x, under, across_.in * channels, padded + across_.padding * channels);
      for (int64_t i = 0; i < size; i += run) {
        join_runs<Op>(padded + i * across_.stride, taps_, run, y + line * size + i);
      }
    }
  }

  const PoolWindows windows_;
  const PoolAxis across_;
  const bool max_;
  const int64_t length_;  // of the padded line
  std::vector<int64_t> taps_;
};

template <class T>
class PoolGrad final : public Kernel {
 public:
  explicit PoolGrad(const Spec& spec)
      : windows_(spec), max_(spec.flag("max")), gate_(spec.flag("gate")) {}

  size_t scratch_bytes() const override { return windows_.scratch_bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    if (windows_.tiled()) {
      max_ ? spread<true, true>(operands, scratch) : spread<false, true>(operands, scratch);
    } else {
      max_ ? spread<true, false>(operands, scratch) : spread<false, false>(operands, scratch);
    }
  }

 private:
  template <bool ToLargest, bool Tiled>
  void spread(void* const* operands, std::byte* scratch) const {
    const T *x = static_cast<const T*>(operands[0]), *dy = static_cast<const T*>(operands[1]);
    T* dx = static_cast<T*>(operands[2]);
    const bool gate = gate_;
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
          if (Tiled) claim_ahead(dx + at);
          lanes.put(dx + at, Tiled ? share : share + lanes.get(dx + at));
        }
      });
    };
    // Windows may overlap, so threads take whole images.
    parallel(windows_.threads, [&](int thread, int threads) {
      const auto [begin, end] = share_of(windows_.batch, thread, threads);
      for (int64_t image = begin; image < end; ++image) {
        if (!Tiled) fill<T>(dx + image * windows_.image_size, windows_.image_size, 0);
        windows_.visit(windows_.lines_of(image), scratch, thread, window);
      }
    });
  }

  PoolWindows windows_;
  bool max_, gate_;
};

}  // namespace

std::unique_ptr<Kernel> make_pool(const Spec& spec) {
  const bool overlaps = OverlappingPool<float>::applies(PoolWindows(spec).across());
  return overlaps ? make_typed<OverlappingPool>(spec) : make_typed<Pool>(spec);
}

std::unique_ptr<Kernel> make_pool_grad(const Spec& spec) { return make_typed<PoolGrad>(spec); }

}  // namespace lamina::LAMINA_ISA
