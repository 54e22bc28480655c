// An elementwise chain over a table, of which one input is zero but for a few rows: an update that
// reads an embedding's gradient. That input is made a block at a time, and never leaves the cache.
#include <bit>
#include <span>

#include "kernels/kernels.h"
#include "kernels/loops.h"
#include "kernels/tables/lookups.h"
#include "kernels/tables/tables.h"
#include "runtime/processor.h"

namespace lamina::LAMINA_ISA {
namespace {

// A block is a band of rows or, in column-major order, one column of it.
template <class T>
class ScatteredChain final : public Kernel {
 public:
  explicit ScatteredChain(const Spec& spec)
      : l_(spec),
        strides_(spec.ints("strides")),
        scattered_(spec.integer("scattered")),
        width_(l_.row_major() ? l_.columns : 1),
        // An eighth of the second level, at most: shorter runs would starve the prefetchers.
        bands_(l_, std::bit_width(std::max<size_t>(caches().l2 / 8 / sizeof(T) / width_, 1)) - 1),
        block_(std::min(bands_.rows(), l_.table_rows) * width_),
        whole_(chain_of(spec, block_)),
        last_(chain_of(spec, (l_.table_rows - (bands_.count() - 1) * bands_.rows()) * width_)),
        block_bytes_(round_up(block_ * sizeof(T), 64)),
        thread_bytes_(block_bytes_ +
                      round_up(std::max(whole_->scratch_bytes(), last_->scratch_bytes()), 64)),
        threads_(threads_for(l_.table_rows * l_.columns, kElementsPerThread, spec.threads)) {}

  size_t scratch_bytes() const override {
    return bands_.scratch_bytes() + threads_ * thread_bytes_;
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const size_t streams = strides_.size();
    const T* rows = static_cast<const T*>(operands[streams]);
    const void* indices = operands[streams + 1];
    const Bands::Sorted sorted = bands_.sort(indices, scratch);
    parallel(threads_, [&](int thread, int threads) {
      std::byte* own = scratch + bands_.scratch_bytes() + thread * thread_bytes_;
      T* block = reinterpret_cast<T*>(own);
      auto** moved = static_cast<void**>(__builtin_alloca(streams * sizeof(void*)));
      const Lookups l = l_;  // copies, which stay in registers
      const int64_t width = width_;
      std::fill_n(block, block_, T{});
      for (int64_t band = 0; band < bands_.count(); ++band) {
        const int64_t top = band * bands_.rows();
        const std::span lookups(sorted.order + sorted.starts[band],
                                sorted.order + sorted.starts[band + 1]);
        const auto [begin, end] = columns_of(band, thread, threads);
        for (int64_t column = begin; column < end; column += width_) {
          const int64_t start = top * width_ + column * l_.table_rows;
          for (size_t s = 0; s < streams; ++s)
            moved[s] = static_cast<T*>(operands[s]) + start * strides_[s];
          moved[scattered_] = block;
          const auto place = [&](int64_t i) {
            return block + (l.row_of(indices, i) - top) * width;
          };
          for (const int64_t i : lookups)
            add_run(rows + i * l.columns + column, place(i), 1, width);
          (band + 1 < bands_.count() ? whole_ : last_)->run(moved, own + block_bytes_);
          // Clearing a row's place costs about as much as clearing 32 more elements of the block.
          if (std::ssize(lookups) * (width + 32) > block_) {
            std::fill_n(block, block_, T{});
          } else {
            for (const int64_t i : lookups) std::fill_n(place(i), width, T{});
          }
        }
      }
    });
  }

 private:
  std::unique_ptr<Kernel> chain_of(Spec spec, int64_t length) const {
    spec.threads = 1;
    spec.int_lists["shape"] = {length};
    spec.int_lists["cuts"] = {};
    spec.int_lists["strides"][scattered_] = 1;
    return make_elementwise(spec);
  }

  // A thread takes a run of bands or, in column-major order, of columns: the same ones as in the
  // lookups, if they are enough to go round.
  Range columns_of(int64_t band, int thread, int threads) const {
    if (!l_.row_major() && l_.columns % threads == 0) return share_of(l_.columns, thread, threads);
    const int64_t blocks = l_.columns / width_;
    const Range share = share_of(bands_.count() * blocks, thread, threads);
    const auto column = [&](int64_t i) {
      return std::clamp<int64_t>(i - band * blocks, 0, blocks) * width_;
    };
    return {column(share.begin), column(share.end)};
  }

  const Lookups l_;
  const std::vector<int64_t> strides_;
  const int64_t scattered_, width_;
  const Bands bands_;
  const int64_t block_;
  const std::unique_ptr<Kernel> whole_, last_;
  const size_t block_bytes_, thread_bytes_;
  const int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_scattered_chain(const Spec& spec) {
  return make_typed<ScatteredChain>(spec);
}

}  // namespace lamina::LAMINA_ISA
