// One function for each way to compute a product; products.cpp chooses among them.
#pragma once

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_matmul(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
