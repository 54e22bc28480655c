// Chooses a method by estimating its time, which is counted in vector multiply-adds.
#include "kernels/convolutions/convolutions.h"

#include <stdexcept>

#include "kernels/convolutions/factories.h"
#include "kernels/convolutions/winograd/tiles.h"
#include "kernels/products/factories.h"
#include "kernels/products/pairs.h"

namespace lamina::LAMINA_ISA {
namespace {

constexpr double kNever = __builtin_inf();

int64_t vectors(const Spec& spec, int64_t count) {
  return divide_up(count, spec.dtype == DType::float32 ? kLanes<float> : kLanes<double>);
}

// Whether each output pixel depends on the input pixel at its place, and on no other.
bool pointwise(const Geometry& g) {
  return g.groups == 1 && std::ranges::all_of(g.axes, [](const Axis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 &&
                  axis.input == axis.output;
         });
}

// The matrix product that a pointwise convolution or its input gradient is.
Spec as_matmul(Spec spec, const Geometry& g) {
  const bool forward = spec.kernel == "conv";
  const int64_t n = forward ? g.filters : g.channels, k = forward ? g.channels : g.filters;
  spec.int_lists["shape"] = {1, volume(g.each(&Axis::input)), n, k};
  spec.int_lists["a_strides"] = {0, k, 1};
  spec.int_lists["b_strides"] = {0, forward ? 1 : n, forward ? k : 1};
  spec.int_lists["out_strides"] = {0, n};
  return spec;
}

// Besides the products, a vector of weights is transposed, which is slower beyond the second level.
double direct_cost(const Spec& spec, const Geometry& g) {
  const int64_t weights = g.taps() * g.channels * vectors(spec, g.filters);
  const int64_t packing = weights * kVectorBytes < static_cast<int64_t>(caches().l2) ? 10 : 50;
  return 1.0 * weights * (volume(g.each(&Axis::output)) + (spec.flag("constant") ? 0 : packing));
}

// Whether the transformed weights outweigh both the tiles and the second level, and change.
bool has_few_tiles(const Spec& spec, const Geometry& g) {
  const winograd::Tiles tiles(Geometry::convolved_by(spec));
  return !spec.flag("constant") && g.axes[3].kernel != 7 &&
         2 * tiles.count() <= std::min(g.channels, g.filters) &&
         tiles.points() * g.channels * g.filters > l2_holds<float>();
}

double winograd_cost(const Spec& spec, const Geometry& direct) {
  if (spec.dtype != DType::float32 || spec.flag("local") || !winograd::applies(direct))
    return kNever;
  if (spec.kernel == "conv_weight_grad" && direct.axes[3].kernel == 7) return kNever;
  const Geometry g = Geometry::convolved_by(spec);
  const winograd::Tiles tiles(g);
  const int64_t weights = tiles.depth() * vectors(spec, g.filters);
  // Transforming a vector of a tile costs about 11 for each point. One of weights costs about 10,
  // and far more if the result goes out to main memory.
  const bool cached = has_few_tiles(spec, direct) || tiles.points() * weights * kVectorBytes <
                                                         static_cast<int64_t>(caches().l3 / 2);
  const int64_t per_tile = weights + 11 * (tiles.depth() / g.channels * vectors(spec, g.channels) +
                                           vectors(spec, g.filters));
  return tiles.points() * (1.0 * tiles.count() * per_tile + weights * (cached ? 10 : 40));
}

// It skips the taps that fall on padding and packs no weights, but it transposes the images.
double small_image_cost(const Spec& spec, const Geometry& g) {
  const int64_t images = g.axes[0].input, inputs = volume(g.each(&Axis::input)) / images,
                outputs = volume(g.each(&Axis::output)) / images;
  if (g.groups != 1 || uses_pairs(spec) || spec.flag("constant") ||
      std::max({inputs, outputs, g.taps()}) > 64)
    return kNever;
  const double links = std::ssize(g.links()), copies = links * std::max(g.channels, g.filters);
  const double weights = g.channels * g.filters;
  if (spec.kernel == "conv_weight_grad") {
    // Its products are shallow, and then interleaved.
    return (links * images + g.taps() * 30) * g.filters * vectors(spec, g.channels) + copies * 8;
  }
  return vectors(spec, images) *
         (1.2 * links * weights + 8 * copies + 24.0 * (inputs * g.channels + outputs * g.filters));
}

// Whether an input gradient is quicker as a convolution of dy than by adding each window to dx.
// The first wastes work on borders and on few channels; the second reads and writes its sums once
// for each tap, which costs as much as some eight multiply-adds.
bool reversing_pays(const Spec& spec, const Geometry& g) {
  if (g.strided() || g.multiply_adds() == 0) return false;
  const int64_t inputs = volume(g.each(&Axis::input)), outputs = volume(g.each(&Axis::output));
  if (g.depthwise()) return g.filters == g.channels && inputs < 2 * outputs;
  const int64_t run = g.adjacent_taps();
  return inputs * run * vectors(spec, g.group_channels()) * g.group_filters() <
         outputs * vectors(spec, run * g.group_channels()) * (g.group_filters() + 8);
}

enum class Method { matmul, direct, small_images, winograd, few_tiles };

Method choose_method(const Spec& spec, const Geometry& g) {
  if (spec.kernel != "conv_weight_grad" && pointwise(g)) return Method::matmul;
  if (g.multiply_adds() == 0 || volume(g.each(&Axis::input)) == 0) return Method::direct;
  const double direct = direct_cost(spec, g), tiled = winograd_cost(spec, g);
  if (small_image_cost(spec, g) < std::min(direct, tiled)) return Method::small_images;
  if (direct <= tiled) return Method::direct;
  return has_few_tiles(spec, g) ? Method::few_tiles : Method::winograd;
}

}  // namespace

std::unique_ptr<Kernel> make_convolution(const Spec& spec) {
  if (spec.kernel == "separable") return make_separable(spec);
  const bool forward = spec.kernel == "conv", of_weights = spec.kernel == "conv_weight_grad";
  if (!forward && !of_weights && spec.kernel != "conv_input_grad") return nullptr;
  const Geometry g(spec);
  const Method method = choose_method(spec, g);
  if (spec.int_lists.contains("sources") && method != Method::winograd) {
    throw std::invalid_argument("only Winograd's method reads its input from several sources");
  }
  switch (method) {
    case Method::matmul:
      return make_matmul(as_matmul(spec, g));
    case Method::small_images:
      return of_weights ? make_small_image_weight_grad(spec) : make_small_image_conv(spec);
    case Method::few_tiles:
      return make_few_tiles(spec);
    case Method::winograd:
      return of_weights ? make_winograd_weight_grad(spec) : make_winograd_conv(spec);
    default:
      if (of_weights) return make_conv_weight_grad(spec);
      return forward || reversing_pays(spec, g) ? make_conv(spec) : make_conv_input_grad(spec);
  }
}

}  // namespace lamina::LAMINA_ISA
