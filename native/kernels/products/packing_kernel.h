// The base of kernels that rearrange their weights before they use them: on every run, into
// scratch memory, or once and for all if the weights are constant.
#pragma once

#include "kernels/products/blocks.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

template <class T>
class PackingKernel : public Kernel {
 public:
  Packing packing() const final {
    return {operand_, layout_.name, layout_.sizes, layout_.lossless, packed_count_ * sizeof(T)};
  }

  void prepack(const void* weights, void* packed) const final {
    pack_weights(static_cast<const T*>(weights), static_cast<T*>(packed), 0, 1);
  }

  void expect_packed() final { prepacked_ = true; }

  size_t scratch_bytes() const final {
    return scratch_.bytes() + (prepacked_ ? 0 : packed_count_ * sizeof(T));
  }

 protected:
  explicit PackingKernel(int weights_operand) : operand_(weights_operand) {}

  // Writes one thread's share of the `packed_count_` elements.
  virtual void pack_weights(const T* weights, T* packed, int thread, int threads) const = 0;

  const T* packed_weights(void* const* operands, std::byte* scratch, int thread_limit) const {
    if (prepacked_) return static_cast<const T*>(operands[operand_]);
    T* packed = reinterpret_cast<T*>(scratch + scratch_.bytes());
    // Packing 8,000 elements takes about as long as waking a thread and fetching what it wrote.
    parallel(threads_for(packed_count_, 8'000, thread_limit), [&](int thread, int threads) {
      pack_weights(static_cast<const T*>(operands[operand_]), packed, thread, threads);
    });
    return packed;
  }

  ScratchPlan scratch_;
  int64_t packed_count_ = 0;

  // As in `Packing`. The sizes are all that `pack_weights` depends on, besides the weights' shape
  // and strides. A kernel that names no layout packs on every run.
  struct {
    std::string name;
    std::vector<int64_t> sizes;
    bool lossless = false;
  } layout_;

 private:
  const int operand_;
  bool prepacked_ = false;
};

}  // namespace lamina::LAMINA_ISA
