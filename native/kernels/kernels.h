// The kernels other than the products. Operands are listed in order, and those in [brackets] may
// be null. Strides count elements; tensors without strides are C-contiguous.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// "elementwise": one operand per stream. See elementwise.cpp and machine.h.
std::unique_ptr<Kernel> make_elementwise(const Spec& spec);

// "copy": from, to. "shape", "from_strides", "to_strides".
std::unique_ptr<Kernel> make_copy(const Spec& spec);

// "reduce": x, out, [mask]. "shape" is (outer, length, inner), and the middle axis is summed or,
// given the flag "max", maximised. A mask (see padding.h) is of that axis, and needs an inner one.
std::unique_ptr<Kernel> make_reduce(const Spec& spec);

// "resample": x, places, weights, out. "shape" is (outer, old size, new size, inner). The places
// are int64, and both they and the weights are (new size, "taps").
std::unique_ptr<Kernel> make_resample(const Spec& spec);

// "pool": x, y.  "pool_grad": [x], dy, dx, where x is needed for "max" only.
// The geometry is given as for "conv". Flags: "max"; "gate" zeroes dx where x is not above 0.
// dx may be x if the windows tile it.
std::unique_ptr<Kernel> make_pool(const Spec& spec);
std::unique_ptr<Kernel> make_pool_grad(const Spec& spec);

// "batch_norm": x, gamma, beta, y, mean, var, [winners]. The flag "relu" applies one to y,
// and given the flag "again", mean and var are inputs and y may be x.
// "batch_norm_grad": x, gamma, mean, var, dy, [beta], [winners], [dx], dgamma, dbeta. Given beta,
// dy is the gradient after that ReLU. Both take "shape" (rows, channels) and the real "eps". Given
// the flag "pooled" and the geometry of windows that tile x, y is max-pooled as well, and `winners`
// holds the x behind each y. dx may be x if pooled, and dy if not. The real "cap" limits the ReLU.
std::unique_ptr<Kernel> make_batch_norm(const Spec& spec);
std::unique_ptr<Kernel> make_batch_norm_grad(const Spec& spec);

// Any of the above or of the products, by the spec's name.
std::unique_ptr<Kernel> make_kernel(const Spec& spec);

// Multiplies and adds in registers alone, and returns the number of floating-point operations.
double burn(int64_t rounds);

}  // namespace lamina::LAMINA_ISA
