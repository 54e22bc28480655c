// The kernels for int64 values, and the running sum. T is the plan's float, which holds booleans
// too.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// "integers": out, then the operands of the one elementwise primitive whose name is set as a flag.
// "count" elements; "strides" is 1 for each operand, or 0 for a scalar. Arithmetic wraps around.
std::unique_ptr<Kernel> make_integers(const Spec& spec);

// "reduce_integers": as "reduce".
std::unique_ptr<Kernel> make_reduce_integers(const Spec& spec);

// "cumsum": x, out. "shape" is (outer, length, inner). The flags "reverse" and "integer".
std::unique_ptr<Kernel> make_cumsum(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
