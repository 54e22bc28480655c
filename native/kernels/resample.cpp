#include "kernels/kernels.h"
#include "kernels/loops.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Resample final : public Kernel {
 public:
  explicit Resample(const Spec& spec)
      : outer_(spec.ints("shape").at(0)),
        old_(spec.ints("shape").at(1)),
        new_(spec.ints("shape").at(2)),
        inner_(spec.ints("shape").at(3)),
        taps_(spec.integer("taps")),
        threads_(threads_for(outer_ * new_ * inner_, kElementsPerThread, spec.threads)) {}

  void run(void* const* operands, std::byte*) const override {
    parallel(threads_, [&](int thread, int threads) {
      const Range rows = share_of(outer_ * new_, thread, threads);
      taps_ == 2 ? blend<2>(operands, rows) : blend<0>(operands, rows);
    });
  }

 private:
  // `Taps` is 0 for any number of them.
  template <int Taps>
  void blend(void* const* operands, Range rows) const {
    const int64_t taps = Taps ? Taps : taps_, inner = inner_, last = old_ - 1;
    const T* x = static_cast<const T*>(operands[0]) + rows.begin / new_ * old_ * inner;
    T* y = static_cast<T*>(operands[3]) + rows.begin * inner;
    for (int64_t row = rows.begin, i = rows.begin % new_; row < rows.end; ++row, y += inner) {
      const int64_t* places = static_cast<const int64_t*>(operands[1]) + i * taps;
      const T* weights = static_cast<const T*>(operands[2]) + i * taps;
      const auto sum = [&](auto zero, const auto& read) LAMINA_INLINE_LAMBDA {
        for (int64_t t = 0; t < taps; ++t) {
          zero += weights[t] * read(x + std::clamp<int64_t>(places[t], 0, last) * inner);
        }
        return zero;
      };
      if (inner == 1) {
        *y = sum(T{}, [](const T* from) { return *from; });
      } else {
        cover_with_vectors<T>(inner, [&](int64_t at, auto lanes) LAMINA_INLINE_LAMBDA {
          lanes.put(y + at, sum(Vec<T>{}, [&](const T* from) { return lanes.get(from + at); }));
        });
      }
      if (++i == new_) i = 0, x += old_ * inner;
    }
  }

  int64_t outer_, old_, new_, inner_, taps_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_resample(const Spec& spec) { return make_typed<Resample>(spec); }

}  // namespace lamina::LAMINA_ISA
