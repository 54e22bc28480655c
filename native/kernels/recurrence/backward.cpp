// A recurrence's backward pass. Each step adds the gradient of the later step's sums, times the
// transposed recurrent weights, to dh, and takes that back through the cell.
#include "kernels/products/packing_kernel.h"
#include "kernels/recurrence/cells.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/recurrence/steps.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T, class Cell>
class Backward final : public PackingKernel<T> {
 public:
  explicit Backward(const Spec& spec)
      : PackingKernel<T>(3),
        s_(spec, kGates),
        product_(s_, kGates * s_.units, s_.gates_stride, s_.stride, this->scratch_),
        dh_(this->scratch_.template add<T>(s_.batch * s_.stride)),
        dc_(this->scratch_.template add<T>(s_.batch * s_.stride)),
        // Threads that divide the units write one step's while others still read the last's.
        dsums_(this->scratch_.template add<T>(s_.batch * s_.gates_stride, 1 + s_.splits_units)) {
    this->packed_count_ = kGates * s_.units * whole_vectors<T>(s_.units);
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *dy = at(0), *c0 = at(4), *gates = at(5), *cells = at(6), *mask = at(7), *extra = at(8);
    T *dz = at(9), *previous = at(12), *dcells = at(13);
    const auto weights = Right<T>::packed(this->packed_weights(operands, scratch, s_.threads),
                                          kGates * s_.units, s_.paired);
    T *dh = dh_.in(scratch), *dc = dc_.in(scratch);
    const auto dsums = [&](int64_t t) { return dsums_.in(scratch, s_.splits_units ? t % 2 : 0); };
    load_state(s_, at(1), dh);
    load_state(s_, at(2), dc);
    // A last step, before the series' first, only completes dh0.
    s_.run(s_.time + (at(10) ? 1 : 0), mask, [&](int64_t i, Range rows, Range units, int thread) {
      const int64_t later = s_.time_of(s_.time - i), t = s_.time_of(s_.time - i - 1),
                    earlier = s_.time_of(s_.time - i - 2);
      if (later >= 0) {
        Lookahead next;
        if (gates != dz) s_.look_at(next, gates, kGates, t, rows, units, Lookahead::Use::read);
        for (const T* series : {dy, static_cast<const T*>(previous)})
          s_.look_at(next, series, 1, t, rows, units, Lookahead::Use::read);
        s_.look_at(next, cells, 1, Cell::kHasC ? earlier : t, rows, units, Lookahead::Use::read);
        s_.look_at(next, dz, kGates, t, rows, units, Lookahead::Use::write);
        product_.run({dsums(later), weights.from(0, units.begin), units.end - units.begin,
                      dh + units.begin, true},
                     mask, later, rows, next, scratch, thread);
      }
      for (int64_t row = rows.begin; t >= 0 && row < rows.end; ++row) {
        const int64_t state = row * s_.stride, offset = (row * s_.time + t) * s_.units;
        const BackwardStep<T> step{.width = s_.units,
                                   .dy = part_of(dy, offset),
                                   .extra = extra,
                                   .gates = gates + kGates * offset,
                                   .cells = cells + offset,
                                   .old_c = earlier < 0 ? part_of(c0, row * s_.units)
                                                        : cells + offset + (earlier - t) * s_.units,
                                   .old_h = part_of(previous, offset),
                                   .dh = dh + state,
                                   .dc = dc + state,
                                   .dz = dz + kGates * offset,
                                   .dsums = dsums(t) + row * s_.gates_stride,
                                   .dcells = part_of(dcells, offset)};
        s_.present(mask, row, t) ? Cell::retreat(step, units) : skip(step, units);
      }
    });
    store_state(s_, dh, at(10));
    store_state(s_, dc, at(11));
  }

 private:
  static constexpr int64_t kGates = Cell::kGates;

  void skip(const BackwardStep<T>& p, Range units) const {
    for (int gate = 0; gate < kGates; ++gate) set_units(p.dz + gate * p.width, nullptr, units);
    set_units(p.dcells, nullptr, units);
    if (s_.reset) set_units(p.dh, nullptr, units), set_units(p.dc, nullptr, units);
  }

  // Each share of the units has panels of its own.
  void pack_weights(const T* rw, T* packed, int thread, int threads) const override {
    const int64_t depth = kGates * s_.units;
    const auto pack_units = [&](Range units) {
      T* to = packed + units.begin * depth;
      pack(Matrix<T>{rw, s_.rw_column, s_.rw_row}.from(0, units.begin), depth,
           units.end - units.begin, to);
      if (s_.paired) pair_panels(to, depth, units.end - units.begin);
    };
    if (!s_.splits_units) return pack_units(column_share<T>(s_.units, thread, threads));
    const Range parts = share_of(s_.threads, thread, threads);
    for (int64_t part = parts.begin; part < parts.end; ++part) pack_units(s_.unit_share(part));
  }

  const Steps<T> s_;
  const StepProduct<T> product_;
  const Buffer<T> dh_, dc_, dsums_;
};

template <class T>
using LstmBackward = Backward<T, LstmCell>;

template <class T>
using GruBackward = Backward<T, GruCell>;

}  // namespace

std::unique_ptr<Kernel> make_recurrence_grad(const Spec& spec) {
  return spec.kernel == "lstm_grad" ? make_typed<LstmBackward>(spec)
                                    : make_typed<GruBackward>(spec);
}

}  // namespace lamina::LAMINA_ISA
