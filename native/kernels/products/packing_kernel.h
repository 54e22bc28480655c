// The base of kernels that rearrange their weights before they use them: on every run, into
// scratch memory, or once and for all if the weights are constant.
#pragma once

#include "kernels/products/blocks.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

template <class T>
class PackingKernel : public Kernel {
 public:
  void prepack(void* const* constants) final {
    if (!constants[operand_]) return;
    kept_.resize(divide_up(packed_count_, kLanes<T>));
    pack_weights(static_cast<const T*>(constants[operand_]), reinterpret_cast<T*>(kept_.data()), 0,
                 1);
  }

  size_t scratch_bytes() const final {
    return scratch_.bytes() + (kept_.empty() ? packed_count_ * sizeof(T) : 0);
  }

 protected:
  explicit PackingKernel(int weights_operand) : operand_(weights_operand) {}

  // Writes one thread's share of the `packed_count_` elements.
  virtual void pack_weights(const T* weights, T* packed, int thread, int threads) const = 0;

  const T* packed_weights(void* const* operands, std::byte* scratch, int thread_limit) const {
    if (!kept_.empty()) return reinterpret_cast<const T*>(kept_.data());
    T* packed = reinterpret_cast<T*>(scratch + scratch_.bytes());
    // Packing 8,000 elements takes about as long as waking a thread and fetching what it wrote.
    parallel(threads_for(packed_count_, 8'000, thread_limit), [&](int thread, int threads) {
      pack_weights(static_cast<const T*>(operands[operand_]), packed, thread, threads);
    });
    return packed;
  }

  ScratchPlan scratch_;
  int64_t packed_count_ = 0;

 private:
  const int operand_;
  std::vector<Vec<T>> kept_;
};

}  // namespace lamina::LAMINA_ISA
