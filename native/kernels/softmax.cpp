#include <cmath>

#include "kernels/kernels.h"
#include "kernels/loops.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Softmax final : public Kernel {
 public:
  explicit Softmax(const Spec& spec)
      : rows_(spec.ints("shape").at(0)),
        columns_(spec.ints("shape").at(1)),
        log_(spec.flag("log")),
        threads_(threads_for(rows_ * columns_, kElementsPerThread / 4, spec.threads)) {}

  void run(void* const* operands, std::byte*) const override {
    const T* x = static_cast<const T*>(operands[0]);
    T* out = static_cast<T*>(operands[1]);
    parallel(threads_, [&](int thread, int threads) {
      auto [row, end] = share_of(rows_, thread, threads, kLanes<T>);
      const int64_t step = columns_ <= kShortRow ? kLanes<T> : 1;
      for (; row < end; row += step) {
        if (columns_ <= kShortRow) {
          short_rows(x + row * columns_, out + row * columns_, std::min(step, end - row));
        } else {
          long_row(x + row * columns_, out + row * columns_);
        }
      }
    });
  }

 private:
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
    constexpr int64_t kPiece = 64 * kLanes<T>;  // added up in T, and then in double
    const T largest = static_cast<T>(reduce_run<Max>(x, columns_));
    double total = 0;
    for (int64_t first = 0; first < columns_; first += kPiece) {
      Vec<T> part{};
      for_vectors<T>(std::min(kPiece, columns_ - first), [&](int64_t i, auto lanes) {
        const Vec<T> power = exp(lanes.get(x + first + i, -kUnbounded<T>) - largest);
        part += power;
        if (!log_) lanes.put(out + first + i, power);
      });
      total += sum_lanes(part);
    }
    const T sum = static_cast<T>(total), log_sum = log_ ? std::log(sum) : 0;
    for_vectors<T>(columns_, [&](int64_t i, auto lanes) {
      lanes.put(out + i, log_ ? lanes.get(x + i) - largest - log_sum : lanes.get(out + i) / sum);
    });
  }

  int64_t rows_, columns_;
  bool log_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_softmax(const Spec& spec) { return make_typed<Softmax>(spec); }

}  // namespace lamina::LAMINA_ISA
