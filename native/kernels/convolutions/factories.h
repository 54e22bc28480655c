// One function for each way to convolve; convolutions.cpp chooses among them.
#pragma once

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// The first also makes an input gradient that is not strided.
std::unique_ptr<Kernel> make_conv(const Spec& spec);
std::unique_ptr<Kernel> make_conv_input_grad(const Spec& spec);
std::unique_ptr<Kernel> make_conv_weight_grad(const Spec& spec);

// float32 only, and only where `winograd::applies`. The first also makes the input gradient.
std::unique_ptr<Kernel> make_winograd_conv(const Spec& spec);
std::unique_ptr<Kernel> make_winograd_weight_grad(const Spec& spec);
std::unique_ptr<Kernel> make_few_tiles(const Spec& spec);  // any of the three passes

// With one group only. The first also makes the input gradient.
std::unique_ptr<Kernel> make_small_image_conv(const Spec& spec);
std::unique_ptr<Kernel> make_small_image_weight_grad(const Spec& spec);

std::unique_ptr<Kernel> make_separable(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
