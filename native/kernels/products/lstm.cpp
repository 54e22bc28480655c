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
        h_rows_(evenly_spaced(r_.most_rows(), r_.stride)),
        sum_rows_(evenly_spaced(r_.most_rows(), kGates * r_.stride)),
        depth_(evenly_spaced(r_.units, 1)),
        h_(this->scratch_.template add<T>(r_.batch * r_.stride, 2)),
        c_(this->scratch_.template add<T>(r_.batch * r_.stride)),
        sums_(this->scratch_.template add<T>(r_.batch * kGates * r_.stride)) {
    this->packed_count_ = r_.units * kGates * r_.stride;
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const Tensors tensors{at(0), at(4), at(5), at(6), at(9), at(10), at(11)};
    const auto weights =
        Right<T>::packed(this->packed_weights(operands, scratch, r_.threads), r_.units);
    T *c = c_.in(scratch), *sums = sums_.in(scratch);
    copy_rows<T>({at(2), r_.units, 1}, r_.batch, r_.units, h_.in(scratch), r_.stride);
    copy_rows<T>({at(3), r_.units, 1}, r_.batch, r_.units, c, r_.stride);
    r_.run_steps(r_.time, [&](int64_t t, Range rows, Range units) {
      T *old_h = h_.in(scratch, t % 2), *new_h = h_.in(scratch, 1 - t % 2);
      const int64_t height = rows.end - rows.begin, width = units.end - units.begin;
      const Extent extent{height, kGates * whole_vectors<T>(width), r_.units};
      Lookahead next;
      r_.look_at(next, tensors.z, kGates, t, rows, units);
      if (tensors.gates != tensors.z) r_.look_at(next, tensors.gates, kGates, t, rows, units);
      for (const T* series : {tensors.y, tensors.cells, tensors.previous})
        r_.look_at(next, series, 1, t, rows, units);
      next.pace(tile_count<T>(extent));
      multiply<T>({old_h + rows.begin * r_.stride, h_rows_.data(), depth_.data()},
                  weights.from(0, kGates * units.begin),
                  {sums + kGates * (rows.begin * r_.stride + units.begin), sum_rows_.data()},
                  extent, &next);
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
  // columns.
  void pack_weights(const T* rw, T* packed, int thread, int threads) const override {
    const Range units = share_of(r_.units, thread, threads, kLanes<T>);
    for_each_vector<T>(units, [&](int64_t unit, int lanes) {
      for (int gate = 0; gate < kGates; ++gate) {
        const int64_t column = kGates * unit + gate * kLanes<T>, within = column % kPanel<T>;
        copy_rows(Matrix<T>{rw, r_.rw_row, r_.rw_column}.from(0, gate * r_.units + unit), r_.units,
                  lanes, packed + (column - within) * r_.units + within, kPanel<T>);
      }
    });
  }

  void advance(const Tensors p, const State state, int64_t position, Range units) const {
    const int64_t width = r_.units, offset = position * width;
    // Two short loops, since one would be a chain too long for the processor to overlap with
    // itself.
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> gates[kGates];
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate) {
        gates[gate] = load(state.sums + kGates * unit + gate * kLanes<T>) +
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
  const Offsets h_rows_, sum_rows_, depth_;
  const Buffer<T> h_, c_, sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_lstm(const Spec& spec) { return make_typed<Lstm>(spec); }

}  // namespace lamina::LAMINA_ISA
