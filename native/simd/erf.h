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

// 1 + erf(x), in place, for whole groups of kTurns vectors. It is all that GELU needs, and takes a
// third of the time, since only its absolute error (2e-7) matters.
inline void erf_plus_one(float* x, int64_t count) {
  using namespace series;
  for (float* const end = x + count; x < end; x += kTurns * kLanes<float>) {
    Floats t[kTurns], p[kTurns], shifted[kTurns];
    const auto evaluate = [&](float highest, float next, auto... lower) LAMINA_INLINE_LAMBDA {
      in_turn(p, [&](int v) { return polynomial(t[v], next, highest); });
      (in_turn(p, [&](int v) { return fma(p[v], t[v], broadcast(lower)); }), ...);
    };
    // A fit of log2(1 - erf(t)) / t, and then one of 2^t from -1/2 to 1/2.
    in_turn(t, [&](int v) { return abs(load(x + v * kLanes<float>)); });
    evaluate(-3.60253218e-05f, 0.000377269752f, -0.00129430218f, -0.00105326141f, 0.0284637642f,
             -0.148562765f, -0.918402207f, -1.62790939f);
    in_turn(shifted, [&](int v) { return fma(p[v], t[v], broadcast(kRounder)); });
    in_turn(t, [&](int v) { return fma(p[v], t[v], kRounder - shifted[v]); });
    evaluate(0.00132648066f, 0.0096715481f, 0.0555073389f, 0.240222416f, 0.693146977f, 1.f);
    LAMINA_UNROLL for (int v = 0; v < kTurns; ++v) {
      const Floats given = load(x + v * kLanes<float>);
      const Floats scale = Floats((Words<float>(shifted[v]) + 127) << 23);
      const Floats tail = abs(given) > 4.f ? Floats{} : p[v] * scale;
      store(x + v * kLanes<float>, given > 0.f ? 2.f - tail : tail);
    }
  }
}

inline void erf_plus_one(double* x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) x[i] = __builtin_erfc(-x[i]);
}

}  // namespace lamina::LAMINA_ISA
