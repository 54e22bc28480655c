// What the kernels of rows.h share.
#pragma once

#include "kernels/loops.h"
#include "kernels/padding.h"
#include "kernels/rows/rows.h"

namespace lamina::LAMINA_ISA {

template <class T>
class RowKernel : public Kernel {
 public:
  // `least` is how many elements pay for a thread.
  RowKernel(const Spec& spec, int64_t least)
      : rows_(spec.ints("shape").at(0)),
        columns_(spec.ints("shape").at(1)),
        threads_(threads_for(rows_ * columns_, least,
                             static_cast<int>(std::clamp<int64_t>(rows_, 1, spec.threads)))) {}

 protected:
  // Calls f(row) for each of this thread's rows.
  template <class F>
  void for_rows(const void* mask, int thread, const F& f) const {
    PresentRows<T>(mask, rows_).for_runs(thread, threads_, [&](Range run) {
      for (int64_t row = run.begin; row < run.end; ++row) f(row);
    });
  }

  const int64_t rows_, columns_;
  const int threads_;
};

// The sum of the vectors term(offset, lanes). Short pieces are added up in T, and those in double.
template <class T, class F>
LAMINA_INLINE T sum_terms(int64_t count, const F& term) {
  constexpr int64_t kStep = 2 * kLanes<T>, kPiece = 32 * kStep;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + kPiece);
    Vec<T> part{};
    for (; i + kStep <= end; i += kStep) {
      part += term(i, AllLanes<T>{}) + term(i + kLanes<T>, AllLanes<T>{});
    }
    for_vectors<T>(end - i, [&](int64_t j, auto lanes) { part += term(i + j, lanes); });
    total += sum_lanes(part);
    i = end;
  }
  return static_cast<T>(total);
}

}  // namespace lamina::LAMINA_ISA
