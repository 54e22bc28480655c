// What each kind of cell computes for one example at one step, between the products.
#pragma once

#include "kernels/products/blocks.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {

// One example's part of each tensor. Those that are saved for the gradient may be null.
template <class T>
struct ForwardStep {
  int64_t width;
  const T *z, *extra;
  const T* sums;  // h times rw, in which the gates of each vector of units are neighbours
  const T* old_h;
  T *new_h, *c;
  T *y, *gates, *cells;
};

template <class T>
struct BackwardStep {
  int64_t width;
  const T *dy, *extra, *gates, *cells, *old_c, *old_h;
  T *dh, *dc;  // in: of the new state; out: of the old, but for what passes through rw
  T *dz, *dsums, *dcells;
};

// Calls f(unit, lanes) for each vector of the range.
template <class T, class F>
LAMINA_INLINE void for_each_vector(Range units, const F& f) {
  for_each_vector<T>(units.end - units.begin, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    f(units.begin + i, lanes);
  });
}

// Each `advance` has two short loops, since one would be a chain too long for the processor to
// overlap with itself.

struct LstmCell {
  // The order of the column blocks of z, rw and the gates, and of the rows of the peepholes.
  enum Gate { kCandidate, kForget, kOutput, kInput, kGates };
  enum Peephole { kPeepForget, kPeepOutput, kPeepInput };
  static constexpr bool kHasC = true;

  template <class T>
  static void advance(const ForwardStep<T> p, Range units) {
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> gates[kGates];
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate) {
        gates[gate] = load_lanes(p.sums + kGates * unit + gate * lanes, lanes) +
                      load_lanes(p.z + gate * p.width + unit, lanes);
      }
      const auto peephole = [&](Peephole row) LAMINA_INLINE_LAMBDA {
        return load_lanes(p.extra + row * p.width + unit, lanes);
      };
      Vec<T> c = load(p.c + unit);
      if (p.extra)
        gates[kForget] += peephole(kPeepForget) * c, gates[kInput] += peephole(kPeepInput) * c;
      Vec<T> squashed[] = {gates[kCandidate], gates[kForget], gates[kInput]};
      squash_each<1>(squashed);
      gates[kCandidate] = squashed[0], gates[kForget] = squashed[1], gates[kInput] = squashed[2];
      c = gates[kForget] * c + gates[kInput] * gates[kCandidate];
      if (p.extra) gates[kOutput] += peephole(kPeepOutput) * c;
      store(p.c + unit, c);
      store(p.new_h + unit, gates[kOutput]);
      if (!p.gates) return;
      for (const Gate gate : {kCandidate, kForget, kInput})
        store_lanes(p.gates + gate * p.width + unit, gates[gate], lanes);
    });
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> c = load(p.c + unit);
      Vec<T> squashed[] = {c, load(p.new_h + unit)};
      squash_each<1>(squashed);
      const Vec<T> output = squashed[1], h = output * squashed[0];
      store(p.new_h + unit, h);
      store_lanes(p.y + unit, h, lanes);
      if (p.gates) store_lanes(p.gates + kOutput * p.width + unit, output, lanes);
      if (p.cells) store_lanes(p.cells + unit, c, lanes);
    });
  }

  template <class T>
  static void retreat(const BackwardStep<T> p, Range units) {
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const auto read = [&](const T* from, int block = 0) LAMINA_INLINE_LAMBDA {
        return load_lanes(from + block * p.width + unit, lanes);
      };
      const Vec<T> candidate = read(p.gates, kCandidate), forget = read(p.gates, kForget);
      const Vec<T> output = read(p.gates, kOutput), input = read(p.gates, kInput);
      const Vec<T> squashed = tanh(read(p.cells));
      const Vec<T> of_h = p.dy ? load(p.dh + unit) + read(p.dy) : load(p.dh + unit);
      Vec<T> of[kGates];
      of[kOutput] = of_h * squashed * output * (1 - output);
      Vec<T> of_c = load(p.dc + unit) + of_h * output * (1 - squashed * squashed);
      if (p.extra) of_c += of[kOutput] * read(p.extra, kPeepOutput);
      of[kCandidate] = of_c * input * (1 - candidate * candidate);
      of[kForget] = of_c * read(p.old_c) * forget * (1 - forget);
      of[kInput] = of_c * candidate * input * (1 - input);
      of_c *= forget;
      if (p.extra)
        of_c += of[kForget] * read(p.extra, kPeepForget) + of[kInput] * read(p.extra, kPeepInput);
      store(p.dc + unit, of_c);
      store(p.dh + unit, Vec<T>{});
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate) {
        store_lanes(p.dz + gate * p.width + unit, of[gate], lanes);
        store_lanes(p.dsums + gate * p.width + unit, of[gate], lanes);
      }
    });
  }
};

