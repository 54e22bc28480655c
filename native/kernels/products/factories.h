// One function for each way to compute a product; products.cpp chooses among them.
#pragma once

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_matmul(const Spec& spec);

// The first also makes an input gradient that is not strided.
std::unique_ptr<Kernel> make_conv(const Spec& spec);
std::unique_ptr<Kernel> make_conv_input_grad(const Spec& spec);
std::unique_ptr<Kernel> make_conv_weight_grad(const Spec& spec);

// float32 only, and only where `winograd::applies`. The first also makes the input gradient.
std::unique_ptr<Kernel> make_winograd_conv(const Spec& spec);
std::unique_ptr<Kernel> make_winograd_weight_grad(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
