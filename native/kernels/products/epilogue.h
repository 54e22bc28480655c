// What happens to a product between the registers and memory; products.h defines it.
#pragma once

#include "kernels/products/blocks.h"

namespace lamina::LAMINA_ISA {

template <class T>
struct Epilogue {
  const T* bias = nullptr;
  const T* addend = nullptr;
  const T* gate = nullptr;
  bool relu = false;

  // For a kernel whose operands are two factors, out, bias, addend and gate.
  static Epilogue of(void* const* operands, bool relu) {
    return {static_cast<const T*>(operands[3]), static_cast<const T*>(operands[4]),
            static_cast<const T*>(operands[5]), relu};
  }

  bool empty() const { return !bias && !addend && !gate && !relu; }

  // For the part of the output that starts `row` elements in, and `column` further.
  Epilogue from(int64_t row, int64_t column) const {
    return {bias ? bias + column : nullptr, addend ? addend + row + column : nullptr,
            gate ? gate + row + column : nullptr, relu};
  }

  // For one of several products that are summed in `out`.
  Epilogue for_term(bool first, bool last, const T* out) const {
    return {first ? bias : nullptr, first ? addend : out, last ? gate : nullptr, last && relu};
  }

  LAMINA_INLINE void write(T* out, int64_t row, int64_t column, Vec<T> x, int lanes) const {
    if (bias) x += load_lanes(bias + column, lanes);
    if (addend) x += load_lanes(addend + row + column, lanes);
    if (relu) x = LAMINA_ISA::relu(x);
    if (gate) x = load_lanes(gate + row + column, lanes) > 0 ? x : Vec<T>{};
    store_lanes(out + row + column, x, lanes);
  }
};

}  // namespace lamina::LAMINA_ISA
