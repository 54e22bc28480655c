#include <cmath>

#include "kernels/rows/row_kernel.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Softmax final : public RowKernel<T> {
 public:
  explicit Softmax(const Spec& spec)
      : RowKernel<T>(spec, kElementsPerThread / 4), log_(spec.flag("log")) {}

  void run(void* const* operands, std::byte*) const override {
    const T* x = static_cast<const T*>(operands[0]);
    T* out = static_cast<T*>(operands[1]);
    const int64_t step = columns_ <= kShortRow ? kLanes<T> : 1;
    parallel(this->threads_, [&](int thread, int threads) {
      PresentRows<T>(operands[2], this->rows_).for_runs(thread, threads, [&](Range run) {
        for (int64_t row = run.begin; row < run.end; row += step) {
          if (columns_ <= kShortRow) {
            short_rows(x + row * columns_, out + row * columns_, std::min(step, run.end - row));
          } else {
            long_row(x + row * columns_, out + row * columns_);
          }
        }
      });
    });
  }

 private:
  using RowKernel<T>::columns_;

  static constexpr int kShortRow = 16;

  // One row to a lane, which spares short rows the reductions across lanes.
  void short_rows(const T* x, T* out, int64_t rows) const {
    Vec<T> columns[kShortRow];
    Vec<T> largest = broadcast(-kUnbounded<T>), total{};
    for (int c = 0; c < columns_; ++c) {
      Vec<T> column;
      for (int r = 0; r < kLanes<T>; ++r) column[r] = x[(r < rows ? r : 0) * columns_ + c];
      columns[c] = column;
      largest = max(largest, column);
    }
    for (int c = 0; c < columns_; ++c) {
      const Vec<T> shifted = columns[c] - largest, power = exp(shifted);
      total += power;
      columns[c] = log_ ? shifted : power;
    }
    if (log_) total = log(total);
    for (int c = 0; c < columns_; ++c) {
      const Vec<T> result = log_ ? columns[c] - total : columns[c] / total;
      for (int r = 0; r < rows; ++r) out[r * columns_ + c] = result[r];
    }
  }

  void long_row(const T* x, T* out) const {
    const T largest = static_cast<T>(reduce_run<Max>(x, columns_));
    const T sum = sum_terms<T>(columns_, [&](int64_t i, auto lanes) {
      const Vec<T> power = exp(lanes.get(x + i, -kUnbounded<T>) - largest);
      if (!log_) lanes.put(out + i, power);
      return power;
    });
    const T log_sum = log_ ? std::log(sum) : 0;
    for_vectors<T>(columns_, [&](int64_t i, auto lanes) {
      lanes.put(out + i, log_ ? lanes.get(x + i) - largest - log_sum : lanes.get(out + i) / sum);
    });
  }

  bool log_;
};

}  // namespace

std::unique_ptr<Kernel> make_softmax(const Spec& spec) { return make_typed<Softmax>(spec); }

}  // namespace lamina::LAMINA_ISA
