#include "kernels/products/products.h"

#include "kernels/products/factories.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/tables/tables.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_product(const Spec& spec) {
  if (auto kernel = make_table_kernel(spec)) return kernel;
  if (spec.kernel == "matmul") return make_matmul(spec);
  if (spec.kernel == "lstm" || spec.kernel == "gru") return make_recurrence(spec);
  if (spec.kernel == "lstm_grad" || spec.kernel == "gru_grad") return make_recurrence_grad(spec);
  return nullptr;
}

}  // namespace lamina::LAMINA_ISA
