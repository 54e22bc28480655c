#include "kernels/kernels.h"

#include <stdexcept>

#include "kernels/attention/attention.h"
#include "kernels/convolutions/convolutions.h"
#include "kernels/integers.h"
#include "kernels/products/products.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/rows/rows.h"
#include "kernels/tables/tables.h"
#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_kernel(const Spec& spec) {
  const std::string& name = spec.kernel;
  if (name == "elementwise") return make_elementwise(spec);
  if (name == "copy") return make_copy(spec);
  if (name == "reduce") return make_reduce(spec);
  if (name == "resample") return make_resample(spec);
  if (name == "integers") return make_integers(spec);
  if (name == "reduce_integers") return make_reduce_integers(spec);
  if (name == "cumsum") return make_cumsum(spec);
  if (name == "softmax") return make_softmax(spec);
  if (name == "cross_entropy") return make_cross_entropy(spec);
  if (name == "cross_entropy_grad") return make_cross_entropy_grad(spec);
  if (name == "layer_norm") return make_layer_norm(spec);
  if (name == "layer_norm_grad") return make_layer_norm_grad(spec);
  if (name == "pool") return make_pool(spec);
  if (name == "pool_grad") return make_pool_grad(spec);
  if (name == "batch_norm") return make_batch_norm(spec);
  if (name == "batch_norm_grad") return make_batch_norm_grad(spec);
  if (name == "attention") return make_attention(spec);
  if (name == "attention_grad") return make_attention_grad(spec);
  if (auto convolution = make_convolution(spec)) return convolution;
  if (name == "lstm" || name == "gru") return make_recurrence(spec);
  if (name == "lstm_grad" || name == "gru_grad") return make_recurrence_grad(spec);
  if (auto kernel = make_table_kernel(spec)) return kernel;
  if (auto product = make_product(spec)) return product;
  throw std::invalid_argument("there is no kernel called '" + name + "'");
}

double burn(int64_t rounds) {
  // Enough independent chains to fill two or more units of latency four.
  constexpr int kChains = 12;
  volatile float opaque = 0.5f;
  const Vec<float> half = broadcast<float>(opaque);
  Vec<float> chains[kChains];
  for (auto& chain : chains) chain = broadcast<float>(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    for (auto& chain : chains) chain = fma(chain, half, half);
  }
  for (const auto& chain : chains) opaque = sum_lanes(chain);
  return 2.0 * kChains * kLanes<float> * static_cast<double>(rounds);
}

}  // namespace lamina::LAMINA_ISA
