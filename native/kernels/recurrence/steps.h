// How threads share a recurrence's steps, and each step's product, in both passes.
#pragma once

#include <numeric>

#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

template <class T>
struct Steps {
  Steps(const Spec& spec, int64_t gates)
      : batch(spec.ints("shape").at(0)),
        time(spec.ints("shape").at(1)),
        units(spec.ints("shape").at(2)),
        stride(odd_lines<T>(units)),
        gates_stride(odd_lines<T>(gates * units)),
        grain(kPanelVectors / std::gcd<int64_t>(gates, kPanelVectors)),
        rw_row(spec.ints("rw_strides").at(0)),
        rw_column(spec.ints("rw_strides").at(1)),
        reset(spec.flag("reset")),
        reverse(spec.flag("reverse")),
        paired(uses_pairs(spec)) {
    // With few rows a step costs what reading the weights does, and a gate is worth 40 products.
    const int64_t columns = whole_vectors<T>(gates * units), per_row = columns * (units + 40);
    const int by_rows = threads_for_products<T>(
        batch * time * per_row, static_cast<int>(std::clamp<int64_t>(batch, 1, spec.threads)));
    const int64_t most_parts = units / (std::max<int64_t>(grain, 2) * kLanes<T>);
    const int by_units =
        threads_for_products<T>(std::max<int64_t>(batch, 4) * per_row,
                                static_cast<int>(std::clamp<int64_t>(most_parts, 1, spec.threads)));
    splits_units = by_units > by_rows ||
                   (by_units == by_rows && misses_outweigh_meetings(columns * units, by_rows));
    threads = splits_units ? by_units : by_rows;
  }

  // Threads that divide the rows never meet, but each reads all the weights on every step. A line
  // from beyond the second level may take 8 cycles, and meeting adds about a quarter to a step.
  bool misses_outweigh_meetings(int64_t weights, int parts) const {
    weights /= paired ? 2 : 1;
    const int64_t spared = std::min(weights - l2_holds<T>() * 3 / 4, weights - weights / parts);
    // Two multiply-adds start in each cycle.
    const int64_t cycles_per_line = divide_up(batch, parts) * (kCacheLine / kVectorBytes) / 2;
    return 8 * spared > weights * cycles_per_line / 4;
  }

  // The place in the series of the forward pass's step `i`, or -1 if there is no such step.
  int64_t time_of(int64_t i) const { return i < 0 || i >= time ? -1 : reverse ? time - 1 - i : i; }

  bool present(const T* mask, int64_t row, int64_t t) const {
    return !mask || mask[row * time + t] != 0;
  }

  int64_t most_rows() const { return splits_units ? batch : std::min(batch, kRowBlock); }

  // Whole vectors, whose gates fill whole panels; the last part also takes what is left over.
  Range unit_share(int part) const {
    const Range vectors = share_of(units / kLanes<T> / grain * grain, part, threads, grain);
    return {vectors.begin * kLanes<T>, part + 1 == threads ? units : vectors.end * kLanes<T>};
  }

  // Runs of rows with about as many present steps each.
  Range row_share(const T* mask, int thread) const {
    if (!mask || threads == 1) return share_of(batch, thread, threads);
    // A masked step still writes its zeros, for about a sixteenth of the cost.
    const auto cost = [&](int64_t first, int64_t count) {
      return 16 * count - 15 * std::count(mask + first, mask + first + count, T{});
    };
    const int64_t total = cost(0, batch * time);
    Range rows{0, 0};
    for (int64_t row = 0, before = 0; row < batch; ++row) {
      const int64_t own = cost(row * time, time), middle = before + own / 2;
      const int64_t owner = middle * threads / std::max<int64_t>(total, 1);
      rows.begin += owner < thread, rows.end += owner <= thread, before += own;
    }
    return rows;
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
  void run(int64_t count, const T* mask, const Step& step) const {
    if (splits_units) {
      for (int64_t i = 0; i < count; ++i) {
        parallel(threads,
                 [&](int thread, int) { step(i, Range{0, batch}, unit_share(thread), thread); });
      }
      return;
    }
    parallel(threads, [&](int thread, int) {
      // A large batch goes through all its steps a block at a time, so that its state stays cached.
      const Range rows = row_share(mask, thread);
      const int64_t block = even_block(rows.end - rows.begin, kRowBlock, 6);
      for (int64_t row = rows.begin; row < rows.end; row += block) {
        for (int64_t i = 0; i < count; ++i)
          step(i, Range{row, std::min(row + block, rows.end)}, Range{0, units}, thread);
      }
    });
  }

  static constexpr int64_t kRowBlock = 48;

  const int64_t batch, time, units;
  const int64_t stride, gates_stride;  // of rows in scratch memory: of a state, and of all gates
  const int64_t grain;                 // the fewest vectors of units whose gates fill whole panels
  const int64_t rw_row, rw_column;
  const bool reset, reverse, paired;
  bool splits_units;
  int threads;
};

// One row times one panel of full width. That is over in a few hundred cycles, to which setting up
// `multiply` would add a quarter.
template <class T>
LAMINA_INLINE void multiply_row(const T* row, const T* panel, int64_t depth, T* out, bool adds) {
  constexpr int kSets = 8 / kPanelVectors;  // of sums: two start in each cycle, and take four
  Vec<T> sums[kSets][kPanelVectors] = {};
  const auto add = [&](int64_t k, int set) LAMINA_INLINE_LAMBDA {
    LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[set][v] =
          fma(broadcast(row[k]), load(panel + k * kPanel<T> + v * kLanes<T>), sums[set][v]);
    }
  };
  int64_t k = 0;
  for (; k + kSets <= depth; k += kSets) {
    LAMINA_UNROLL for (int set = 0; set < kSets; ++set) add(k + set, set);
  }
  for (; k < depth; ++k) add(k, 0);
  LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    Vec<T> total = adds ? load(out + v * kLanes<T>) : Vec<T>{};
    LAMINA_UNROLL for (int set = 0; set < kSets; ++set) total += sums[set][v];
    store(out + v * kLanes<T>, total);
  }
}

