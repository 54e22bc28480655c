#include "kernels/products/products.h"

#include "kernels/products/factories.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_product(const Spec& spec) {
  if (spec.kernel == "matmul") return make_matmul(spec);
  return nullptr;
}

}  // namespace lamina::LAMINA_ISA
