// The cross-entropy of a softmax against one class for each row. The probabilities are never
// stored: the gradient makes them again, over the logits.
#include <cmath>

#include "kernels/rows/row_kernel.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
struct CrossEntropy final : RowKernel<T> {
  explicit CrossEntropy(const Spec& spec) : RowKernel<T>(spec, kElementsPerThread / 4) {}

  void run(void* const* operands, std::byte*) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const int64_t n = this->columns_;
    parallel(this->threads_, [&](int thread, int) {
      this->for_rows(operands[5], thread, [&](int64_t row) {
        const T* z = at(0) + row * n;
        const int64_t label = static_cast<const int64_t*>(operands[1])[row];
        const T largest = static_cast<T>(reduce_run<Max>(z, n));
        const T total = sum_terms<T>(n, [&](int64_t i, auto lanes) {
          __builtin_prefetch(z + i + n, 0, 2);  // The next row arrives meanwhile.
          return exp(lanes.get(z + i, -kUnbounded<T>) - largest);
        });
        at(2)[row] = 0 <= label && label < n ? std::log(total) - (z[label] - largest) : 0;
        at(3)[row] = largest;
        at(4)[row] = total;
      });
    });
  }
};

template <class T>
struct CrossEntropyGrad final : RowKernel<T> {
  explicit CrossEntropyGrad(const Spec& spec) : RowKernel<T>(spec, kElementsPerThread / 4) {}

  void run(void* const* operands, std::byte*) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const int64_t n = this->columns_;
    parallel(this->threads_, [&](int thread, int) {
      this->for_rows(operands[6], thread, [&](int64_t row) {
        const T* z = at(0) + row * n;
        T* dz = at(5) + row * n;
        const int64_t label = static_cast<const int64_t*>(operands[1])[row];
        if (label < 0 || label >= n) return fill<T>(dz, n, 0);
        const T largest = at(2)[row], gradient = at(4)[row], factor = gradient / at(3)[row];
        for_vectors<T>(n, [&](int64_t i, auto lanes) {
          claim_ahead(dz + i);
          lanes.put(dz + i, exp(lanes.get(z + i) - largest) * factor);
        });
        dz[label] -= gradient;
      });
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> make_cross_entropy(const Spec& spec) {
  return make_typed<CrossEntropy>(spec);
}

std::unique_ptr<Kernel> make_cross_entropy_grad(const Spec& spec) {
  return make_typed<CrossEntropyGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
