// The LSTM's and the GRU's kernels. Operands in [brackets] may be null, and all but `rw` are
// C-contiguous. engine/composites/{lstm,gru}.py define what they hold.
//
// "lstm", "gru"            z, rw, h0, [c0], [mask], [extra], y, [h_last], [c_last], [gates],
//                          [cells], [previous]                 packs a constant rw ahead
// "lstm_grad", "gru_grad"  [dy], [dh_last], [dc_last], rw, [c0], gates, cells, [mask], [extra], dz,
//                          [dh0], [dc0], [previous], [dcells]  absent gradients are zero
//     "shape"       batch, time, units
//     "rw_strides"  row, column, of the [units, gates * units] matrix
//     "reset"       a flag: a masked step clears the state instead of carrying it
//     "reverse"     a flag: the series is read from its end
//     "bfloat16"    a flag: both factors of each product are rounded, where `uses_pairs` allows
//
// Only the LSTM has a c, and its `extra` is the peepholes. The GRU's is its recurrent bias, and
// only its gradient takes `previous` and gives `dcells`. `gates` is not written at masked steps. It
// may be the very same memory as `z`; so may `dz` as `gates`, and `dcells` as `cells`.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

std::unique_ptr<Kernel> make_recurrence(const Spec& spec);
std::unique_ptr<Kernel> make_recurrence_grad(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
