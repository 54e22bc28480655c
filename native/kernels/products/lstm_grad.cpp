// An LSTM's backward pass. Each step adds the later step's dz times the transposed recurrent
// weights to dh, and takes dh and dc back through the gates.
#include "kernels/products/factories.h"
#include "kernels/products/packing_kernel.h"
#include "kernels/products/recurrence.h"
#include "kernels/products/tile.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class LstmGrad final : public PackingKernel<T> {
 public:
  explicit LstmGrad(const Spec& spec)
      : PackingKernel<T>(3),
        r_(spec),
        left_(r_, kGates * r_.units, r_.time * kGates * r_.units, this->scratch_),
        dh_rows_(evenly_spaced(r_.most_rows(), r_.stride)),
        dh_(this->scratch_.template add<T>(r_.batch * r_.stride)),
        dc_(this->scratch_.template add<T>(r_.batch * r_.stride)) {
    this->packed_count_ = kGates * r_.units * r_.stride;
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const Tensors p{at(0), at(4), at(5), at(6), at(7), at(8), at(9)};
    const int64_t depth = kGates * r_.units;
    const auto weights =
        Right<T>::packed(this->packed_weights(operands, scratch, r_.threads), depth, r_.paired);
    T *dh = dh_.in(scratch), *dc = dc_.in(scratch);
    start_from(at(1), dh);
    start_from(at(2), dc);
    // A last step, before the first in time, only completes dh0.
    r_.run_steps(r_.time + (at(10) ? 1 : 0), [&](int64_t step, Range rows, Range units,
                                                 int thread) {
      const int64_t t = r_.time - 1 - step;
      if (step > 0) {
        const Extent extent{rows.end - rows.begin, whole_vectors<T>(units.end - units.begin),
                            left_.depth()};
        Lookahead next;
        if (p.gates != p.dz)
          r_.look_at(next, p.gates, kGates, t, rows, units, Lookahead::Use::read);
        r_.look_at(next, p.dy, 1, t, rows, units, Lookahead::Use::read);
        r_.look_at(next, p.cells, 1, t - 1, rows, units, Lookahead::Use::read);
        r_.look_at(next, p.dz, kGates, t, rows, units, Lookahead::Use::write);
        next.pace(tile_count<T>(extent));
        T* out = dh + rows.begin * r_.stride + units.begin;
        multiply_step<T>(
            step,
            left_.read(p.dz + (rows.begin * r_.time + t + 1) * depth, extent.rows, scratch, thread),
            weights.from(0, units.begin), {out, dh_rows_.data(), {.addend = out}}, extent, next);
      }
      for (int64_t row = rows.begin; t >= 0 && row < rows.end; ++row) {
        if (!p.mask || p.mask[row * r_.time + t] != 0) {
          retreat(p, row, t, units, dh + row * r_.stride, dc + row * r_.stride);
        } else {
          skip(p.dz + (row * r_.time + t) * depth, units, dh + row * r_.stride,
               dc + row * r_.stride);
        }
      }
    });
    for (int64_t row = 0; row < r_.batch; ++row) {
      if (at(10)) std::copy_n(dh + row * r_.stride, r_.units, at(10) + row * r_.units);
      if (at(11)) std::copy_n(dc + row * r_.stride, r_.units, at(11) + row * r_.units);
    }
  }

 private:
  struct Tensors {
    const T *dy, *c0, *gates, *cells, *mask, *peepholes;
    T* dz;
  };

  // Each share of the units has panels of its own.
  void pack_weights(const T* rw, T* packed, int thread, int threads) const override {
    const int64_t depth = kGates * r_.units;
    const auto pack_units = [&](Range units) {
      T* to = packed + units.begin * depth;
      pack(Matrix<T>{rw, r_.rw_column, r_.rw_row}.from(0, units.begin), depth,
           units.end - units.begin, to);
      if (r_.paired) pair_panels(to, depth, units.end - units.begin);
    };
    if (!r_.splits_units) return pack_units(column_share<T>(r_.units, thread, threads));
    const Range parts = share_of(r_.threads, thread, threads);
    for (int64_t part = parts.begin; part < parts.end; ++part) pack_units(r_.unit_share(part));
  }

  void start_from(const T* last, T* state) const {
    if (last) return copy_rows<T>({last, r_.units, 1}, r_.batch, r_.units, state, r_.stride);
    std::fill_n(state, r_.batch * r_.stride, T{});
  }

  void retreat(const Tensors p, int64_t row, int64_t t, Range units, T* dh, T* dc) const {
    const int64_t width = r_.units, offset = (row * r_.time + t) * width;
    const T* old_c = t ? p.cells + offset - width : p.c0 + row * width;
    for_each_vector<T>(units, [&](int64_t unit, auto lanes) LAMINA_INLINE_LAMBDA {
      const auto read = [&](const T* from)
                            LAMINA_INLINE_LAMBDA { return load_lanes(from + unit, lanes); };
      const T* gates = p.gates + kGates * offset;
      const Vec<T> candidate = read(gates + kCandidate * width),
                   forget = read(gates + kForget * width);
      const Vec<T> output = read(gates + kOutput * width), input = read(gates + kInput * width);
      const Vec<T> squashed = tanh(read(p.cells + offset));
      const Vec<T> of_h = p.dy ? load(dh + unit) + read(p.dy + offset) : load(dh + unit);
      Vec<T> of[kGates];
      of[kOutput] = of_h * squashed * output * (1 - output);
      Vec<T> of_c = load(dc + unit) + of_h * output * (1 - squashed * squashed);
      if (p.peepholes) of_c += of[kOutput] * read(p.peepholes + kPeepOutput * width);
      of[kCandidate] = of_c * input * (1 - candidate * candidate);
      of[kForget] = of_c * read(old_c) * forget * (1 - forget);
      of[kInput] = of_c * candidate * input * (1 - input);
      of_c *= forget;
      if (p.peepholes) {
        of_c += of[kForget] * read(p.peepholes + kPeepForget * width) +
                of[kInput] * read(p.peepholes + kPeepInput * width);
      }
      store(dc + unit, of_c);
      store(dh + unit, Vec<T>{});
      LAMINA_UNROLL for (int gate = 0; gate < kGates; ++gate)
          store_lanes(p.dz + kGates * offset + gate * width + unit, of[gate], lanes);
    });
  }

  void skip(T* dz, Range units, T* dh, T* dc) const {
    const int64_t count = units.end - units.begin;
    for (int gate = 0; gate < kGates; ++gate)
      std::fill_n(dz + gate * r_.units + units.begin, count, T{});
    if (!r_.reset) return;
    std::fill_n(dh + units.begin, count, T{});
    std::fill_n(dc + units.begin, count, T{});
  }

  const Recurrence<T> r_;
  const StepFactor<T> left_;
  const Offsets dh_rows_;
  const Buffer<T> dh_, dc_;
};

}  // namespace

std::unique_ptr<Kernel> make_lstm_grad(const Spec& spec) { return make_typed<LstmGrad>(spec); }

}  // namespace lamina::LAMINA_ISA
