// A recurrence's forward pass. Each step multiplies h by the recurrent weights, and applies the
// cell while the sums are still in the cache.
#include "kernels/products/packing_kernel.h"
#include "kernels/recurrence/cells.h"
#include "kernels/recurrence/recurrence.h"
#include "kernels/recurrence/steps.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T, class Cell>
class Forward final : public PackingKernel<T> {
 public:
  explicit Forward(const Spec& spec)
      : PackingKernel<T>(1),
        s_(spec, kGates),
        product_(s_, s_.units, s_.stride, s_.gates_stride, this->scratch_),
        h_(this->scratch_.template add<T>(s_.batch * s_.stride, 2)),
        c_(this->scratch_.template add<T>(s_.batch * s_.stride)),
        sums_(this->scratch_.template add<T>(s_.batch * s_.gates_stride)) {
    this->packed_count_ = s_.units * whole_vectors<T>(kGates * s_.units);
    this->layout_ = {spec.kernel, {s_.paired}, !s_.paired};
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *z = at(0), *mask = at(4), *extra = at(5);
    T *y = at(6), *gates = at(9), *cells = at(10), *previous = at(11);
    const auto weights =
        Right<T>::packed(this->packed_weights(operands, scratch, s_.threads), s_.units, s_.paired);
    T *c = c_.in(scratch), *sums = sums_.in(scratch);
    load_state(s_, at(2), h_.in(scratch));
    load_state(s_, at(3), c);
    // The first product is then left out. Weights that are not finite still show in the second.
    const T* const h = at(2);
    const bool from_zero =
        s_.time > 1 && (!h || std::all_of(h, h + s_.batch * s_.units, [](T x) { return x == 0; }));
    s_.run(s_.time, mask, [&](int64_t i, Range rows, Range units, int thread) {
      const int64_t t = s_.time_of(i), first = kGates * units.begin;
      T *old_h = h_.in(scratch, i % 2), *new_h = h_.in(scratch, 1 - i % 2);
      Lookahead next;
      if (z != gates) s_.look_at(next, z, kGates, t, rows, units, Lookahead::Use::read);
      s_.look_at(next, gates, kGates, t, rows, units, Lookahead::Use::write);
      for (const T* series : {y, cells, previous})
        s_.look_at(next, series, 1, t, rows, units, Lookahead::Use::write);
      const int64_t columns = kGates * units.end - first;
      if (i == 0 && from_zero) {
        for (int64_t row = rows.begin; row < rows.end; ++row)
          std::fill_n(sums + row * s_.gates_stride + first, columns, T{});
      } else {
        product_.run({old_h, weights.from(0, first), columns, sums + first, false}, mask, t, rows,
                     next, scratch, thread);
      }
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t state = row * s_.stride, offset = (row * s_.time + t) * s_.units;
        const ForwardStep<T> step{.width = s_.units,
                                  .z = z + kGates * offset,
                                  .extra = extra,
                                  .sums = sums + row * s_.gates_stride,
                                  .old_h = old_h + state,
                                  .new_h = new_h + state,
                                  .c = c + state,
                                  .y = y + offset,
                                  .gates = part_of(gates, kGates * offset),
                                  .cells = part_of(cells, offset)};
        set_units(part_of(previous, offset), step.old_h, units);
        s_.present(mask, row, t) ? Cell::advance(step, units) : skip(step, units);
      }
    });
    store_state(s_, h_.in(scratch, s_.time % 2), at(7));
    store_state(s_, c, at(8));
  }

 private:
  static constexpr int64_t kGates = Cell::kGates;

  void skip(const ForwardStep<T>& p, Range units) const {
    set_units(p.y, nullptr, units);
    set_units(p.new_h, s_.reset ? nullptr : p.old_h, units);
    if (s_.reset) set_units(p.c, nullptr, units);
    if (Cell::kHasC) set_units(p.cells, p.c, units);
  }

  // The gates of a vector of units become neighbours, so a range of units is a range of columns.
  // Those of a ragged last vector close up, which saves multiplying its padding for each gate.
  void pack_weights(const T* rw, T* packed, int thread, int threads) const override {
    const Matrix<T> weights{rw, s_.rw_row, s_.rw_column};
    const int64_t depth = s_.units, ragged = s_.units % kLanes<T>, whole = s_.units - ragged;
    const Range share = column_share<T>(kGates * s_.units, thread, threads);
    const auto pack_vector = [&](int64_t column, T* to, int64_t stride) {
      if (column < kGates * whole) {
        const int64_t vector = column / kLanes<T>;
        const int64_t source = vector % kGates * s_.units + vector / kGates * kLanes<T>;
        return copy_rows(weights.from(0, source), depth, kLanes<T>, to, stride);
      }
      for (int64_t lane = 0, i = column - kGates * whole; lane < kLanes<T>; ++lane, ++i) {
        const int64_t gate = i / ragged, source = gate * s_.units + whole + i % ragged;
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
    if (s_.paired) pair_panels(part, depth, share.end - share.begin);
  }

  const Steps<T> s_;
  const StepProduct<T> product_;
  const Buffer<T> h_, c_, sums_;
};

template <class T>
using LstmForward = Forward<T, LstmCell>;

template <class T>
using GruForward = Forward<T, GruCell>;

}  // namespace

std::unique_ptr<Kernel> make_recurrence(const Spec& spec) {
  return spec.kernel == "lstm" ? make_typed<LstmForward>(spec) : make_typed<GruForward>(spec);
}

}  // namespace lamina::LAMINA_ISA
