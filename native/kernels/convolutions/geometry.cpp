#include "kernels/convolutions/geometry.h"

#include <stdexcept>

namespace lamina::LAMINA_ISA {

Geometry::Geometry(const Spec& spec) : groups(spec.integer("groups")) {
  const auto &x = spec.ints("x_shape"), &y = spec.ints("y_shape");
  if (x.size() < 3 || x.size() > kAxes + 1 || y.size() != x.size() || groups < 1) {
    throw std::invalid_argument("a convolution needs 1 to 3 spatial axes and at least one group");
  }
  channels = x.back(), filters = y.back();
  axes[0].input = axes[0].output = x[0];
  const size_t spatial = x.size() - 2;
  for (size_t i = 0; i < spatial; ++i) {
    axes[kAxes - spatial + i] = {x[i + 1],
                                 y[i + 1],
                                 spec.ints("kernel").at(i),
                                 spec.ints("stride").at(i),
                                 spec.ints("dilation").at(i),
                                 spec.ints("padding").at(i)};
  }
}

Geometry Geometry::reversed() const {
  Geometry g = *this;
  std::swap(g.channels, g.filters);
  for (Axis& axis : g.axes) {
    std::swap(axis.input, axis.output);
    axis.padding = axis.halo() - axis.padding;
  }
  return g;
}

Geometry Geometry::convolved_by(const Spec& spec) {
  return spec.kernel == "conv_input_grad" ? Geometry(spec).reversed() : Geometry(spec);
}

Offsets Geometry::tap_offsets(const Index& strides) const {
  Offsets offsets;
  for (int64_t i = 0; i < axes[1].kernel; ++i) {
    for (int64_t j = 0; j < axes[2].kernel; ++j) {
      for (int64_t k = 0; k < axes[3].kernel; ++k) {
        offsets.push_back(offset_of(
            {0, i * axes[1].dilation, j * axes[2].dilation, k * axes[3].dilation}, strides));
      }
    }
  }
  return offsets;
}

std::vector<Link> Geometry::links() const {
  std::vector<Link> found;
  const int64_t outputs = axes[1].output * axes[2].output * axes[3].output;
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t tap = 0; tap < taps(); ++tap) {
      int64_t input = 0, stride = 1, windows = output, places = tap;
      bool inside = true;
      for (const Axis& axis : {axes[3], axes[2], axes[1]}) {
        const int64_t at = windows % axis.output * axis.stride +
                           places % axis.kernel * axis.dilation - axis.padding;
        inside &= at >= 0 && at < axis.input;
        input += at * stride;
        stride *= axis.input, windows /= axis.output, places /= axis.kernel;
      }
      if (inside) found.push_back({tap, input, output});
    }
  }
  return found;
}

Bands::Bands(const Index& sizes, int64_t pixels, const Index& least, int threads)
    : sizes_(sizes), largest_(sizes) {
  const int64_t total = volume(sizes), images = sizes[0];
  if (total == 0) return;
  const int64_t wanted = round_up(divide_up(total, std::max<int64_t>(pixels, 1)), threads);
  if (wanted <= images) {
    count_ = wanted;
    largest_[0] = divide_up(images, count_);
    return;
  }
  while (cut_ < kAxes - 1 && sizes[cut_] == 1) ++cut_;
  const int64_t most = std::max<int64_t>(1, sizes[cut_] / std::max<int64_t>(least[cut_], 1));
  slices_ = std::min(divide_up(wanted, images), most);
  count_ = images * slices_;
  largest_[0] = 1;
  largest_[cut_] = divide_up(sizes[cut_], slices_);
}

Box Bands::operator[](int64_t band) const {
  const auto part = [](int64_t size, int64_t i, int64_t parts) {
    return Range{size * i / parts, size * (i + 1) / parts};
  };
  Box box;
  for (int axis = 0; axis < kAxes; ++axis) box[axis] = {0, sizes_[axis]};
  box[0] = part(sizes_[0], band / slices_, count_ / slices_);
  box[cut_] = part(sizes_[cut_], band % slices_, slices_);
  return box;
}

}  // namespace lamina::LAMINA_ISA
