#include "kernels/integers.h"

#include <stdexcept>
#include <utility>

#include "kernels/loops.h"

namespace lamina::LAMINA_ISA {
namespace {

using Int = int64_t;
using Wrapping = uint64_t;

// out[i] = f(operands[i]...)
template <class F, class Out, class... In>
class Map final : public Kernel {
 public:
  explicit Map(const Spec& spec)
      : count_(spec.integer("count")),
        strides_(spec.ints("strides")),
        threads_(threads_for(count_, kElementsPerThread, spec.threads)) {}

  void run(void* const* operands, std::byte*) const override {
    parallel(threads_, [&](int thread, int threads) {
      map(operands, share_of(count_, thread, threads), std::index_sequence_for<In...>{});
    });
  }

 private:
  template <size_t... K>
  void map(void* const* operands, Range range, std::index_sequence<K...>) const {
    const int64_t strides[] = {strides_[K]...};
    const void* const from[] = {operands[K + 1]...};
    Out* const out = static_cast<Out*>(operands[0]);
    for (int64_t i = range.begin; i < range.end; ++i) {
      out[i] = static_cast<Out>(F{}(static_cast<const In*>(from[K])[i * strides[K]]...));
    }
  }

  int64_t count_;
  std::vector<int64_t> strides_;
  int threads_;
};

template <class Out, class... In, class F>
std::unique_ptr<Kernel> mapping(const Spec& s, F) {
  return std::make_unique<Map<F, Out, In...>>(s);
}

// Rounded down, and with no divisor that the processor would trap on.
Int quotient(Int a, Int b) {
  if (b == 0 || b == -1) return Int(Wrapping(a) * Wrapping(b));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
std::unique_ptr<Kernel> make_map(const Spec& s) {
  using W = Wrapping;
  // clang-format off
  if (s.flag("to_float"))   return mapping<T, Int>(s, [](Int a) { return a; });
  if (s.flag("to_integer")) return mapping<Int, T>(s, [](T a) { return a == a ? std::clamp<T>(a, -0x1p62, 0x1p62) : 0; });
  if (s.flag("neg"))        return mapping<W, W>(s, [](W a) { return -a; });
  if (s.flag("abs"))        return mapping<W, Int>(s, [](Int a) { return a < 0 ? -W(a) : W(a); });
  if (s.flag("sign"))       return mapping<Int, Int>(s, [](Int a) { return (a > 0) - (a < 0); });
  if (s.flag("add"))        return mapping<W, W, W>(s, [](W a, W b) { return a + b; });
  if (s.flag("sub"))        return mapping<W, W, W>(s, [](W a, W b) { return a - b; });
  if (s.flag("mul"))        return mapping<W, W, W>(s, [](W a, W b) { return a * b; });
  if (s.flag("quotient"))   return mapping<Int, Int, Int>(s, [](Int a, Int b) { return quotient(a, b); });
  if (s.flag("max"))        return mapping<Int, Int, Int>(s, [](Int a, Int b) { return a > b ? a : b; });
  if (s.flag("min"))        return mapping<Int, Int, Int>(s, [](Int a, Int b) { return a < b ? a : b; });
  if (s.flag("lt"))         return mapping<T, Int, Int>(s, [](Int a, Int b) { return a < b; });
  if (s.flag("le"))         return mapping<T, Int, Int>(s, [](Int a, Int b) { return a <= b; });
  if (s.flag("eq"))         return mapping<T, Int, Int>(s, [](Int a, Int b) { return a == b; });
  if (s.flag("where"))      return mapping<Int, T, Int, Int>(s, [](T c, Int a, Int b) { return c != 0 ? a : b; });
  // clang-format on
  throw std::invalid_argument("there is no such function of integers");
}

// Walks along the middle of three axes with a `Total` for each column. It stores the total after
// every step if `Running`, and else after the last.
template <class T, class Total, class Op, bool Running>
class Walk final : public Kernel {
 public:
  Walk(const Spec& spec, Total start)
      : outer_(spec.ints("shape").at(0)),
        length_(spec.ints("shape").at(1)),
        inner_(spec.ints("shape").at(2)),
        reverse_(spec.flag("reverse")),
        start_(start),
        threads_(threads_for(outer_ * length_ * inner_, kElementsPerThread, spec.threads)) {}

  void run(void* const* operands, std::byte*) const override {
    const int64_t across = (inner_ + kColumns - 1) / kColumns;
    parallel(threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(outer_ * across, thread, threads);
      for (int64_t i = begin; i < end; ++i) {
        walk(static_cast<const T*>(operands[0]), static_cast<T*>(operands[1]), i / across,
             i % across * kColumns);
      }
    });
  }

 private:
  static constexpr int64_t kColumns = 64;

  void walk(const T* x, T* out, int64_t matrix, int64_t first) const {
    const int64_t width = std::min(kColumns, inner_ - first);
    Total totals[kColumns];
    std::fill_n(totals, width, start_);
    for (int64_t step = 0; step < length_; ++step) {
      const int64_t at =
          (matrix * length_ + (reverse_ ? length_ - 1 - step : step)) * inner_ + first;
      for (int64_t c = 0; c < width; ++c) {
        totals[c] = Op::join(totals[c], Total(x[at + c]));
        if constexpr (Running) out[at + c] = T(totals[c]);
      }
    }
    if constexpr (!Running) std::copy_n(totals, width, out + matrix * inner_ + first);
  }

  int64_t outer_, length_, inner_;
  bool reverse_;
  Total start_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_integers(const Spec& spec) {
  return spec.dtype == DType::float32 ? make_map<float>(spec) : make_map<double>(spec);
}

std::unique_ptr<Kernel> make_reduce_integers(const Spec& spec) {
  if (!spec.flag("max")) return std::make_unique<Walk<Wrapping, Wrapping, Sum, false>>(spec, 0);
  return std::make_unique<Walk<Int, Int, Max, false>>(spec, std::numeric_limits<Int>::min());
}

std::unique_ptr<Kernel> make_cumsum(const Spec& spec) {
  if (spec.flag("integer")) return std::make_unique<Walk<Wrapping, Wrapping, Sum, true>>(spec, 0);
  if (spec.dtype == DType::float32)
    return std::make_unique<Walk<float, double, Sum, true>>(spec, 0);
  return std::make_unique<Walk<double, double, Sum, true>>(spec, 0);
}

}  // namespace lamina::LAMINA_ISA
