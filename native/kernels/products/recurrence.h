// How threads share an LSTM's steps, in both directions.
#pragma once

#include "kernels/products/lookahead.h"
#include "kernels/products/panels.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// The order of the column blocks of z, rw and the gates, and of the rows of the peepholes.
enum Gate { kCandidate, kForget, kOutput, kInput, kGates };
enum Peephole { kPeepForget, kPeepOutput, kPeepInput };

template <class T>
struct Recurrence {
  explicit Recurrence(const Spec& spec)
      : batch(spec.ints("shape").at(0)),
        time(spec.ints("shape").at(1)),
        units(spec.ints("shape").at(2)),
        stride(whole_vectors<T>(units)),
        rw_row(spec.ints("rw_strides").at(0)),
        rw_column(spec.ints("rw_strides").at(1)),
        reset(spec.flag("reset")) {
    // With few rows a step costs what reading the weights does, and a gate is worth 40 products.
    const int64_t per_row = kGates * stride * (units + 40);
    const int by_rows = threads_for_products<T>(
        batch * time * per_row, static_cast<int>(std::clamp<int64_t>(batch, 1, spec.threads)));
    const int by_units = threads_for_products<T>(
        std::max<int64_t>(batch, 4) * per_row,
        static_cast<int>(std::min<int64_t>(panel_count<T>(units), spec.threads)));
    // Threads that divide the rows never meet, but each reads all the weights on every step. That
    // is free if the weights fit the second level, or if each serves several tiles.
    const bool weights_fit = kGates * stride * units <= l2_holds<T>() * 3 / 4;
    splits_units =
        by_units > by_rows || (by_units == by_rows && !weights_fit && batch < 24 * by_rows);
    threads = splits_units ? by_units : by_rows;
  }

  int64_t most_rows() const { return splits_units ? batch : divide_up(batch, threads); }

  // Adds one step of a series that has `blocks` blocks of units.
  void look_at(Lookahead& next, const T* series, int64_t blocks, int64_t t, Range rows,
               Range part) const {
    if (!series || t < 0) return;
    const int64_t width = blocks * units;
    for (int64_t block = 0; block < (splits_units ? blocks : 1); ++block) {
      next.add(series + (rows.begin * time + t) * width + block * units + part.begin,
               splits_units ? part.end - part.begin : width, rows.end - rows.begin, time * width);
    }
  }

  // Calls step(i, rows, units) for each i below `count`. A step may read what the one before it
  // wrote for any unit of its rows.
  template <class Step>
  void run_steps(int64_t count, const Step& step) const {
    if (splits_units) {
      for (int64_t i = 0; i < count; ++i) {
        parallel(threads, [&](int thread, int) {
          step(i, Range{0, batch}, column_share<T>(units, thread, threads));
        });
      }
      return;
    }
    parallel(threads, [&](int thread, int) {
      // A large batch goes through all its steps a block at a time, so that its state stays cached.
      const Range rows = share_of(batch, thread, threads);
      const int64_t block = even_block(rows.end - rows.begin, 48, 6);
      for (int64_t row = rows.begin; row < rows.end; row += block) {
        for (int64_t i = 0; i < count; ++i)
          step(i, Range{row, std::min(row + block, rows.end)}, Range{0, units});
      }
    });
  }

  const int64_t batch, time, units;
  const int64_t stride;  // of the state's rows in scratch memory
  const int64_t rw_row, rw_column;
  const bool reset;
  bool splits_units;
  int threads;
};

// Calls f(unit, lanes) for each vector of the range.
template <class T, class F>
LAMINA_INLINE void for_each_vector(Range units, const F& f) {
  for_each_vector<T>(units.end - units.begin, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    f(units.begin + i, lanes);
  });
}

}  // namespace lamina::LAMINA_ISA
