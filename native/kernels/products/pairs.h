// Factors rounded to bfloat16. Two neighbours in depth share the place of one float, so the tile
// reads such factors as it does any others, at half the depth.
#pragma once

#include "kernels/products/panels.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Whether this instruction set, on this processor, multiplies bfloat16.
bool has_bfloat16();

// Whether a kernel is to round its factors. The functions below are for no other.
inline bool uses_pairs(const Spec& spec) {
  return spec.flag("bfloat16") && spec.dtype == DType::float32 && has_bfloat16();
}

constexpr int64_t pair_count(int64_t depth) { return divide_up(depth, 2); }

// Like `copy_rows`, for a left factor. `to` needs room for the rows as they were.
template <class T>
void pair_rows(Matrix<T> from, int64_t rows, int64_t depth, T* to, int64_t stride);

// Converts what `pack` wrote, in place. Each panel still begins where it did. Partners are `gap`
// rows apart: given the number of taps, each tap of a channel is paired with that of the next.
template <class T>
void pair_panels(T* packed, int64_t depth, int64_t columns, int64_t gap = 1);

}  // namespace lamina::LAMINA_ISA