// A step's product, for the examples that are present at that step.
template <class T>
class StepProduct {
 public:
  // The rows of the left factor are `depth` long. The strides are its and the result's.
  StepProduct(const Steps<T>& steps, int64_t depth, int64_t left_stride, int64_t out_stride,
              ScratchPlan& scratch)
      : steps_(steps),
        depth_(depth),
        left_stride_(left_stride),
        out_stride_(out_stride),
        columns_(evenly_spaced(depth, 1)),
        left_rows_(scratch.add<int64_t>(steps.most_rows(), steps.threads)),
        out_rows_(scratch.add<int64_t>(steps.most_rows(), steps.threads)),
        pairs_(scratch.add<T>(steps.paired ? steps.most_rows() * left_stride : 0, steps.threads)) {}

  struct Operands {
    const T* left;
    Right<T> weights;
    int64_t columns;
    T* out;
    bool adds;  // to what `out` holds
  };

  void run(const Operands& p, const T* mask, int64_t t, Range rows, Lookahead& next,
           std::byte* scratch, int thread) const {
    int64_t *left_rows = left_rows_.in(scratch, thread), *out_rows = out_rows_.in(scratch, thread);
    T* const pairs = pairs_.in(scratch, thread);
    int64_t height = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (!steps_.present(mask, row, t)) continue;
      left_rows[height] = (steps_.paired ? height : row) * left_stride_;
      if (steps_.paired) {
        pair_rows<T>({p.left + row * left_stride_, left_stride_, 1}, 1, depth_,
                     pairs + left_rows[height], left_stride_);
      }
      out_rows[height++] = row * out_stride_;
    }
    if (height == 0) return;
    const Left<T> left{steps_.paired ? pairs : p.left, left_rows, columns_.data()};
    const int64_t depth = steps_.paired ? pair_count(depth_) : depth_;
    const int64_t columns = whole_vectors<T>(p.columns);
    next.pace(tile_count<T>({height, columns, depth}));
    // Read in one order, weights lose every set of a cache that they overflow, on every step; and
    // as pages fall on sets at random, some sets overflow long before the cache is full. So they
    // are read in slices, forwards and backwards in turn: a step begins with what is cached.
    // Slices of a quarter of the second level give the prefetchers long runs.
    const int64_t fit = height == 1 ? 1 : l2_holds<T>() / 4 / (kPanel<T> * depth);
    const int64_t slice = std::max<int64_t>(fit, 1) * kPanel<T>;
    const int64_t slices = divide_up(panel_count<T>(columns) * kPanel<T>, slice);
    for (int64_t i = 0; i < slices; ++i) {
      const int64_t index = t % 2 ? slices - 1 - i : i, begin = index * slice;
      const int64_t width = index + 1 < slices ? slice : columns - begin;
      const Right<T> right = p.weights.from(0, begin);
      T* const out = p.out + begin;
      if (height == 1 && width == kPanel<T> && !steps_.paired) {
        multiply_row(p.left + *left_rows, right.data, depth, out + *out_rows, p.adds);
      } else {
        multiply(left, right, {out, out_rows, {.addend = p.adds ? out : nullptr}},
                 {height, width, depth}, &next);
      }
    }
  }

 private:
  const Steps<T>& steps_;
  const int64_t depth_, left_stride_, out_stride_;
  const Offsets columns_;
  const Buffer<int64_t> left_rows_, out_rows_;
  const Buffer<T> pairs_;
};

// `tensor + offset`, unless the tensor is absent.
template <class T>
T* part_of(T* tensor, int64_t offset) {
  return tensor ? tensor + offset : nullptr;
}

// Copies a range of units, or zeros if `from` is null. Does nothing if `to` is.
template <class T>
void set_units(T* to, const std::type_identity_t<T>* from, Range units) {
  if (!to) return;
  for_each_vector<T>(units.end - units.begin, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    const int64_t unit = units.begin + i;
    store_lanes(to + unit, from ? load_lanes(from + unit, lanes) : Vec<T>{}, lanes);
  });
}

// Between a state as an operand, which may be absent, and as rows of scratch memory.
template <class T>
void load_state(const Steps<T>& s, const T* from, T* state) {
  if (from) return copy_rows<T>({from, s.units, 1}, s.batch, s.units, state, s.stride);
  std::fill_n(state, s.batch * s.stride, T{});
}

template <class T>
void store_state(const Steps<T>& s, const T* state, T* to) {
  for (int64_t row = 0; to && row < s.batch; ++row)
    std::copy_n(state + row * s.stride, s.units, to + row * s.units);
}

}  // namespace lamina::LAMINA_ISA
