#include "kernels/int8/rows.h"

#include <bit>
#include <limits>

#include "simd/bytes.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kWidth = kLanes<float>;

// One digit reaches the row's peak, or this many times its mean magnitude if that is less. Normal
// numbers stay within it; in transformers, a percent or two do not.
constexpr float kReach = 5;

// Stages x * gains, padded with zeros, and returns the row's step.
float stage(const float* x, const float* gains, int64_t depth, float* staged) {
  Floats peaks[4] = {}, totals[4] = {};
  const auto take = [&](int64_t at, int v, Floats given) LAMINA_INLINE_LAMBDA {
    const Floats value = given * load(gains + at), size = abs(value);
    store(staged + at, value);
    peaks[v] = peaks[v] > size ? peaks[v] : size;
    totals[v] += size;
  };
  int64_t i = 0;
  for (; i + 4 * kWidth <= depth; i += 4 * kWidth) {
    LAMINA_UNROLL for (int v = 0; v < 4; ++v) take(i + v * kWidth, v, load(x + i + v * kWidth));
  }
  for (; i < depth; i += kWidth)
    take(i, 0, load_lanes(x + i, static_cast<int>(std::min<int64_t>(kWidth, depth - i))));
  for (; i % kChunk != 0; i += kWidth) store(staged + i, Floats{});
  const float peak = max_lanes(max(max(peaks[0], peaks[1]), max(peaks[2], peaks[3])));
  const float mean = sum_lanes((totals[0] + totals[1]) + (totals[2] + totals[3])) / depth;
  if (mean != mean || peak == series::kInfinity) return std::numeric_limits<float>::quiet_NaN();
  // No integer may outgrow two digits, nor the step's reciprocal a float.
  return std::max({std::min(peak, kReach * mean) / 63, peak / 8000, 2e-38f});
}

}  // namespace

void quantize_row(const float* x, const float* gains, int64_t depth, float* staged,
                  const IntegerRows& to) {
  const float step = stage(x, gains, depth, staged);
  const Floats scale = broadcast(1 / step), rounder = broadcast(series::kRounder + 64);
  const int64_t words = to.words;
  uint32_t *const lows = to.planes, *const highs = lows + words, *const places = highs + words;
  Lanes totals{};
  int32_t outliers = 0;
  for (int64_t word = 0; word < words; word += kWidth) {
    const float* const from = staged + word / kChunkWords * kChunk + word % kChunkWords;
    Lanes q[4];  // in their low halves, the integers plus 64
    LAMINA_UNROLL for (int i = 0; i < 4; ++i) {
      q[i] = Lanes(fma(load(from + i * kChunkWords), scale, rounder));
      totals += q[i];
    }
    const auto even = HalfLanes((q[0] & 0xffff) | q[2] << 16);
    const auto odd = HalfLanes((q[1] & 0xffff) | q[3] << 16);
    const auto bytes = [](HalfLanes a, HalfLanes b) { return Lanes((a & 0xff) | b << 8); };
    store(lows + word, bytes((even & 127) - 64, (odd & 127) - 64));
    const Lanes high = bytes(even >> kDigitBits, odd >> kDigitBits);
    if (!any(high != 0)) continue;
    LAMINA_UNROLL for (int i = 0; i < kWidth; ++i) {
      highs[outliers] = high[i], places[outliers] = static_cast<uint32_t>(word + i);
      outliers += high[i] != 0;
    }
  }
  const uint32_t rounders = static_cast<uint32_t>(4 * words) * std::bit_cast<uint32_t>(rounder[0]);
  *to.headers = {step, sum_lanes(totals) - rounders, outliers};
}

}  // namespace lamina::LAMINA_ISA
