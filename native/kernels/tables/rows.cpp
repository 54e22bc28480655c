// Reading, adding to, replacing and merging the rows of a table.
#include <bit>

#include "kernels/loops.h"
#include "kernels/tables/lookups.h"
#include "kernels/tables/tables.h"

namespace lamina::LAMINA_ISA {
namespace {

// The base of kernels that move elements between rows and their places in a table.
template <class T>
class TableKernel : public Kernel {
 public:
  explicit TableKernel(const Spec& spec)
      : l_(spec),
        // About as many bands as lookups.
        bands_(l_, std::bit_width(static_cast<uint64_t>(l_.table_rows / (l_.count + 1)))),
        threads_(threads_for(l_.count * l_.columns * (l_.row_major() ? 1 : 4), kElementsPerThread,
                             spec.threads)) {}

  size_t scratch_bytes() const override { return l_.row_major() ? 0 : bands_.scratch_bytes(); }

 protected:
  // Calls f(lookup, offset in the table, offset in the rows, length) for pieces of rows. If
  // `by_columns`, one thread gets all the pieces that share a place in the table, in their order.
  template <class F>
  void for_each_piece(const T* table, const void* indices, std::byte* scratch, bool by_columns,
                      const F& f) const {
    const auto place = [&](int64_t i, int64_t column) {
      return l_.row_of(indices, i) * l_.row_stride + column * l_.column_stride;
    };
    if (l_.row_major()) {
      return parallel(threads_, [&](int thread, int threads) {
        const Range lookups = by_columns ? Range{0, l_.count} : share_of(l_.count, thread, threads);
        const auto [begin, end] =
            by_columns ? share_of(l_.columns, thread, threads, kLine) : Range{0, l_.columns};
        for (int64_t i = lookups.begin; i < lookups.end && begin < end; ++i) {
          const T* soon = table + place(std::min(i + kAhead, lookups.end - 1), begin);
          for (int64_t c = 0; c < std::min(end - begin, 4 * kLine); c += kLine)
            __builtin_prefetch(soon + c);
          f(i, place(i, begin), i * l_.columns + begin, end - begin);
        }
      });
    }
    // In column-major order each element of a row is on another line. So a few columns at a time
    // are walked from top to bottom, which fetches each of their lines once.
    const int64_t* order = bands_.sort(indices, scratch).order;
    parallel(threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(l_.columns, thread, threads, kLine);
      for (int64_t column = begin; column < end; column += kLine) {
        for (int64_t k = 0; k < l_.count; ++k) {
          const int64_t i = order[k];
          f(i, place(i, column), i * l_.columns + column, std::min(kLine, end - column));
        }
      }
    });
  }

  // Elements in a cache line; and rows whose fetching overlaps, as many as misses can.
  static constexpr int64_t kLine = 64 / sizeof(T), kAhead = 8;

  const Lookups l_;
  const Bands bands_;
  const int threads_;
};

template <class T>
struct Gather final : TableKernel<T> {
  using TableKernel<T>::TableKernel;

  void run(void* const* operands, std::byte* scratch) const override {
    const T* table = static_cast<const T*>(operands[0]);
    T* rows = static_cast<T*>(operands[2]);
    this->for_each_piece(table, operands[1], scratch, false,
                         [&](int64_t, int64_t from, int64_t to, int64_t length) {
                           copy_run(table + from, this->l_.column_stride, rows + to, 1, length);
                         });
  }
};

template <class T>
struct ScatterAdd final : TableKernel<T> {
  using TableKernel<T>::TableKernel;

  void run(void* const* operands, std::byte* scratch) const override {
    T* table = static_cast<T*>(operands[0]);
    const T* rows = static_cast<const T*>(operands[2]);
    this->for_each_piece(table, operands[1], scratch, true,
                         [&](int64_t, int64_t to, int64_t from, int64_t length) {
                           add_run(rows + from, table + to, this->l_.column_stride, length);
                         });
  }
};

template <class T>
struct SetRows final : TableKernel<T> {
  using TableKernel<T>::TableKernel;

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const Lookups& l = this->l_;
    T *rows = at(2), *used = at(3), *out = at(4);
    if (out != at(0)) std::copy_n(at(0), l.table_rows * l.columns, out);
    this->for_each_piece(out, operands[1], scratch, false,
                         [&](int64_t i, int64_t to, int64_t from, int64_t length) {
                           const T* row = used + i * l.columns;
                           if (std::any_of(row, row + l.columns, [](T x) { return x != 0; }))
                             copy_run(rows + from, 1, out + to, l.column_stride, length);
                         });
  }
};

template <class T>
class MergeRows final : public Kernel {
 public:
  explicit MergeRows(const Spec& spec)
      : l_(spec),
        bits_(std::bit_width(static_cast<uint64_t>(2 * l_.count + 1))),
        threads_(threads_for(l_.count * l_.columns, kElementsPerThread, spec.threads)) {}

  size_t scratch_bytes() const override { return (l_.count + slots()) * sizeof(int64_t); }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* rows = static_cast<const T*>(operands[0]);
    T* out = static_cast<T*>(operands[2]);
    const int64_t *first = first_lookups(operands[1], scratch), width = l_.columns;
    parallel(threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(l_.count, thread, threads);
      for (int64_t i = begin; i < l_.count; ++i) {
        if (i < end && first[i] == i) {
          copy_run(rows + i * width, 1, out + i * width, 1, width);
          continue;
        }
        if (i < end) std::fill_n(out + i * width, width, T{});
        if (first[i] >= begin && first[i] < end)
          add_run(rows + i * width, out + first[i] * width, 1, width);
      }
    });
  }

 private:
  int64_t slots() const { return int64_t{1} << bits_; }

  // For each lookup, the first one of the same row. They are found through a hash table.
  const int64_t* first_lookups(const void* indices, std::byte* scratch) const {
    int64_t *first = reinterpret_cast<int64_t*>(scratch), *seen = first + l_.count;
    std::fill_n(seen, slots(), -1);
    for (int64_t i = 0; i < l_.count; ++i) {
      const int64_t row = l_.row_of(indices, i);
      uint64_t slot = static_cast<uint64_t>(row) * 0x9E3779B97F4A7C15u >> (64 - bits_);
      while (seen[slot] >= 0 && l_.row_of(indices, seen[slot]) != row)
        slot = (slot + 1) & (slots() - 1);
      if (seen[slot] < 0) seen[slot] = i;
      first[i] = seen[slot];
    }
    return first;
  }

  const Lookups l_;
  const int bits_, threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_table_kernel(const Spec& spec) {
  if (spec.kernel == "gather") return make_typed<Gather>(spec);
  if (spec.kernel == "scatter_add") return make_typed<ScatterAdd>(spec);
  if (spec.kernel == "set_rows") return make_typed<SetRows>(spec);
  if (spec.kernel == "merge_rows") return make_typed<MergeRows>(spec);
  return spec.kernel == "scattered_chain" ? make_scattered_chain(spec) : nullptr;
}

}  // namespace lamina::LAMINA_ISA
