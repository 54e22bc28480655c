// Elementary functions of vectors. float: polynomials, within 4 ulp and right at 0, infinity and
// NaN. double: the C library, lane by lane, since double is for checking and not for speed.
#pragma once

#include <array>

#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

template <Vector V, class F>
LAMINA_INLINE V each_lane(V x, F f) {
  for (int i = 0; i < kLanes<Lane<V>>; ++i) x[i] = f(x[i]);
  return x;
}

// Enough vectors to keep the multipliers busy, and few enough to stay in registers.
inline constexpr int kTurns = 4;

// x[i] = f(i). Left alone, the compiler would finish each chain before it starts the next.
template <int Count, class F>
LAMINA_INLINE void in_turn(Vec<float> (&x)[Count], const F& f) {
  LAMINA_UNROLL for (int i = 0; i < Count; ++i) {
    x[i] = f(i);
#if defined(__x86_64__) && !defined(LAMINA_WIDE)
    if constexpr (Count > 1) asm volatile("" : "+v"(x[i]));
#endif
  }
}

namespace series {

using Floats = Vec<float>;
using Ints = Mask<float>;

inline constexpr float kInfinity = __builtin_inff();

// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;

// Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits.
inline constexpr float kRounder = 12582912.0f;

// c0 + x * (c1 + x * (...))
template <class... Rest>
LAMINA_INLINE Floats polynomial(Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return broadcast(c0);
  } else {
    return fma(polynomial(x, rest...), x, broadcast(c0));
  }
}

// NaN passes through.
LAMINA_INLINE Floats clamp(Floats x, float low, float high) {
  // Were the limits known, the compiler would take two instructions for each.
  const Floats floor = in_register(broadcast(low)), ceiling = in_register(broadcast(high));
  x = floor > x ? floor : x;
  return ceiling < x ? ceiling : x;
}

LAMINA_INLINE Floats power_of_two(Ints n) { return Floats(Words<float>(n + 127) << 23); }

// e^x = 2^n * (1 + fraction)
struct Exponential {
  Ints n;
  Floats fraction;
};

// Of argument(i) for each i. A series' steps wait for each other, so several take turns.
template <int Count, class F>
LAMINA_INLINE std::array<Exponential, Count> exponentials(const F& argument) {
  Floats r[Count], shifted[Count], tail[Count];
  in_turn(r, argument);
  in_turn(shifted, [&](int i) { return fma(r[i], broadcast(1.44269504f), broadcast(kRounder)); });
  in_turn(tail, [&](int i) { return shifted[i] - kRounder; });
  in_turn(r, [&](int i) { return fma(tail[i], broadcast(-kLn2High), r[i]); });
  in_turn(r, [&](int i) { return fma(tail[i], broadcast(-kLn2Low), r[i]); });
  in_turn(tail, [&](int i) { return polynomial(r[i], 1.f / 720, 1.f / 5040); });
  LAMINA_UNROLL for (const float c : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2}) {
    in_turn(tail, [&](int i) { return fma(tail[i], r[i], broadcast(c)); });
  }
  in_turn(r, [&](int i) { return fma(r[i] * r[i], tail[i], r[i]); });
  std::array<Exponential, Count> all;
  LAMINA_UNROLL for (int i = 0; i < Count; ++i) {
    all[i] = {Ints(Words<float>(shifted[i]) - Words<float>(broadcast(kRounder))), r[i]};
  }
  return all;
}

LAMINA_INLINE Exponential exponential(Floats x) {
  return exponentials<1>([x](int) { return x; })[0];
}

// sin(x + quarter_turns * pi / 2), for |x| up to kLargestAngle.
inline constexpr float kLargestAngle = 1e5f;
LAMINA_INLINE Floats sine(Floats x, unsigned quarter_turns) {
  using Doubles = VectorOf<double, kLanes<float>>::Type;
  const Floats shifted = fma(x, broadcast(0.636619772f), broadcast(kRounder));
  // Reduced in double, since near a root nearly all of x cancels.
  const Doubles turns = __builtin_convertvector(shifted - kRounder, Doubles);
  const Doubles rest = __builtin_convertvector(x, Doubles) - turns * 1.5707963267341256 -
                       turns * 6.077100506506192e-11;
  const Floats r = __builtin_convertvector(rest, Floats), r2 = r * r;
  const Floats odd = r * polynomial(r2, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880);
  const Floats even =
      polynomial(r2, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  const Words<float> quadrant = Words<float>(shifted) + quarter_turns;
  return Floats(Words<float>((quadrant & 1) != 0 ? even : odd) ^ ((quadrant & 2) << 30));
}

}  // namespace series

