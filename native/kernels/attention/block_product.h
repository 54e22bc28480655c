// A product of two blocks that are already in cache, at strides that are known when it is planned.
#pragma once

#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {

// Each thread's buffers lie together, a page away from the next thread's. They are small and often
// written, and a processor that fetched past the end of one would take lines from another core.
inline size_t thread_stride(const ScratchPlan& plan) { return round_up(plan.bytes(), 4096) + 4096; }

// One thread's scratch memory, and what its products prefetch.
struct ThreadScratch {
  std::byte* memory;
  Lookahead* next = nullptr;

  template <class T>
  T* operator[](const Buffer<T>& buffer) const {
    return buffer.in(memory);
  }
};

template <class T>
class BlockProduct {
 public:
  // Columns are contiguous in b and in the result.
  struct Strides {
    int64_t a_row, a_depth, b_row, out_row;
  };

  // If `paired`, both factors are rounded to bfloat16.
  BlockProduct(Extent most, Strides strides, bool paired, ScratchPlan& plan);

  // out = a * b, or out += a * b.
  void run(const T* a, const T* b, T* out, Extent extent, bool add, ThreadScratch scratch) const;

 private:
  Strides strides_;
  bool paired_, packs_;
  int64_t copy_row_;
  Offsets a_rows_, a_depth_, out_rows_;
  Buffer<T> a_copy_, b_copy_;
};

}  // namespace lamina::LAMINA_ISA
