// Where the elements of a strided tensor lie, taken in C order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace lamina::LAMINA_ISA {

class Layout {
 public:
  // Axes that continue each other in memory are merged, so that runs are as long as possible.
  Layout(const std::vector<int64_t>& shape, const int64_t* strides) {
    for (size_t i = shape.size(); i-- > 0;) {
      if (shape[i] == 1) continue;
      if (!axes_.empty() && strides[i] == axes_.back().size * axes_.back().stride) {
        axes_.back().size *= shape[i];
      } else {
        axes_.push_back({shape[i], strides[i]});
      }
    }
    if (axes_.empty()) axes_.push_back({1, 0});
    for (const Axis& axis : axes_) {
      if (&axis != &axes_.back() || axis.stride != 0) period_ *= axis.size;
    }
    if (axes_.size() == 1) axes_.push_back({1, 0});
  }

  // A run is a stretch of elements with one stride between them.
  int64_t run_length() const { return axes_[0].size; }
  int64_t run_stride() const { return axes_[0].stride; }

  bool contiguous() const { return run_stride() == 1 && axes_[1].size == 1; }

  // Elements this far apart in C order are the same element.
  int64_t period() const { return period_; }

  int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
    for (size_t i = 0; index != 0; ++i) {
      offset += index % axes_[i].size * axes_[i].stride;
      index /= axes_[i].size;
    }
    return offset;
  }

  // Calls f(offset, elements done so far, length) on each run among `count` elements from `begin`.
  template <class F>
  void for_runs(int64_t begin, int64_t count, const F& f) const {
    const Axis inner = axes_[0], next = axes_[1];
    int64_t column = begin == 0 ? 0 : begin % inner.size;
    int64_t row = begin == 0 ? 0 : begin / inner.size % next.size;
    int64_t start = offset_of(begin - column);
    for (int64_t done = 0;;) {
      const int64_t length = std::min(inner.size - column, count - done);
      f(start + column * inner.stride, done, length);
      done += length;
      if (done == count) return;
      column = 0;
      if (++row < next.size) {
        start += next.stride;
      } else {
        row = 0;
        start = offset_of(begin + done);
      }
    }
  }

 private:
  struct Axis {
    int64_t size, stride;
  };

  std::vector<Axis> axes_;  // at least two, the innermost first
  int64_t period_ = 1;
};

inline int64_t element_count(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

}  // namespace lamina::LAMINA_ISA