// exp of each, in place.
template <int Count>
LAMINA_INLINE void exp_each(Vec<float> (&x)[Count]) {
  using namespace series;
  const auto all = exponentials<Count>([&](int i) { return clamp(x[i], -104.f, 89.f); });
  LAMINA_UNROLL for (int i = 0; i < Count; ++i) {
    const auto [n, fraction] = all[i];
    // Scaled in two steps, so that overflow and underflow come out of the arithmetic.
    const Ints half = n >> 1;
    x[i] = (1.f + fraction) * power_of_two(half) * power_of_two(n - half);
  }
}

LAMINA_INLINE Vec<float> exp(Vec<float> x) {
  Vec<float> one[] = {x};
  exp_each(one);
  return one[0];
}

LAMINA_INLINE Vec<float> expm1(Vec<float> x) {
  const auto [n, fraction] = series::exponential(series::clamp(x, -20.f, 89.f));
  const Vec<float> half_scale = series::power_of_two(n - 1);  // 2^n itself may overflow
  return x == 0.f ? x : 2.f * fma(half_scale, fraction, half_scale - 0.5f);
}

LAMINA_INLINE Vec<float> log(Vec<float> x) {
  using namespace series;
  const Ints subnormal = x < 0x1p-126f;
  const Words<float> bits = Words<float>(subnormal ? x * 0x1p23f : x);
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Ints n = Ints(bits - 0x3F3504F3u) >> 23;
  const Floats f = Floats(bits - (Words<float>(n) << 23)) - 1.f;
  const Floats exponent = convert<Floats>(n - (subnormal & 23));
  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  const Floats s = f / (2.f + f), s2 = s * s;
  const Floats tail = s2 * polynomial(s2, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  const Floats small = fma(s, tail - f, exponent * kLn2Low) + f;
  const Floats y = fma(exponent, broadcast(kLn2High), small);
  const Floats edge = x == 0.f  ? broadcast(-kInfinity)
                      : x < 0.f ? broadcast(__builtin_nanf(""))
                                : x;
  return ((x > 0.f) & (x < kInfinity)) ? y : edge;
}

LAMINA_INLINE Vec<float> log1p(Vec<float> x) {
  // The quotient undoes the rounding of 1 + x.
  const Vec<float> sum = 1.f + x;
  return ((sum == 1.f) | (x == series::kInfinity)) ? x : log(sum) * (x / (sum - 1.f));
}

// tanh of the first `Tanhs` and the sigmoid of the others, in place.
template <int Tanhs, int Count>
LAMINA_INLINE void squash_each(Vec<float> (&x)[Count]) {
  using namespace series;
  // At the sigmoid's upper limit the scale is infinite, which gives exactly 0.
  const auto all = exponentials<Count>([&](int i) {
    return i < Tanhs ? clamp(x[i] + x[i], -20.f, 20.f) : clamp(-x[i], -20.f, 89.f);
  });
  LAMINA_UNROLL for (int i = 0; i < Count; ++i) {
    const Floats scale = power_of_two(all[i].n), fraction = all[i].fraction;
    if (i < Tanhs) {
      const Floats grown = fma(scale, fraction, scale - 1.f);  // e^2x - 1
      x[i] = grown / (grown + 2.f);
    } else {
      x[i] = 1.f / fma(scale, 1.f + fraction, broadcast(1.f));
    }
  }
}

LAMINA_INLINE Vec<float> tanh(Vec<float> x) {
  Vec<float> one[] = {x};
  squash_each<1>(one);
  return one[0];
}

LAMINA_INLINE Vec<float> sigmoid(Vec<float> x) {
  Vec<float> one[] = {x};
  squash_each<0>(one);
  return one[0];
}

LAMINA_INLINE Vec<float> sin(Vec<float> x) {
  if (any(abs(x) > series::kLargestAngle))
    return each_lane(x, [](float a) { return __builtin_sinf(a); });
  return series::sine(x, 0);
}

LAMINA_INLINE Vec<float> cos(Vec<float> x) {
  if (any(abs(x) > series::kLargestAngle))
    return each_lane(x, [](float a) { return __builtin_cosf(a); });
  return series::sine(x, 1);
}

inline Vec<double> exp(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_exp(a); });
}
inline Vec<double> expm1(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_expm1(a); });
}
inline Vec<double> log(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_log(a); });
}
inline Vec<double> log1p(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_log1p(a); });
}
inline Vec<double> tanh(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_tanh(a); });
}
inline Vec<double> sigmoid(Vec<double> x) { return 1.0 / (1.0 + exp(-x)); }
inline Vec<double> sin(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_sin(a); });
}
inline Vec<double> cos(Vec<double> x) {
  return each_lane(x, [](double a) { return __builtin_cos(a); });
}

template <int Count>
void exp_each(Vec<double> (&x)[Count]) {
  for (auto& each : x) each = exp(each);
}
template <int Tanhs, int Count>
void squash_each(Vec<double> (&x)[Count]) {
  for (int i = 0; i < Count; ++i) x[i] = i < Tanhs ? tanh(x[i]) : sigmoid(x[i]);
}

}  // namespace lamina::LAMINA_ISA
