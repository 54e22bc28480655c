// How threads share an LSTM's steps, in both directions.
#pragma once

#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"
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
        reset(spec.flag("reset")),
        paired(uses_pairs(spec)) {
    // With few rows a step costs what reading the weights does, and a gate is worth 40 products.
    const int64_t per_row = kGates * stride * (units + 40);
    const int by_rows = threads_for_products<T>(
        batch * time * per_row, static_cast<int>(std::clamp<int64_t>(batch, 1, spec.threads)));
    const int by_units = threads_for_products<T>(
        std::max<int64_t>(batch, 4) * per_row,
        static_cast<int>(std::clamp<int64_t>(units / (2 * kLanes<T>), 1, spec.threads)));
    // Threads that divide the rows never meet, but each reads all the weights on every step. That
    // is free if the weights fit the second level, or if each serves several tiles.
    const bool weights_fit = kGates * stride * units / (paired ? 2 : 1) <= l2_holds<T>() * 3 / 4;
    splits_units =
        by_units > by_rows || (by_units == by_rows && !weights_fit && batch < 24 * by_rows);
    threads = splits_units ? by_units : by_rows;
  }

  int64_t most_rows() const {
    return splits_units ? batch : std::min(divide_up(batch, threads), kRowBlock);
  }

  int unit_parts() const { return splits_units ? threads : 1; }

  // Whole vectors; the last part also takes what is left over.
  Range unit_share(int part) const {
    const Range vectors = share_of(units / kLanes<T>, part, unit_parts());
    return {vectors.begin * kLanes<T>, part + 1 == unit_parts() ? units : vectors.end * kLanes<T>};
  }

  // Adds one step of a series that has `blocks` blocks of units.
  void look_at(Lookahead& next, const T* series, int64_t blocks, int64_t t, Range rows, Range part,
               Lookahead::Use use) const {
    if (!series || t < 0) return;
    const int64_t width = blocks * units;
    for (int64_t block = 0; block < (splits_units ? blocks : 1); ++block) {
      next.add(series + (rows.begin * time + t) * width + block * units + part.begin,
               splits_units ? part.end - part.begin : width, rows.end - rows.begin, time * width,
               use);
    }
  }

  // Calls step(i, rows, units, thread) for each i below `count`. A step may read what the one
  // before it wrote for any unit of its rows.
  template <class Step>
  void run_steps(int64_t count, const Step& step) const {
    if (splits_units) {
      for (int64_t i = 0; i < count; ++i) {
        parallel(threads,
                 [&](int thread, int) { step(i, Range{0, batch}, unit_share(thread), thread); });
      }
      return;
    }
    parallel(threads, [&](int thread, int) {
      // A large batch goes through all its steps a block at a time, so that its state stays cached.
      const Range rows = share_of(batch, thread, threads);
      const int64_t block = even_block(rows.end - rows.begin, kRowBlock, 6);
      for (int64_t row = rows.begin; row < rows.end; row += block) {
        for (int64_t i = 0; i < count; ++i)
          step(i, Range{row, std::min(row + block, rows.end)}, Range{0, units}, thread);
      }
    });
  }

  static constexpr int64_t kRowBlock = 48;

  const int64_t batch, time, units;
  const int64_t stride;  // of the state's rows in scratch memory
  const int64_t rw_row, rw_column;
  const bool reset, paired;
  bool splits_units;
  int threads;
};

// The left factor of each step's product: rows that are `stride` apart, or a thread's copy of them
// in pairs.
template <class T>
class StepFactor {
 public:
  StepFactor(const Recurrence<T>& r, int64_t depth, int64_t stride, ScratchPlan& scratch)
      : paired_(r.paired),
        depth_(depth),
        stride_(stride),
        rows_(evenly_spaced(r.most_rows(), paired_ ? odd_lines<T>(depth) : stride)),
        columns_(evenly_spaced(depth, 1)),
        pairs_(scratch.add<T>(paired_ ? r.most_rows() * odd_lines<T>(depth) : 0, r.threads)) {}

  int64_t depth() const { return paired_ ? pair_count(depth_) : depth_; }

  Left<T> read(const T* first, int64_t rows, std::byte* scratch, int thread) const {
    if (!paired_) return {first, rows_.data(), columns_.data()};
    T* copy = pairs_.in(scratch, thread);
    pair_rows<T>({first, stride_, 1}, rows, depth_, copy, odd_lines<T>(depth_));
    return {copy, rows_.data(), columns_.data()};
  }

 private:
  const bool paired_;
  const int64_t depth_, stride_;
  const Offsets rows_, columns_;
  const Buffer<T> pairs_;
};

// The product of step `step`. Weights that overflow the second level are read in slices, in
// alternating order, so that each step begins with those that the last one left there.
template <class T>
void multiply_step(int64_t step, const Left<T>& a, const Right<T>& weights, const Target<T>& out,
                   Extent extent, Lookahead& next) {
  const int64_t size = extent.columns * extent.depth, quarter = l2_holds<T>() / 4;
  if (size <= 3 * quarter) return multiply(a, weights, out, extent, &next);
  const int64_t slices = std::min(size / quarter, panel_count<T>(extent.columns));
  for (int64_t i = 0; i < slices; ++i) {
    const auto [begin, end] =
        column_share<T>(extent.columns, step % 2 ? slices - 1 - i : i, slices);
    multiply(a, weights.from(0, begin), {out.data + begin, out.rows, out.epilogue.from(0, begin)},
             {extent.rows, end - begin, extent.depth}, &next);
  }
}

// Calls f(unit, lanes) for each vector of the range.
template <class T, class F>
LAMINA_INLINE void for_each_vector(Range units, const F& f) {
  for_each_vector<T>(units.end - units.begin, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    f(units.begin + i, lanes);
  });
}

}  // namespace lamina::LAMINA_ISA
