// The geometry of pooling over one to three axes.
#pragma once

#include <span>

#include "kernels/loops.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

struct PoolAxis {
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
class PoolWindows {
 public:
  explicit PoolWindows(const Spec& spec)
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
    count = batch * lines_per_image * width.out;
    threads = threads_for(batch * image_size, kElementsPerThread, spec.threads);
    taps_pitch_ = round_up(2 * depth.kernel * height.kernel * width.kernel, 8);
  }

  bool tiled() const { return std::ranges::all_of(axes_, &PoolAxis::tiled); }

  size_t scratch_bytes() const { return threads * taps_pitch_ * sizeof(int64_t); }

  // Calls f(origin in x, offset in y, taps) for each window of some lines. The taps are the offsets
  // from the origin of the window's elements, in order, leaving out the padding. Their number is
  // part of their type for the usual 2x2 window, so that loops over them unroll.
  template <class F>
  void visit(Range lines, std::byte* scratch, int thread, const F& visitor) const {
    const F f = visitor;  // a copy, which its stores cannot be taken to change
    const auto& [depth, height, width] = axes_;
    int64_t* const unclipped = reinterpret_cast<int64_t*>(scratch) + thread * taps_pitch_;
    int64_t* const clipped = unclipped + taps_pitch_ / 2;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / lines_per_image * image_size;
      const int64_t d = line % lines_per_image / height.out, h = line % height.out;
      const size_t taps = list_taps(d, h, [](int64_t) { return true; }, unclipped);
      for (int64_t w = 0; w < width.out; ++w) {
        const int64_t origin = image + width.position(w, 0) * channels;
        const int64_t out = (line * width.out + w) * channels;
        const bool inside = width.holds(w);
        if (inside && taps == 4) {
          f(origin, out, std::array{unclipped[0], unclipped[1], unclipped[2], unclipped[3]});
        } else {
          const auto held = [&](int64_t tap) { return width.holds(w, tap); };
          f(origin, out,
            inside ? std::span(unclipped, taps)
                   : std::span(clipped, list_taps(d, h, held, clipped)));
        }
      }
    }
  }

  const PoolAxis& across() const { return axes_[2]; }

  // The offsets in x of the input lines under a line of windows, leaving out the padding.
  std::span<const int64_t> lines_under(int64_t line, std::byte* scratch, int thread) const {
    int64_t* const lines = reinterpret_cast<int64_t*>(scratch) + thread * taps_pitch_;
    const size_t count = list_taps(
        line % lines_per_image / axes_[1].out, line % axes_[1].out,
        [](int64_t tap) { return tap == 0; }, lines);
    for (size_t i = 0; i < count; ++i) lines[i] += line / lines_per_image * image_size;
    return {lines, count};
  }

  Range lines_of(int64_t image) const {
    return {image * lines_per_image, (image + 1) * lines_per_image};
  }

  int64_t batch, channels, image_size, lines_per_image, count;
  int threads;

 private:
  template <class Held>
  size_t list_taps(int64_t d, int64_t h, const Held& held, int64_t* taps) const {
    const auto& [depth, height, width] = axes_;
    size_t listed = 0;
    for (int64_t i = 0; i < depth.kernel; ++i) {
      for (int64_t j = 0; j < height.kernel; ++j) {
        if (!depth.holds(d, i) || !height.holds(h, j)) continue;
        const int64_t row = (depth.position(d, i) * height.in + height.position(h, j)) * width.in;
        for (int64_t k = 0; k < width.kernel; ++k) {
          if (held(k)) taps[listed++] = (row + k * width.dilation) * channels;
        }
      }
    }
    return listed;
  }

  std::array<PoolAxis, 3> axes_;
  int64_t taps_pitch_;
};

}  // namespace lamina::LAMINA_ISA
