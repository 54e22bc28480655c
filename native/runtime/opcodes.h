// The steps of the elementwise machine (kernels/machine.h), which Python assembles by name.
#pragma once

// clang-format off
#define LAMINA_OPCODES(X)                                                                        \
  X(load) X(store) X(accumulate)                                                                 \
  X(neg) X(abs) X(sign) X(sqrt) X(square)                                                        \
  X(add) X(sub) X(sub_from) X(mul) X(div) X(div_into) X(max) X(min)                              \
  X(lt) X(le) X(gt) X(ge) X(eq)                                                                  \
  X(where) X(keep_if) X(replace_if) X(mul_add) X(add_product)                                    \
  X(average) X(average_square) X(over_root)                                                      \
  /* The costly ones, from here on. */                                                           \
  X(exp) X(expm1) X(log) X(log1p) X(tanh) X(sigmoid) X(sin) X(cos) X(atan) X(pow) X(floor)       \
  X(erf) X(erf_plus_one)
// clang-format on

namespace lamina {

#define LAMINA_AS_ENUMERATOR(name) name,
enum class Opcode { LAMINA_OPCODES(LAMINA_AS_ENUMERATOR) };

#define LAMINA_AS_TEXT(name) #name,
inline constexpr const char* kOpcodeNames[] = {LAMINA_OPCODES(LAMINA_AS_TEXT)};

}  // namespace lamina
