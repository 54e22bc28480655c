// The cross-entropy of a softmax against one class for each row. The probabilities are never
// stored: the gradient makes them again, over the logits.
#include <cmath>

#include "kernels/rows/row_kernel.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

// Calls f(offset, lanes, exp(z - largest)) for each vector of a run.
template <class T, class F>
LAMINA_INLINE void for_powers(const T* z, int64_t count, T largest, const F& f) {
  int64_t i = 0;
  for (; i + kTurns * kLanes<T> <= count; i += kTurns * kLanes<T>) {
    Vec<T> x[kTurns];
    LAMINA_UNROLL for (int v = 0; v < kTurns; ++v) x[v] = load(z + i + v * kLanes<T>) - largest;
    exp_each(x);
    LAMINA_UNROLL for (int v = 0; v < kTurns; ++v) f(i + v * kLanes<T>, AllLanes<T>{}, x[v]);
  }
  for_vectors<T>(count - i, [&](int64_t j, auto lanes) LAMINA_INLINE_LAMBDA {
    f(i + j, lanes, exp(lanes.get(z + i + j, -kUnbounded<T>) - largest));
  });
}

// Short pieces are added up in T, and those in double. The next row arrives meanwhile.
template <class T>
T sum_powers(const T* z, int64_t count, T largest) {
  constexpr int64_t kPiece = 32 * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kPiece) {
    Vec<T> part{};
    for_powers(z + first, std::min(kPiece, count - first), largest,
               [&](int64_t i, auto, Vec<T> power) LAMINA_INLINE_LAMBDA {
                 __builtin_prefetch(z + count + first + i, 0, 2);
                 part += power;
               });
    total += sum_lanes(part);
  }
  return static_cast<T>(total);
}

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
        const T total = sum_powers(z, n, largest);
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
        for_powers(z, n, largest, [&](int64_t i, auto lanes, Vec<T> power) LAMINA_INLINE_LAMBDA {
          claim_ahead(dz + i);
          lanes.put(dz + i, power * factor);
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
