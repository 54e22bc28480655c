// The product of integer rows and panels of 8-bit weights. Its sums are exact.
#pragma once

#include "kernels/int8/rows.h"
#include "kernels/products/epilogue.h"

namespace lamina::LAMINA_ISA {

// Portable x86 has too few registers for more.
inline constexpr int kIntegerTileRows = kVectorBytes * kVectorRegisters > 256 ? 6 : 2;

struct IntegerProduct {
  IntegerRows left;
  const uint32_t* weights;
  const float* scales;
  float* out;
  const int64_t* out_rows;  // where each row of the result begins
  Epilogue<float> epilogue;
  bool byte_dots;
};

// The columns begin with a panel.
void multiply_integers(const IntegerProduct& product, int64_t rows, Range columns);

}  // namespace lamina::LAMINA_ISA
