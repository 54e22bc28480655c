#include "kernels/products/products.h"

#include "kernels/products/factories.h"
#include "kernels/products/geometry.h"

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

}  // namespace

std::unique_ptr<Kernel> make_product(const Spec& spec) {
  if (spec.kernel == "matmul") return make_matmul(spec);
  if (spec.kernel == "lstm") return make_lstm(spec);
  if (spec.kernel == "lstm_grad") return make_lstm_grad(spec);
  if (spec.kernel == "conv_weight_grad") return make_conv_weight_grad(spec);
  if (spec.kernel != "conv" && spec.kernel != "conv_input_grad") return nullptr;
  const Geometry geometry(spec);
  if (pointwise(geometry)) return make_matmul(as_matmul(spec, geometry));
  return spec.kernel == "conv" ? make_conv(spec) : make_conv_input_grad(spec);
}

}  // namespace lamina::LAMINA_ISA
