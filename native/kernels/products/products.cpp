#include "kernels/products/products.h"

#include "kernels/products/factories.h"
#include "kernels/products/winograd_tiles.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/tables/tables.h"

namespace lamina::LAMINA_ISA {
namespace {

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

// Compares estimates in vector multiply-adds. `tiled` is the convolution that Winograd's method
// would do, which for an input gradient is not the one that the direct method does.
bool winograd_pays(const Spec& spec, const Geometry& direct, const Geometry& tiled) {
  if (spec.dtype != DType::float32 || !winograd::applies(direct) || direct.multiply_adds() == 0)
    return false;
  const auto vectors = [](int64_t count) { return divide_up(count, kLanes<float>); };
  const int64_t weights = tiled.channels * vectors(tiled.filters);
  // Transforming a vector of a tile costs about 400. One of weights costs about 300, and far more
  // if the result goes out to main memory.
  const bool cached =
      winograd::kPoints * weights * kVectorBytes < static_cast<int64_t>(caches().l3 / 2);
  const int64_t per_tile =
      winograd::kPoints * weights + 400 * (vectors(tiled.channels) + vectors(tiled.filters));
  const int64_t cost = winograd::Tiles(tiled).count() * per_tile + weights * (cached ? 300 : 1500);
  return cost < direct.multiply_adds() / direct.filters * vectors(direct.filters);
}

// Whether an input gradient is quicker as a convolution of dy than by adding each window to dx.
// The first wastes work on borders and on few channels; the second reads and writes its sums once
// for each tap, which costs as much as some eight multiply-adds.
bool reversing_pays(const Spec& spec, const Geometry& g) {
  if (g.strided() || g.multiply_adds() == 0) return false;
  const int64_t inputs = volume(g.each(&Axis::input)), outputs = volume(g.each(&Axis::output));
  if (g.depthwise()) return g.filters == g.channels && inputs < 2 * outputs;
  const int64_t lanes = spec.dtype == DType::float32 ? kLanes<float> : kLanes<double>;
  const int64_t run = g.adjacent_taps();
  return inputs * run * divide_up(g.group_channels(), lanes) * g.group_filters() <
         outputs * divide_up(run * g.group_channels(), lanes) * (g.group_filters() + 8);
}

}  // namespace

std::unique_ptr<Kernel> make_product(const Spec& spec) {
  if (auto kernel = make_table_kernel(spec)) return kernel;
  if (spec.kernel == "matmul") return make_matmul(spec);
  if (spec.kernel == "lstm" || spec.kernel == "gru") return make_recurrence(spec);
  if (spec.kernel == "lstm_grad" || spec.kernel == "gru_grad") return make_recurrence_grad(spec);
  if (spec.kernel == "conv_weight_grad") {
    const Geometry g(spec);
    return winograd_pays(spec, g, g) ? make_winograd_weight_grad(spec)
                                     : make_conv_weight_grad(spec);
  }
  if (spec.kernel != "conv" && spec.kernel != "conv_input_grad") return nullptr;
  const bool forward = spec.kernel == "conv";
  const Geometry g(spec);
  if (pointwise(g)) return make_matmul(as_matmul(spec, g));
  if (winograd_pays(spec, g, forward ? g : g.reversed())) return make_winograd_conv(spec);
  return forward || reversing_pays(spec, g) ? make_conv(spec) : make_conv_input_grad(spec);
}

}  // namespace lamina::LAMINA_ISA
