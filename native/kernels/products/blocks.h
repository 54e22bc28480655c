// Cutting work into blocks, and scratch memory into buffers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/processor.h"
#include "runtime/threads.h"
#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

inline constexpr int64_t kCacheLine = 64;

// Where each row, or each column, of a matrix lies.
using Offsets = std::vector<int64_t>;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

template <class T>
constexpr int64_t whole_vectors(int64_t count) {
  return round_up(count, kLanes<T>);
}

// At least `count`, and an odd number of cache lines, so that rows this far apart spread over all
// of a cache's sets.
template <class T>
constexpr int64_t odd_lines(int64_t count) {
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  return (divide_up(count, kLine) | 1) * kLine;
}

// The size that cuts `total` into the fewest blocks of about `most`, all nearly equal.
constexpr int64_t even_block(int64_t total, int64_t most, int64_t grain = 1) {
  total = std::max<int64_t>(total, 1);
  return round_up(divide_up(total, divide_up(total, std::max(most, grain))), grain);
}

// How many T fill one core's second-level cache.
template <class T>
int64_t l2_holds() {
  return static_cast<int64_t>(caches().l2 / sizeof(T));
}

// A thread pays for itself from some 4 microseconds of work: 24,000 vector multiply-adds.
template <class T>
int threads_for_products(int64_t multiply_adds, int limit) {
  return threads_for(multiply_adds / kLanes<T>, 24'000, limit);
}

// 0, stride, 2 * stride, ...
inline Offsets evenly_spaced(int64_t count, int64_t stride) {
  Offsets offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

// Calls f(i, lanes) for each vector of a row; in all but a ragged last call, `lanes` is a constant.
template <class T, class F>
LAMINA_INLINE void for_each_vector(int64_t count, const F& f) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) f(i, std::integral_constant<int, kLanes<T>>{});
  if (i < count) f(i, static_cast<int>(count - i));
}

template <class T>
LAMINA_INLINE Vec<T> load_lanes(const T* from, int lanes) {
  return lanes == kLanes<T> ? load(from) : load_first(from, lanes);
}

template <class T>
LAMINA_INLINE void store_lanes(T* to, Vec<T> x, int lanes) {
  lanes == kLanes<T> ? store(to, x) : store_first(to, x, lanes);
}

// Hides how a pointer was made, or the compiler adds its parts anew for every element of a loop.
template <class T>
LAMINA_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// One or more equal buffers in a kernel's scratch memory, each starting on a cache line.
template <class T>
struct Buffer {
  size_t offset = 0, stride = 0;

  T* in(std::byte* scratch, int64_t copy = 0) const {
    return reinterpret_cast<T*>(scratch + offset + copy * stride);
  }
};

class ScratchPlan {
 public:
  template <class T>
  Buffer<T> add(int64_t count, int64_t copies = 1) {
    const Buffer<T> buffer{bytes_, static_cast<size_t>(round_up(count * sizeof(T), kCacheLine))};
    bytes_ += buffer.stride * copies;
    return buffer;
  }

  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

}  // namespace lamina::LAMINA_ISA
