// The convolutions. Operands and epilogues are as in products/products.h. So is the flag
// "bfloat16", which the direct methods follow if there is one group.
//
// "conv"              x, w, out, [bias], [addend], [gate]       packs a constant w ahead
// "conv_input_grad"   dy, w, out, [bias], [addend], [gate]      out is shaped like x
// "conv_weight_grad"  x, dy, out                                out is shaped like w
//     All three take the same entries, which describe the forward convolution on 1 to 3 axes:
//     "x_shape"     batch, *spatial, channels
//     "y_shape"     batch, *spatial, filters
//     "kernel", "stride", "dilation", "padding" (before only): one value per spatial axis
//     "groups"
//     "constant"    a flag: w will come packed
//     "local"       a flag: not even an output's rounding may depend on more than its window
//     "sources"     optional, where x is several tensors side by side: for each its operand, its
//                   channels, and how often its size is doubled. Refused by some methods.
//     w is [filters, channels / groups, *kernel].
//
// "separable"   x, [w0], w1, [w2], [bias0], [bias1], [bias2], [addend], out
//     Three stages on images: a pointwise convolution, a depthwise one with the entries above, and
//     a pointwise one. Each adds its bias and applies its clip; the last adds `addend` in between.
//     The depthwise window is 3, 5 or 7 wide, with a stride of 1, or of 2 and no dilation.
//     "channels"    of x, or 0 without w0; of out, or 0 without w2
//     "clips"       reals: low, high, scale and shift for each stage (see clip.h)
//     "swishes"     for each of the first two stages, whether x * sigmoid(x) follows its clip
//     "packs"       the stage whose weights `packing` is about. All must come packed.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Null if the spec names none of the kernels above.
std::unique_ptr<Kernel> make_convolution(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
