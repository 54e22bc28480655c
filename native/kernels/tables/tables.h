// The kernels that address the rows of a table by int64 indices, which are clamped to it. All take
// "table", which is (table rows, indices, columns), and "table_strides", which is (row, column).
// `rows` is C-contiguous, with a row for each index.
//
// "gather"           table, indices, rows
// "scatter_add"      table, indices, rows            adds to the table
// "set_rows"         table, indices, rows, used, out
//     `out` is the table, which must be contiguous in either order, with those rows replaced whose
//     row of `used` is not all zero. If it is the table's very memory, no others are touched.
// "merge_rows"       rows, indices, out              needs no strides
//     The first row of each index gets the sum of all that have it, and the others get zeros.
// "scattered_chain"  the operands of "elementwise", then rows, indices
//     As "elementwise" on one axis, with no totals or draws. The stream numbered "scattered" is not
//     read: it stands for the rows added to a table of zeros, which is never stored whole.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Null if the spec names none of the kernels above.
std::unique_ptr<Kernel> make_table_kernel(const Spec& spec);

std::unique_ptr<Kernel> make_scattered_chain(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
