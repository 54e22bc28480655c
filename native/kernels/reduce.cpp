#include "kernels/kernels.h"
#include "kernels/loops.h"
#include "kernels/padding.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class Op, class T>
class Reduce final : public Kernel {
 public:
  explicit Reduce(const Spec& spec)
      : outer_(spec.ints("shape").at(0)),
        length_(spec.ints("shape").at(1)),
        inner_(spec.ints("shape").at(2)),
        threads_(threads_for(outer_ * length_ * inner_, kElementsPerThread, spec.threads)) {}

  size_t scratch_bytes() const override { return Totals::bytes(inner_, threads_); }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* x = static_cast<const T*>(operands[0]);
    T* out = static_cast<T*>(operands[1]);
    // Threads take whole matrices if there are enough to go round, and share each one otherwise.
    const int sharing = outer_ >= 4 * threads_ ? 1 : threads_;
    parallel(threads_ / sharing, [&](int thread, int threads) {
      const auto [begin, end] = share_of(outer_, thread, threads);
      if (inner_ == 1 && sharing == 1) return reduce_rows(x, out, begin, end);
      std::byte* own = scratch + Totals::bytes(inner_, thread);
      for (int64_t i = begin; i < end; ++i) {
        if (inner_ == 1) {
          out[i] = reduce_shared_row(x + i * length_, sharing, reinterpret_cast<double*>(own));
        } else if (length_ <= Totals::kRows && !operands[2]) {
          reduce_few_rows(x + i * length_ * inner_, out + i * inner_, sharing);
        } else {
          reduce_columns(x + i * length_ * inner_, out + i * inner_, operands[2], sharing, own);
        }
      }
    });
  }

 private:
  using Totals = ColumnTotals<Op, T, 1>;

  void reduce_rows(const T* x, T* out, int64_t begin, int64_t end) const {
    for (int64_t i = begin; i < end; ++i) {
      const T* row = x + i * length_;
      if (length_ >= 8) {
        out[i] = static_cast<T>(reduce_run<Op>(row, length_));
        continue;
      }
      T total = Op::kStart;
      for (int j = 0; j < length_; ++j) total = Op::join(total, row[j]);
      out[i] = total;
    }
  }

  T reduce_shared_row(const T* row, int sharing, double* parts) const {
    parallel(sharing, [&](int thread, int threads) {
      const auto [begin, end] = share_of(length_, thread, threads, kLanes<T>);
      parts[thread] = reduce_run<Op>(row + begin, end - begin);
    });
    return static_cast<T>(reduce_run<Op>(parts, sharing));
  }

  // As in the gradient of upsampling. So few terms need no totals in double.
  void reduce_few_rows(const T* x, T* out, int sharing) const {
    parallel(sharing, [&](int thread, int threads) {
      const Range columns = share_of(inner_, thread, threads, kLanes<T>);
      const T* first = x + columns.begin;
      for_vectors<T>(columns.end - columns.begin, [&](int64_t i, auto lanes) {
        Vec<T> total = broadcast<T>(Op::kStart);
        for (int64_t row = 0; row < length_; ++row)
          total = Op::join(total, lanes.get(first + row * inner_ + i));
        lanes.put(out + columns.begin + i, total);
      });
    });
  }

  void reduce_columns(const T* x, T* out, const void* mask, int sharing, std::byte* scratch) const {
    const Totals totals(inner_, sharing, scratch);
    parallel(sharing, [&](int thread, int threads) {
      totals.clear(thread);
      PresentRows<T>(mask, length_).for_runs(thread, threads, [&](Range rows) {
        totals.add(thread, rows, [x](int64_t at, int64_t, auto lanes) {
          return typename Totals::Terms{lanes.get(x + at)};
        });
      });
    });
    for (int64_t column = 0; column < inner_; ++column) {
      out[column] = static_cast<T>(totals.total(0, column));
    }
  }

  int64_t outer_, length_, inner_;
  int threads_;
};

template <class T>
using ReduceSum = Reduce<Sum, T>;
template <class T>
using ReduceMax = Reduce<Max, T>;

}  // namespace

std::unique_ptr<Kernel> make_reduce(const Spec& spec) {
  return spec.flag("max") ? make_typed<ReduceMax>(spec) : make_typed<ReduceSum>(spec);
}

}  // namespace lamina::LAMINA_ISA
