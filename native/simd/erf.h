// The error function, to the accuracy of those in math.h.
#pragma once

#include "simd/math.h"

namespace lamina::LAMINA_ISA {

// Least-squares fits: of erf(x) / x below 1, and of ln(1 - erf(x)) from there to 4, where it is 1.
LAMINA_INLINE Vec<float> erf(Vec<float> x) {
  using namespace series;
  const Floats near = x * polynomial(x * x, 1.12837911f, -0.37612626f, 0.112835974f, -0.0268543288f,
                                     0.00518931216f, -0.000801885501f, 7.88249745e-05f);
  const auto [n, fraction] = exponential(polynomial(
      clamp(abs(x), 1.f, 4.f) - 1.f, -1.84960556f, -2.63896751f, -0.843107581f, -0.0415606759f,
      0.0100399116f, -0.00200464926f, 0.000285699789f, -2.09401369e-05f));
  const Floats far = fma(-power_of_two(n), 1.f + fraction, broadcast(1.f));
  return abs(x) >= 1.f ? copy_sign(far, x) : near;
}

inline Vec<double> erf(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_erf(a); });
}

}  // namespace lamina::LAMINA_ISA
