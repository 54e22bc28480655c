// The shape of a convolution, and how its images are cut into bands that fit the cache.
#pragma once

#include <array>

#include "kernels/products/blocks.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, padding = 0;

  // How far a window extends past its first element.
  int64_t halo() const { return (kernel - 1) * dilation; }

  // How much padded input lies under that many neighbouring windows.
  int64_t span(int64_t outputs) const { return outputs ? (outputs - 1) * stride + halo() + 1 : 0; }

  bool padded() const { return padding > 0 || span(output) - padding > input; }
};

// The batch is an axis like the others, with a kernel of 1; missing spatial axes come next.
inline constexpr int kAxes = 4;
using Index = std::array<int64_t, kAxes>;
using Box = std::array<Range, kAxes>;

inline int64_t volume(const Index& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

inline Index corner_of(const Box& box) {
  return {box[0].begin, box[1].begin, box[2].begin, box[3].begin};
}

inline int64_t offset_of(const Index& at, const Index& strides) {
  return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
}

// Of a contiguous array whose pixels are `pitch` apart.
inline Index strides_of(const Index& sizes, int64_t pitch) {
  return {sizes[1] * sizes[2] * sizes[3] * pitch, sizes[2] * sizes[3] * pitch, sizes[3] * pitch,
          pitch};
}

// Calls f with the first pixel of each line of the box along the last axis.
template <class F>
void for_each_line(const Box& box, const F& f) {
  for (int64_t i = box[0].begin; i < box[0].end; ++i) {
    for (int64_t j = box[1].begin; j < box[1].end; ++j) {
      for (int64_t k = box[2].begin; k < box[2].end; ++k) f(Index{i, j, k, box[3].begin});
    }
  }
}

// A tap that joins a pixel of an input image to one of an output image, each counted in C order.
struct Link {
  int64_t tap, input, output;
};

struct Geometry {
  explicit Geometry(const Spec& spec);

  // The convolution of dy with flipped weights, which is the input gradient if no axis is strided.
  Geometry reversed() const;

  // For a kernel that does both "conv" and, reversed, "conv_input_grad".
  static Geometry convolved_by(const Spec& spec);

  // One field of every axis, such as `each(&Axis::input)`.
  Index each(int64_t Axis::* field) const {
    return {axes[0].*field, axes[1].*field, axes[2].*field, axes[3].*field};
  }

  int64_t taps() const { return volume(each(&Axis::kernel)); }
  int64_t group_channels() const { return channels / groups; }
  int64_t group_filters() const { return filters / groups; }
  int64_t multiply_adds() const {
    return volume(each(&Axis::output)) * taps() * group_channels() * filters;
  }
  bool strided() const { return volume(each(&Axis::stride)) != 1; }
  bool depthwise() const { return groups > 1 && groups == channels && filters > 0; }

  // How many taps of a window have their channels side by side in memory.
  int64_t adjacent_taps() const {
    return groups == 1 && axes[3].dilation == 1 ? axes[3].kernel : 1;
  }

  // The threads that a direct method should use.
  template <class T>
  int threads(int limit) const {
    // A depthwise multiply-add needs a load of its own, and its share of the copying.
    return threads_for_products<T>(multiply_adds() * (depthwise() ? 4 : 1), limit);
  }

  // Where each tap lies from its window's first element, in the weights' order.
  Offsets tap_offsets(const Index& strides) const;

  // Those of one image, by output and then by tap. Taps that fall on padding have none.
  std::vector<Link> links() const;

  std::array<Axis, kAxes> axes;
  int64_t channels, filters, groups;
};

// Cuts a batch into bands that are contiguous in memory: several whole images, or a slice of one.
class Bands {
 public:
  // Bands have about `pixels` pixels, and their number suits `threads`. A slice is at least
  // `least[axis]` thick, whichever axis is cut.
  Bands(const Index& sizes, int64_t pixels, const Index& least, int threads);

  int64_t count() const { return count_; }
  const Index& largest() const { return largest_; }
  Box operator[](int64_t band) const;

 private:
  Index sizes_, largest_;
  int cut_ = 1;
  int64_t slices_ = 1, count_ = 0;
};

}  // namespace lamina::LAMINA_ISA
