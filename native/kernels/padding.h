// Rows that a kernel skips. A mask has a number for each row, which is 0 if the row is padding.
// Such a row is not read, and what a result holds there is unspecified.
#pragma once

#include "runtime/threads.h"

namespace lamina::LAMINA_ISA {

template <class T>
class PresentRows {
 public:
  // Without a mask, all the rows are present.
  PresentRows(const void* mask, int64_t rows) : mask_(static_cast<const T*>(mask)), rows_(rows) {}

  // Writes the numbers of the present rows, and returns how many there are.
  int64_t list(int64_t* to) const {
    int64_t count = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      to[count] = row;
      count += has(row);
    }
    return count;
  }

  // Calls f(rows) for each run of present rows in a thread's equal share of them.
  template <class F>
  void for_runs(int thread, int threads, const F& f) const {
    if (!mask_) return f(share_of(rows_, thread, threads));
    int64_t count = 0, row = 0;
    for (int64_t i = 0; i < rows_; ++i) count += mask_[i] != 0;
    const Range share = share_of(count, thread, threads);
    for (int64_t passed = 0; passed < share.begin; ++row) passed += has(row);
    for (int64_t left = share.end - share.begin; left > 0;) {
      while (!has(row)) ++row;
      const int64_t first = row;
      for (; left > 0 && has(row); --left) ++row;
      f(Range{first, row});
    }
  }

 private:
  bool has(int64_t row) const { return !mask_ || mask_[row] != 0; }

  const T* mask_;
  int64_t rows_;
};

}  // namespace lamina::LAMINA_ISA
