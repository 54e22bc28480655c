// Layer norm and RMS norm. A row is read from memory once, and then from the first-level cache.
#include <cmath>

#include "kernels/rows/row_kernel.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class LayerNorm final : public RowKernel<T> {
 public:
  explicit LayerNorm(const Spec& spec)
      : RowKernel<T>(spec, kElementsPerThread / 2),
        centered_(spec.flag("centered")),
        eps_(static_cast<T>(spec.real("eps"))) {}

  void run(void* const* operands, std::byte*) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *gamma = at(1), *beta = at(2);
    T *means = at(4), *scales = at(5);
    const int64_t n = this->columns_;
    parallel(this->threads_, [&](int thread, int) {
      this->for_rows(operands[6], thread, [&](int64_t row) {
        const T* x = at(0) + row * n;
        T* y = at(3) + row * n;
        const auto value = [&](int64_t i, auto lanes) { return lanes.get(x + i); };
        const T mean = centered_ ? sum_terms<T>(n, value) / n : 0;
        const T squares = sum_terms<T>(n, [&](int64_t i, auto lanes) {
          const Vec<T> deviation = lanes.get(x + i, mean) - mean;
          return deviation * deviation;
        });
        const T scale = 1 / std::sqrt(squares / n + eps_);
        for_vectors<T>(n, [&](int64_t i, auto lanes) {
          const Vec<T> scaled = (lanes.get(x + i) - mean) * scale * lanes.get(gamma + i);
          claim_ahead(y + i);
          lanes.put(y + i, beta ? scaled + lanes.get(beta + i) : scaled);
        });
        if (means) means[row] = mean;
        if (scales) scales[row] = scale;
      });
    });
  }

 private:
  bool centered_;
  T eps_;
};

template <class T>
class LayerNormGrad final : public RowKernel<T> {
 public:
  explicit LayerNormGrad(const Spec& spec)
      : RowKernel<T>(spec, kElementsPerThread / 4),
        centered_(spec.flag("centered")),
        pitch_(round_up(this->columns_, 16)),
        totals_bytes_(Totals::bytes(this->columns_, this->threads_)) {}

  size_t scratch_bytes() const override {
    return totals_bytes_ + this->threads_ * 2 * pitch_ * sizeof(T);
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const Totals totals(this->columns_, this->threads_, scratch);
    parallel(this->threads_, [&](int thread, int) {
      // The latest rows' part of dgamma, and then of dbeta.
      T* const recent = reinterpret_cast<T*>(scratch + totals_bytes_) + thread * 2 * pitch_;
      const auto flush = [&] {
        totals.add(thread, {0, 1}, [&](int64_t, int64_t column, auto) {
          return typename Totals::Terms{load(recent + column), load(recent + pitch_ + column)};
        });
        fill<T>(recent, 2 * pitch_, 0);
      };
      totals.clear(thread);
      fill<T>(recent, 2 * pitch_, 0);
      int64_t done = 0;
      this->for_rows(operands[9], thread, [&](int64_t row) {
        run_row(operands, row, recent, recent + pitch_);
        if (++done % Totals::kRows == 0) flush();
      });
      flush();
    });
    for (int which : {0, 1}) {
      for (int64_t column = 0; column < this->columns_; ++column) {
        static_cast<T*>(operands[7 + which])[column] = static_cast<T>(totals.total(which, column));
      }
    }
  }

 private:
  using Totals = ColumnTotals<Sum, T, 2>;

  void run_row(void* const* operands, int64_t row, T* dgamma, T* dbeta) const {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const int64_t n = this->columns_;
    const T mean = at(2)[row], scale = at(3)[row];
    const T *x = at(0) + row * n, *gamma = at(1), *dy = at(4) + row * n;
    const T* addend = at(5) ? at(5) + row * n : nullptr;
    T* dx = at(6) + row * n;
    const auto standard = [&](int64_t i, auto lanes) {
      return (lanes.get(x + i, mean) - mean) * scale;
    };
    const auto gained = [&](int64_t i, auto lanes) {
      return lanes.get(dy + i) * lanes.get(gamma + i);
    };
    // The gradient loses its part along the standardised row and, if centred, its mean.
    const T along = sum_terms<T>(n, [&](int64_t i, auto lanes) {
      const Vec<T> given = lanes.get(dy + i), product = given * standard(i, lanes);
      store(dgamma + i, load(dgamma + i) + product);
      store(dbeta + i, load(dbeta + i) + given);
      return product * lanes.get(gamma + i);
    });
    const T slope = along / n, shift = centered_ ? sum_terms<T>(n, gained) / n : 0;
    for_vectors<T>(n, [&](int64_t i, auto lanes) {
      const Vec<T> own = (gained(i, lanes) - shift - standard(i, lanes) * slope) * scale;
      lanes.put(dx + i, addend ? own + lanes.get(addend + i) : own);
    });
  }

  bool centered_;
  int64_t pitch_;
  size_t totals_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_layer_norm(const Spec& spec) { return make_typed<LayerNorm>(spec); }

std::unique_ptr<Kernel> make_layer_norm_grad(const Spec& spec) {
  return make_typed<LayerNormGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