// Its `cells` are what the reset gate multiplies: the candidate's block of the sums, plus the bias.
struct GruCell {
  enum Gate { kReset, kUpdate, kCandidate, kGates };
  static constexpr bool kHasC = false;

  template <class T>
  static void advance(const ForwardStep<T> p, Range units) {
    // Between the loops, c holds the update gate and the new h the candidate's argument.
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const auto sum = [&](Gate gate) LAMINA_INLINE_LAMBDA {
        return load_lanes(p.sums + kGates * unit + gate * lanes, lanes);
      };
      const auto z = [&](Gate gate) LAMINA_INLINE_LAMBDA {
        return load_lanes(p.z + gate * p.width + unit, lanes);
      };
      Vec<T> gates[] = {sum(kReset) + z(kReset), sum(kUpdate) + z(kUpdate)};
      squash_each<0>(gates);
      const Vec<T> reset = gates[kReset], update = gates[kUpdate];
      const Vec<T> carried = sum(kCandidate) + load_lanes(p.extra + unit, lanes);
      store(p.c + unit, update);
      store(p.new_h + unit, z(kCandidate) + reset * carried);
      if (p.cells) store_lanes(p.cells + unit, carried, lanes);
      if (!p.gates) return;
      store_lanes(p.gates + kReset * p.width + unit, reset, lanes);
      store_lanes(p.gates + kUpdate * p.width + unit, update, lanes);
    });
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> candidate = tanh(load(p.new_h + unit));
      const Vec<T> h = candidate + load(p.c + unit) * (load(p.old_h + unit) - candidate);
      store(p.new_h + unit, h);
      store_lanes(p.y + unit, h, lanes);
      if (p.gates) store_lanes(p.gates + kCandidate * p.width + unit, candidate, lanes);
    });
  }

  template <class T>
  static void retreat(const BackwardStep<T> p, Range units) {
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const auto read = [&](const T* from, int block = 0) LAMINA_INLINE_LAMBDA {
        return load_lanes(from + block * p.width + unit, lanes);
      };
      const Vec<T> reset = read(p.gates, kReset), update = read(p.gates, kUpdate);
      const Vec<T> candidate = read(p.gates, kCandidate);
      const Vec<T> of_h = p.dy ? load(p.dh + unit) + read(p.dy) : load(p.dh + unit);
      Vec<T> of[kGates];
      of[kCandidate] = of_h * (1 - update) * (1 - candidate * candidate);
      of[kUpdate] = of_h * (read(p.old_h) - candidate) * update * (1 - update);
      const Vec<T> of_carried = of[kCandidate] * reset;
      of[kReset] = of_carried * read(p.cells) * (1 - reset);
      store(p.dh + unit, of_h * update);
      if (p.dcells) store_lanes(p.dcells + unit, of_carried, lanes);
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate) {
        store_lanes(p.dz + gate * p.width + unit, of[gate], lanes);
        store_lanes(p.dsums + gate * p.width + unit, gate == kCandidate ? of_carried : of[gate],
                    lanes);
      }
    });
  }
};

}  // namespace lamina::LAMINA_ISA
