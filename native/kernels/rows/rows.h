// Kernels that work along each row of a matrix. All take "shape" (rows, columns). Operands in
// [brackets] may be null, and a mask is as in padding.h.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// "softmax": x, out, which may be the same, [mask]. The flag "log".
std::unique_ptr<Kernel> make_softmax(const Spec& spec);

// "cross_entropy": z, classes, loss, largest, total, [mask]. Each row has an integer class, and
// gets its largest z and the total of exp(z - largest).
// "cross_entropy_grad": z, classes, largest, total, dloss, dz, which may be z, [mask].
std::unique_ptr<Kernel> make_cross_entropy(const Spec& spec);
std::unique_ptr<Kernel> make_cross_entropy_grad(const Spec& spec);

// "layer_norm": x, gamma, [beta], y, which may be x, [mean], [scale], [mask]. The real "eps".
// "layer_norm_grad": x, gamma, mean, scale, dy, [addend], dx, dgamma, dbeta, [mask]. The addend is
// added to dx, which may be it or dy. Without the flag "centered" the mean is taken to be 0.
std::unique_ptr<Kernel> make_layer_norm(const Spec& spec);
std::unique_ptr<Kernel> make_layer_norm_grad(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
