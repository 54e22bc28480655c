#include "kernels/kernels.h"
#include "kernels/loops.h"

namespace lamina::LAMINA_ISA {
namespace {

// What `gather` and `scatter_add` share: some rows, each of which belongs to a row of a table.
template <class T>
class TableKernel : public Kernel {
 public:
  explicit TableKernel(const Spec& spec)
      : table_rows_(spec.ints("shape").at(0)),
        count_(spec.ints("shape").at(1)),
        columns_(spec.ints("shape").at(2)),
        row_stride_(spec.ints("table_strides").at(0)),
        column_stride_(spec.ints("table_strides").at(1)),
        threads_(threads_for(count_ * columns_, kElementsPerThread, spec.threads)) {}

 protected:
  // Any index gives a row of the table.
  T* table_row(void* const* operands, int64_t i) const {
    const int64_t index = static_cast<const int64_t*>(operands[1])[i];
    const int64_t row = std::clamp<int64_t>(index, 0, table_rows_ - 1);
    return static_cast<T*>(operands[0]) + row * row_stride_;
  }

  T* row(void* const* operands, int64_t i) const {
    return static_cast<T*>(operands[2]) + i * columns_;
  }

  int64_t table_rows_, count_, columns_, row_stride_, column_stride_;
  int threads_;
};

template <class T>
struct Gather final : TableKernel<T> {
  using TableKernel<T>::TableKernel;

  void run(void* const* operands, std::byte*) const override {
    parallel(this->threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(this->count_, thread, threads);
      for (int64_t i = begin; i < end; ++i) {
        copy_run(this->table_row(operands, i), this->column_stride_, this->row(operands, i), 1,
                 this->columns_);
      }
    });
  }
};

template <class T>
struct ScatterAdd final : TableKernel<T> {
  using TableKernel<T>::TableKernel;

  // Indices repeat, so threads take columns and not rows.
  void run(void* const* operands, std::byte*) const override {
    parallel(this->threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(this->columns_, thread, threads, 16);
      for (int64_t i = 0; i < this->count_; ++i) {
        T* to = this->table_row(operands, i);
        const T* from = this->row(operands, i);
        for (int64_t c = begin; c < end; ++c) to[c * this->column_stride_] += from[c];
      }
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> make_gather(const Spec& spec) { return make_typed<Gather>(spec); }

std::unique_ptr<Kernel> make_scatter_add(const Spec& spec) { return make_typed<ScatterAdd>(spec); }

}  // namespace lamina::LAMINA_ISA
