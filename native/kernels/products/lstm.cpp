// An LSTM's forward pass. Each step multiplies h by the recurrent weights, and applies the gates
// while the sums are still in the cache.
#include "kernels/products/factories.h"
#include "kernels/products/packing_kernel.h"
#include "kernels/products/recurrence.h"
#include "kernels/products/tile.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Lstm final : public PackingKernel<T> {
 public:
  explicit Lstm(const Spec& spec)
      : PackingKernel<T>(1),
        r_(spec),
        left_(r_, r_.units, r_.stride, this->scratch_),
        sum_rows_(evenly_spaced(r_.most_rows(), kGates * r_.stride)),
        h_(this->scratch_.template add<T>(r_.batch * r_.stride, 2)),
        c_(this->scratch_.template add<T>(r_.batch * r_.stride)),
        sums_(this->scratch_.template add<T>(r_.batch * kGates * r_.stride)) {
    this->packed_count_ = r_.units * kGates * r_.stride;
    this->layout_ = {"lstm", {r_.paired}, !r_.paired};
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const Tensors tensors{at(0), at(4), at(5), at(6), at(9), at(10), at(11)};
    const auto weights =
        Right<T>::packed(this->packed_weights(operands, scratch, r_.threads), r_.units, r_.paired);
    T *c = c_.in(scratch), *sums = sums_.in(scratch);
    copy_rows<T>({at(2), r_.units, 1}, r_.batch, r_.units, h_.in(scratch), r_.stride);
    copy_rows<T>({at(3), r_.units, 1}, r_.batch, r_.units, c, r_.stride);
    r_.run_steps(r_.time, [&](int64_t t, Range rows, Range units, int thread) {
      T *old_h = h_.in(scratch, t % 2), *new_h = h_.in(scratch, 1 - t % 2);
      const int64_t height = rows.end - rows.begin, width = units.end - units.begin;
      const Extent extent{height, whole_vectors<T>(kGates * width), left_.depth()};
      Lookahead next;
      if (tensors.z != tensors.gates)
        r_.look_at(next, tensors.z, kGates, t, rows, units, Lookahead::Use::read);
      r_.look_at(next, tensors.gates, kGates, t, rows, units, Lookahead::Use::write);
      for (const T* series : {tensors.y, tensors.cells, tensors.previous})
        r_.look_at(next, series, 1, t, rows, units, Lookahead::Use::write);
      next.pace(tile_count<T>(extent));
      multiply_step<T>(t, left_.read(old_h + rows.begin * r_.stride, height, scratch, thread),
                       weights.from(0, kGates * units.begin),
                       {sums + kGates * (rows.begin * r_.stride + units.begin), sum_rows_.data()},
                       extent, next);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t offset = row * r_.stride, position = row * r_.time + t;
        const State state{sums + kGates * offset, old_h + offset, new_h + offset, c + offset};
        if (!tensors.mask || tensors.mask[position] != 0) {
          advance(tensors, state, position, units);
        } else {
          skip(tensors, state, position, units);
        }
      }
    });
    for (int64_t row = 0; row < r_.batch; ++row) {
      if (at(7))
        std::copy_n(h_.in(scratch, r_.time % 2) + row * r_.stride, r_.units,
                    at(7) + row * r_.units);
      if (at(8)) std::copy_n(c + row * r_.stride, r_.units, at(8) + row * r_.units);
    }
  }

 private:
  struct Tensors {
    const T *z, *mask, *peepholes;
    T *y, *gates, *cells, *previous;
  };

  // Of one row.
  struct State {
    T *sums, *old_h, *new_h, *c;
  };

  // The four gates of a vector of units become neighbours, so a range of units is a range of
  // columns. Those of a ragged last vector close up, which saves multiplying its padding four
  // times.
  void pack_weights(const T* rw, T* packed, int thread, int threads) const override {
    const Matrix<T> weights{rw, r_.rw_row, r_.rw_column};
    const int64_t depth = r_.units, ragged = r_.units % kLanes<T>, whole = r_.units - ragged;
    const Range share = column_share<T>(kGates * r_.units, thread, threads);
    const auto pack_vector = [&](int64_t column, T* to, int64_t stride) {
      if (column < kGates * whole) {
        const int64_t vector = column / kLanes<T>;
        const int64_t source = vector % kGates * r_.units + vector / kGates * kLanes<T>;
        return copy_rows(weights.from(0, source), depth, kLanes<T>, to, stride);
      }
      for (int64_t lane = 0, i = column - kGates * whole; lane < kLanes<T>; ++lane, ++i) {
        const int64_t gate = i / ragged, source = gate * r_.units + whole + i % ragged;
        for (int64_t k = 0; k < depth; ++k)
          to[k * stride + lane] = gate < kGates ? *weights.from(k, source).data : 0;
      }
    };
    T* const part = packed + share.begin * depth;
    for_each_panel<T>(share.end - share.begin, [&](int64_t first, int64_t width) {
      for (int64_t j = 0; j < width; j += kLanes<T>) {
        pack_vector(share.begin + first + j, part + first * depth + j, whole_vectors<T>(width));
      }
    });
    if (r_.paired) pair_panels(part, depth, share.end - share.begin);
  }

  void advance(const Tensors p, const State state, int64_t position, Range units) const {
    const int64_t width = r_.units, offset = position * width;
    // Two short loops, since one would be a chain too long for the processor to overlap with
    // itself.
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> gates[kGates];
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate) {
        gates[gate] = load_lanes(state.sums + kGates * unit + gate * lanes, lanes) +
                      load_lanes(p.z + kGates * offset + gate * width + unit, lanes);
      }
      const auto peephole = [&](Peephole row) LAMINA_INLINE_LAMBDA {
        return load_lanes(p.peepholes + row * width + unit, lanes);
      };
      Vec<T> c = load(state.c + unit);
      if (p.peepholes)
        gates[kForget] += peephole(kPeepForget) * c, gates[kInput] += peephole(kPeepInput) * c;
      gates[kCandidate] = tanh(gates[kCandidate]);
      gates[kForget] = sigmoid(gates[kForget]);
      gates[kInput] = sigmoid(gates[kInput]);
      c = gates[kForget] * c + gates[kInput] * gates[kCandidate];
      if (p.peepholes) gates[kOutput] += peephole(kPeepOutput) * c;
      store(state.c + unit, c);
      store(state.new_h + unit, gates[kOutput]);
      if (!p.gates) return;
      for (const Gate gate : {kCandidate, kForget, kInput})
        store_lanes(p.gates + kGates * offset + gate * width + unit, gates[gate], lanes);
    });
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> c = load(state.c + unit), output = sigmoid(load(state.new_h + unit)),
                   h = output * tanh(c);
      store(state.new_h + unit, h);
      store_lanes(p.y + offset + unit, h, lanes);
      if (p.gates) store_lanes(p.gates + kGates * offset + kOutput * width + unit, output, lanes);
      if (p.cells) store_lanes(p.cells + offset + unit, c, lanes);
      if (p.previous) store_lanes(p.previous + offset + unit, load(state.old_h + unit), lanes);
    });
  }

  void skip(const Tensors& p, const State& state, int64_t position, Range units) const {
    const int64_t offset = position * r_.units;
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      state.new_h[unit] = r_.reset ? 0 : state.old_h[unit];
      if (r_.reset) state.c[unit] = 0;
      p.y[offset + unit] = 0;
      if (p.cells) p.cells[offset + unit] = state.c[unit];
      if (p.previous) p.previous[offset + unit] = state.old_h[unit];
    }
    for (int gate = 0; p.gates && gate < kGates; ++gate) {
      std::fill_n(p.gates + kGates * offset + gate * r_.units + units.begin,
                  units.end - units.begin, T{});
    }
  }

  const Recurrence<T> r_;
  const StepFactor<T> left_;
  const Offsets sum_rows_;
  const Buffer<T> h_, c_, sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_lstm(const Spec& spec) { return make_typed<Lstm>(spec); }

}  // namespace lamina::LAMINA_ISA
