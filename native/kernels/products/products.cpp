#include "kernels/products/products.h"

#include "kernels/int8/int8.h"
#include "kernels/products/factories.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_product(const Spec& spec) {
  if (spec.kernel == "matmul") return make_matmul(spec);
  if (spec.kernel == "int8_matmul" || spec.kernel == "int8_conv") return make_int8_product(spec);
  if (spec.kernel == "int8_gather") return make_int8_gather(spec);
  return nullptr;
}

}  // namespace lamina::LAMINA_ISA
