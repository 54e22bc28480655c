// The kernels that multiply matrices. Operands are listed in order, and those in [brackets] may be
// null. Strides count elements; every other tensor is C-contiguous. No output may overlap an
// input, except that `out` may be the very same memory as `addend`.
//
// Epilogue. Where operands end in [bias] [addend] [gate], each element is finished as
//     out = product + bias[column] + addend;  out = max(out, 0) if the flag "relu" is set;
//     out = 0 where gate is not above 0
// with `addend` and `gate` laid out like `out`, and `bias` contiguous along its last axis.
//
// Precision. Given the flag "bfloat16", "matmul" and the LSTM's kernels round both factors of each
// product to it, where `uses_pairs` allows. Sums and epilogues stay as they are.
//
// "matmul"            a, b, out, [bias], [addend], [gate]
//     "shape"       batch, m, n, k
//     "a_strides"   batch, row, column; any values, and likewise "b_strides"
//     "out_strides" batch, row. Columns are adjacent: for a transposed result swap a and b.
//     Packs a constant b ahead. A single product with a contiguous result may take more operands:
//     a mask (see padding.h), given the flag "masks_rows", of the rows of a and out or, given
//     "masks_depth", of the rows of b and the columns of a. Both factors' masked rows are
//     contiguous. Then come the streams of a chain (see chain.h) that reads out, given "chained".
//
// "lstm"       z, rw, h0, c0, [mask], [peepholes], y, [h_last], [c_last], [gates], [cells],
//              [previous]                                       packs a constant rw ahead
// "lstm_grad"  [dy], [dh_last], [dc_last], rw, c0, gates, cells, [mask], [peepholes], dz, [dh0],
//              [dc0]                                            absent gradients are zero
//     "shape"       batch, time, units
//     "rw_strides"  row, column, of the [units, 4 * units] matrix
//     "reset"       a flag: a masked step clears the state instead of carrying it
//     `gates` may be the very same memory as `z`, and `dz` the very same as `gates`.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Null if the spec names none of the kernels above.
std::unique_ptr<Kernel> make_product(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
