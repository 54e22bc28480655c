// Winograd's F(4x4, 3x3), F(3x3, 4x4) and F(2x2, 5x5): a 6x6 tile is convolved with 36
// multiplications, by evaluating polynomials at six points (Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks"). In their notation, y = A' [(G w G') * (B' x B)] A. Each lane is
// one channel. Under a flat window, which is one row high, a tile is one row of six points.
#pragma once

#include "simd/simd.h"

namespace lamina::LAMINA_ISA::winograd {

using Floats = Vec<float>;

inline constexpr int kSide = 6;

// A window 7 wide is the sum of two pieces 4 wide, of which the last tap is zero.
constexpr int piece_width(int64_t window) { return window == 7 ? 4 : static_cast<int>(window); }
constexpr int pieces_along(int64_t window) { return window == 7 ? 2 : 1; }

// The outputs along a tile's side.
constexpr int tile_step(int64_t window) {
  return window == 1 ? 1 : kSide + 1 - piece_width(window);
}

// The points are 0, +-a, +-b and infinity. These two are nearly reciprocal, which keeps their
// powers near 1 and so the rounding error small, and they are exact in binary.
inline constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

constexpr float power(float x, int n) { return n == 0 ? 1 : x * power(x, n - 1); }

// The denominators of Lagrange interpolation, which belong to G.
constexpr float scale(int point) {
  const double a2 = kA2, b2 = kB2;
  const double denominators[] = {a2 * b2, 2 * a2 * (a2 - b2), 2 * b2 * (b2 - a2), 1};
  return static_cast<float>(1 / denominators[(point + 1) / 2]);
}

// B'
struct Spread {
  static constexpr int kIn = kSide, kOut = kSide;

  LAMINA_INLINE static void apply(const Floats* d, Floats* out) {
    out[0] = kA2 * kB2 * d[0] + (d[4] - (kA2 + kB2) * d[2]);
    const Floats even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    out[1] = even_a + kA * odd_a, out[2] = even_a - kA * odd_a;
    const Floats even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    out[3] = even_b + kB * odd_b, out[4] = even_b - kB * odd_b;
    out[5] = kA2 * kB2 * d[1] + (d[5] - (kA2 + kB2) * d[3]);
  }
};

// A polynomial with N coefficients, at the six points: A, and G but for its scale.
template <int N>
struct Evaluate {
  static constexpr int kIn = N, kOut = kSide;

  LAMINA_INLINE static void apply(const Floats* c, Floats* out) {
    out[0] = c[0], out[5] = c[N - 1];
    LAMINA_UNROLL for (int point = 1; point < 5; point += 2) {
      const float x = point == 1 ? kA : kB;
      Floats even = c[0], odd = c[1];
      LAMINA_UNROLL for (int i = 2; i < N; ++i)(i % 2 ? odd : even) += power(x, i / 2 * 2) * c[i];
      out[point] = even + x * odd, out[point + 1] = even - x * odd;
    }
  }
};

// The transpose of Evaluate: A', and G' but for its scale.
template <int N>
struct Combine {
  static constexpr int kIn = kSide, kOut = N;

  LAMINA_INLINE static void apply(const Floats* m, Floats* out) {
    const Floats at_a[] = {m[1] + m[2], m[1] - m[2]}, at_b[] = {m[3] + m[4], m[3] - m[4]};
    LAMINA_UNROLL for (int i = 0; i < N; ++i) out[i] =
        power(kA, i) * at_a[i % 2] + power(kB, i) * at_b[i % 2];
    out[0] += m[0], out[N - 1] += m[5];
  }
};

// What a flat tile does along its height.
struct Keep {
  static constexpr int kIn = 1, kOut = 1;

  LAMINA_INLINE static void apply(const Floats* in, Floats* out) { out[0] = in[0]; }
};

template <bool Flat, class Transform>
using Unless = std::conditional_t<Flat, Keep, Transform>;

// Applies a transform along each axis, from read(row, column) to write(row, column, value).
template <class Down, class Across, class Read, class Write>
LAMINA_INLINE void transform(const Read& read, const Write& write) {
  Floats half[Down::kOut][Across::kIn], in[Down::kIn], out[kSide];
  LAMINA_UNROLL for (int column = 0; column < Across::kIn; ++column) {
    LAMINA_UNROLL for (int row = 0; row < Down::kIn; ++row) in[row] =
        in_register(read(row, column));
    Down::apply(in, out);
    LAMINA_UNROLL for (int row = 0; row < Down::kOut; ++row) half[row][column] = out[row];
  }
  LAMINA_UNROLL for (int row = 0; row < Down::kOut; ++row) {
    Across::apply(half[row], out);
    LAMINA_UNROLL for (int column = 0; column < Across::kOut; ++column)
        write(row, column, out[column]);
  }
}

// Calls f<flat, width>() for a window of this size.
template <class F>
void with_window(int64_t height, int64_t width, const F& f) {
  const auto call = [&]<int Width>() {
    height == 1 ? f.template operator()<true, Width>() : f.template operator()<false, Width>();
  };
  if (width == 3) return call.template operator()<3>();
  width == 5 ? call.template operator()<5>() : call.template operator()<7>();
}

}  // namespace lamina::LAMINA_ISA::winograd
