// Loops that several kernels share.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include "runtime/threads.h"
#include "simd/simd.h"

namespace lamina::LAMINA_ISA {

// A second thread pays for itself, and for the data that it must fetch from the first one's cache,
// once each has this many elements of a simple pass over memory.
inline constexpr int64_t kElementsPerThread = 1 << 14;

template <class T>
inline constexpr T kUnbounded = std::numeric_limits<T>::infinity();

constexpr int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

// Access to all the lanes of a vector.
template <class T>
struct AllLanes {
  LAMINA_INLINE Vec<T> get(const T* from, T = 0) const { return load(from); }
  LAMINA_INLINE void put(T* to, Vec<T> x) const { store(to, x); }
};

// Access to the first lanes only; the others read as `absent`.
template <class T>
struct FirstLanes {
  int count;
  LAMINA_INLINE Vec<T> get(const T* from) const { return load_first(from, count); }
  LAMINA_INLINE Vec<T> get(const T* from, T absent) const {
    return lane_numbers<Vec<T>>() < T(count) ? get(from) : broadcast(absent);
  }
  LAMINA_INLINE void put(T* to, Vec<T> x) const { store_first(to, x, count); }
};

// Calls f(offset, lanes) for each vector of `count` elements, so that one body serves the tail too.
template <class T, class F>
LAMINA_INLINE void for_vectors(int64_t count, const F& f) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) f(i, AllLanes<T>{});
  if (i < count) f(i, FirstLanes<T>{static_cast<int>(count - i)});
}

// The same for work that may be done twice: the tail is a whole vector that overlaps the one
// before.
template <class T, class F>
LAMINA_INLINE void cover_with_vectors(int64_t count, const F& f) {
  if (count < kLanes<T>) return for_vectors<T>(count, f);
  for (int64_t i = 0; i < count; i += kLanes<T>) f(std::min(i, count - kLanes<T>), AllLanes<T>{});
}

// Asks for memory that a loop will soon write. Another core may hold it from an earlier tensor, and
// stores alone would wait for a few lines at a time.
LAMINA_INLINE void claim_ahead(const void* at, int64_t bytes = 4096) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes), 1);
}

template <class T>
LAMINA_INLINE void fill(T* to, int64_t count, T value) {
  const Vec<T> x = broadcast(value);
  for_vectors<T>(count, [&](int64_t i, auto lanes) { lanes.put(to + i, x); });
}

// Copies `count` elements, each side with a stride of its own.
template <class T>
LAMINA_INLINE void copy_run(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                            int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    for_vectors<T>(count, [&](int64_t i, auto lanes) { lanes.put(to + i, lanes.get(from + i)); });
  } else if (to_stride == 1 && from_stride == 0) {
    fill(to, count, *from);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// The two reductions, on scalars and on vectors.
struct Sum {
  static constexpr double kStart = 0;
  static LAMINA_INLINE auto join(auto a, auto b) { return a + b; }
  static LAMINA_INLINE auto join_lanes(auto x) { return sum_lanes(x); }
};

struct Max {
  static constexpr double kStart = -kUnbounded<double>;
  static LAMINA_INLINE auto join(auto a, auto b) { return ((a > b) | (a != a)) ? a : b; }
  static LAMINA_INLINE auto join_lanes(auto x) { return max_lanes(x); }
};

// Reduces adjacent elements. Short pieces are reduced in T and joined in double, so the error of a
// sum does not grow with its length.
template <class Op, class T>
double reduce_run(const T* x, int64_t count) {
  constexpr int64_t kStep = 4 * kLanes<T>, kPiece = 16 * kStep;
  constexpr T kStart = Op::kStart;
  double total = Op::kStart;
  for (int64_t begin = 0; begin < count; begin += kPiece) {
    const int64_t end = std::min(count, begin + kPiece);
    Vec<T> part = broadcast(kStart);
    int64_t i = begin;
    for (; i + kStep <= end; i += kStep) {
      const auto at = [&](int v) { return load(x + i + v * kLanes<T>); };
      part = Op::join(part, Op::join(Op::join(at(0), at(1)), Op::join(at(2), at(3))));
    }
    for_vectors<T>(end - i, [&](int64_t j, auto lanes) {
      part = Op::join(part, lanes.get(x + i + j, kStart));
    });
    total = Op::join(total, static_cast<double>(Op::join_lanes(part)));
  }
  return total;
}

// `Count` totals for each column of a matrix, in double, in scratch memory. Each thread reduces
// rows of its own, and `total` joins the threads' parts in order.
template <class Op, class T, size_t Count>
class ColumnTotals {
 public:
  using Terms = std::array<Vec<T>, Count>;

  // Rows taken at once: few enough to stay in the first cache, and to add up in T.
  static constexpr int64_t kRows = 16;

  ColumnTotals(int64_t columns, int threads, std::byte* scratch)
      : columns_(columns), threads_(threads), totals_(reinterpret_cast<double*>(scratch)) {}

  static size_t bytes(int64_t columns, int threads) {
    return sizeof(double) * Count * threads * pitch(columns);
  }

  void clear(int thread) const { fill(part_of(thread), Count * pitch(columns_), Op::kStart); }

  // Joins terms(offset in the matrix, column, lanes) over `rows` to this thread's part.
  template <class F>
  void add(int thread, Range rows, const F& terms) const {
    const int64_t columns = columns_, width = pitch(columns);
    double* totals = part_of(thread);
    for (int64_t first = rows.begin; first < rows.end; first += kRows) {
      const int64_t last = std::min(rows.end, first + kRows);
      for_vectors<T>(columns, [&](int64_t column, auto lanes) LAMINA_INLINE_LAMBDA {
        Terms part = terms(first * columns + column, column, lanes);
        for (int64_t row = first + 1; row < last; ++row) {
          const Terms next = terms(row * columns + column, column, lanes);
          for (size_t k = 0; k < Count; ++k) part[k] = Op::join(part[k], next[k]);
        }
        for (size_t k = 0; k < Count; ++k) join_wide(totals + k * width + column, part[k]);
      });
    }
  }

  double total(size_t which, int64_t column) const {
    double result = Op::kStart;
    for (int thread = 0; thread < threads_; ++thread) {
      result = Op::join(result, part_of(thread)[which * pitch(columns_) + column]);
    }
    return result;
  }

 private:
  // Whole vectors and whole cache lines.
  static int64_t pitch(int64_t columns) { return round_up(columns, 16); }

  double* part_of(int thread) const { return totals_ + thread * Count * pitch(columns_); }

  static LAMINA_INLINE void join_wide(double* totals, Vec<T> part) {
    using Wide = typename VectorOf<double, kLanes<T>>::Type;
    const Wide wide = __builtin_convertvector(part, Wide);
    for (int i = 0; i < kLanes<T>; i += kLanes<double>) {
      store(totals + i,
            Op::join(load(totals + i), load(reinterpret_cast<const double*>(&wide) + i)));
    }
  }

  int64_t columns_;
  int threads_;
  double* totals_;
};

}  // namespace lamina::LAMINA_ISA
