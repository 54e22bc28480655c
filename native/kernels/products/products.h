// The kernels that multiply matrices. Operands are listed in order, and those in [brackets] may be
// null. Strides count elements; every other tensor is C-contiguous. No output may overlap an
// input, except that `out` may be the very same memory as `addend`.
//
// Epilogue. Where operands end in [bias] [addend] [gate], each element is finished as
//     out = product + bias[column] + addend;  out = max(out, 0) if the flag "relu" is set;
//     out = 0 where gate is not above 0
// with `addend` and `gate` laid out like `out`, and `bias` contiguous along its last axis.
//
// Precision. Given the flag "bfloat16", "matmul" rounds both factors of each product to it, where
// `uses_pairs` allows. Sums and epilogues stay as they are.
//
// "matmul"            a, b, out, [bias], [addend], [gate]
//     "shape"       batch, m, n, k
//     "a_strides"   batch, row, column; any values, and likewise "b_strides"
//     "out_strides" batch, row. Columns are adjacent: for a transposed result swap a and b.
//     Packs a constant b ahead. A single product with a contiguous result may take more operands:
//     a mask (see padding.h), given the flag "masks_rows", of the rows of a and out or, given
//     "masks_depth", of the rows of b and the columns of a. Both factors' masked rows are
//     contiguous. Then come the streams of a chain (see chain.h) that reads out, given "chained".
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Null if the spec names none of the kernels above.
std::unique_ptr<Kernel> make_product(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
