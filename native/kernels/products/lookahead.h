// Memory that a kernel will need next. Tiles fetch a few lines of it each, so that it arrives while
// the multipliers are busy, and the copy, transform or gate that follows does not wait for it.
#pragma once

#include <array>

#include "kernels/products/blocks.h"

namespace lamina::LAMINA_ISA {

class Lookahead {
 public:
  // Memory that is to be written is also taken from the other cores that hold it.
  enum class Use { read, write };

  // Adds `runs` runs of `count` elements, `stride` apart. Null adds nothing.
  template <class T>
  void add(const T* first, int64_t count, int64_t runs = 1, int64_t stride = 0,
           Use use = Use::read) {
    if (!first || count <= 0 || runs <= 0 || size_ == regions_.size()) return;
    if (stride == count) count *= runs, runs = 1;
    const int64_t lines = divide_up(count * sizeof(T), kCacheLine);
    regions_[size_++] = {reinterpret_cast<uintptr_t>(first), lines, runs, stride * sizeof(T), use};
    total_ += lines * runs;
  }

  // Spreads the fetching over that many calls. A longer burst would fill the processor's queue of
  // misses and stall it, so what does not fit is left out.
  void pace(int64_t calls) {
    burst_ = std::min<int64_t>(divide_up(total_, std::max<int64_t>(calls, 1)), 12);
  }

  // Returns whether there is more.
  LAMINA_INLINE bool fetch() {
    for (int64_t left = burst_; left > 0 && current_ < size_;) {
      Region& region = regions_[current_];
      const int64_t end = std::min(line_ + left, region.lines);
      for (int64_t line = line_; line < end; ++line) {
        const auto* address = reinterpret_cast<const void*>(region.start + line * kCacheLine);
        region.use == Use::write ? __builtin_prefetch(address, 1, 2)
                                 : __builtin_prefetch(address, 0, 2);
      }
      left -= end - line_;
      line_ = end;
      if (end < region.lines) break;
      line_ = 0;
      region.start += region.stride;
      if (--region.runs == 0) ++current_;
    }
    return current_ < size_;
  }

 private:
  struct Region {
    uintptr_t start;
    int64_t lines, runs;
    uintptr_t stride;
    Use use;
  };

  std::array<Region, 12> regions_;
  size_t size_ = 0, current_ = 0;
  int64_t total_ = 0, burst_ = 0, line_ = 0;
};

}  // namespace lamina::LAMINA_ISA
