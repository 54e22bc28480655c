// The shape of a table and of its lookups, and their order by row.
#pragma once

#include <algorithm>
#include <numeric>

#include "kernels/loops.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

template <class T>
LAMINA_INLINE void add_run(const T* from, T* to, int64_t stride, int64_t count) {
  if (stride == 1 && count > 1) {
    return for_vectors<T>(count, [&](int64_t c, auto lanes) {
      lanes.put(to + c, lanes.get(to + c) + lanes.get(from + c));
    });
  }
  for (int64_t c = 0; c < count; ++c) to[c * stride] += from[c];
}

struct Lookups {
  explicit Lookups(const Spec& spec)
      : table_rows(spec.ints("table").at(0)),
        count(spec.ints("table").at(1)),
        columns(spec.ints("table").at(2)),
        row_stride(spec.ints("table_strides").at(0)),
        column_stride(spec.ints("table_strides").at(1)) {}

  bool row_major() const { return column_stride == 1 || columns == 1; }

  int64_t row_of(const void* indices, int64_t i) const {
    return std::clamp<int64_t>(static_cast<const int64_t*>(indices)[i], 0, table_rows - 1);
  }

  const int64_t table_rows, count, columns, row_stride, column_stride;
};

// A stable sort of the lookups by band, which is a run of 2^shift rows of the table.
class Bands {
 public:
  Bands(const Lookups& lookups, int shift)
      : lookups_(lookups), shift_(shift), count_(((lookups.table_rows - 1) >> shift) + 1) {}

  int64_t count() const { return count_; }
  int64_t rows() const { return int64_t{1} << shift_; }
  size_t scratch_bytes() const { return (count_ + 2 + lookups_.count + 7) / 8 * 64; }

  // Band b has the lookups order[starts[b]] up to order[starts[b + 1]].
  struct Sorted {
    const int64_t *starts, *order;
  };

  Sorted sort(const void* indices, std::byte* scratch) const {
    int64_t *starts = reinterpret_cast<int64_t*>(scratch), *order = starts + count_ + 2;
    const auto band = [&](int64_t i) { return lookups_.row_of(indices, i) >> shift_; };
    std::fill(starts, order, 0);
    for (int64_t i = 0; i < lookups_.count; ++i) ++starts[band(i) + 2];
    std::partial_sum(starts, order, starts);
    for (int64_t i = 0; i < lookups_.count; ++i) order[starts[band(i) + 1]++] = i;
    return {starts, order};
  }

 private:
  const Lookups lookups_;
  const int shift_;
  const int64_t count_;
};

}  // namespace lamina::LAMINA_ISA
