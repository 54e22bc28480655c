// Batch normalisation in training mode. Each direction reads its inputs twice: once for the totals
// of each channel, and once to apply them.
#include <cmath>

#include "kernels/kernels.h"
#include "kernels/loops.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class ChannelKernel : public Kernel {
 public:
  explicit ChannelKernel(const Spec& spec)
      : rows_(spec.ints("shape").at(0)),
        channels_(spec.ints("shape").at(1)),
        eps_(spec.real("eps")),
        threads_(threads_for(rows_ * channels_, kElementsPerThread, spec.threads)) {}

  size_t scratch_bytes() const override {
    return Totals::bytes(channels_, threads_) + kFactors * channels_ * sizeof(T);
  }

 protected:
  using Totals = ColumnTotals<Sum, T, 2>;
  using Terms = typename Totals::Terms;
  static constexpr int kFactors = 3;

  // Room for one value per channel.
  T* factors(std::byte* scratch, int which) const {
    return reinterpret_cast<T*>(scratch + Totals::bytes(channels_, threads_)) + which * channels_;
  }

  double inverse_deviation(T var) const { return 1 / std::sqrt(var + eps_); }

  // An empty batch has means of zero.
  double per_row(double total) const {
    return total / static_cast<double>(std::max<int64_t>(rows_, 1));
  }

  template <class F>
  Totals add_up(std::byte* scratch, const F& terms) const {
    const Totals totals(channels_, threads_, scratch);
    parallel(threads_, [&](int thread, int threads) {
      totals.reduce(thread, share_of(rows_, thread, threads), F(terms));
    });
    return totals;
  }

  // Sets `out` to f(offset, channel, lanes). It goes from the last row to the first, so as to begin
  // with what `add_up` left in the cache.
  template <class F>
  void apply(T* out, const F& f) const {
    parallel(threads_, [&](int thread, int threads) {
      constexpr int64_t kRows = 256;
      const F element = f;  // a copy, which the stores below cannot be taken to change
      const int64_t channels = channels_;
      T* const to = out;
      const auto [begin, end] = share_of(rows_, thread, threads);
      for (int64_t last = end; last > begin; last -= kRows) {
        for (int64_t row = std::max(begin, last - kRows); row < last; ++row) {
          for_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
            lanes.put(to + row * channels + c, element(row * channels + c, c, lanes));
          });
        }
      }
    });
  }

  int64_t rows_, channels_;
  double eps_;
  int threads_;
};

template <class T>
class BatchNorm final : public ChannelKernel<T> {
 public:
  explicit BatchNorm(const Spec& spec) : ChannelKernel<T>(spec), relu_(spec.flag("relu")) {}

  void run(void* const* operands, std::byte* scratch) const override {
    const auto operand = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *x = operand(0), *gamma = operand(1), *beta = operand(2);
    T *mean = operand(4), *var = operand(5), *scale = this->factors(scratch, 0);

    // Moments are taken about the first row: about zero, a large mean would cancel the variance.
    const auto totals = this->add_up(scratch, [x](int64_t at, int64_t c, auto lanes) {
      const Vec<T> deviation = lanes.get(x + at) - lanes.get(x + c);
      return typename BatchNorm::Terms{deviation, deviation * deviation};
    });
    for (int64_t c = 0; c < this->channels_; ++c) {
      const double shift = this->per_row(totals.total(0, c));
      mean[c] = static_cast<T>((this->rows_ > 0 ? x[c] : 0) + shift);
      var[c] = static_cast<T>(std::max(this->per_row(totals.total(1, c)) - shift * shift, 0.0));
      scale[c] = static_cast<T>(gamma[c] * this->inverse_deviation(var[c]));
    }
    const Vec<T> lowest = broadcast(relu_ ? 0 : -kUnbounded<T>);
    this->apply(operand(3), [=](int64_t at, int64_t c, auto lanes) {
      const Vec<T> centred = lanes.get(x + at) - lanes.get(mean + c);
      const Vec<T> y = fma(centred, lanes.get(scale + c), lanes.get(beta + c));
      return lowest > y ? lowest : y;
    });
  }

 private:
  bool relu_;
};

template <class T>
class BatchNormGrad final : public ChannelKernel<T> {
 public:
  using ChannelKernel<T>::ChannelKernel;

  void run(void* const* operands, std::byte* scratch) const override {
    operands[5] ? differentiate<true>(operands, scratch) : differentiate<false>(operands, scratch);
  }

 private:
  template <bool Gated>
  void differentiate(void* const* operands, std::byte* scratch) const {
    const auto operand = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *x = operand(0), *gamma = operand(1), *mean = operand(2), *var = operand(3);
    const T *dy = operand(4), *beta = operand(5);
    T *dx = operand(6), *dgamma = operand(7), *dbeta = operand(8);
    T *scale = this->factors(scratch, 0), *slope = this->factors(scratch, 1),
      *offset = this->factors(scratch, 2);
    for (int64_t c = 0; c < this->channels_; ++c) {
      scale[c] = static_cast<T>(gamma[c] * this->inverse_deviation(var[c]));
    }

    // The ReLU's gate comes from repeating the forward arithmetic, which is cheaper than reading y.
    const auto gradient_and_centred = [=](int64_t at, int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> centred = lanes.get(x + at) - lanes.get(mean + c);
      Vec<T> gradient = lanes.get(dy + at);
      if constexpr (Gated) {
        gradient = fma(centred, lanes.get(scale + c), lanes.get(beta + c)) > 0 ? gradient : 0;
      }
      return typename BatchNormGrad::Terms{gradient, centred};
    };
    const auto totals = this->add_up(scratch, [=](int64_t at, int64_t c, auto lanes) {
      const auto [gradient, centred] = gradient_and_centred(at, c, lanes);
      return typename BatchNormGrad::Terms{gradient, gradient * centred};
    });
    for (int64_t c = 0; c < this->channels_; ++c) {
      const double inverse = this->inverse_deviation(var[c]);
      dbeta[c] = static_cast<T>(totals.total(0, c));
      dgamma[c] = static_cast<T>(totals.total(1, c) * inverse);
      offset[c] = static_cast<T>(-scale[c] * this->per_row(totals.total(0, c)));
      slope[c] = static_cast<T>(-scale[c] * this->per_row(totals.total(1, c)) * inverse * inverse);
    }
    if (!dx) return;
    this->apply(dx, [=](int64_t at, int64_t c, auto lanes) {
      const auto [gradient, centred] = gradient_and_centred(at, c, lanes);
      return fma(gradient, lanes.get(scale + c),
                 fma(centred, lanes.get(slope + c), lanes.get(offset + c)));
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> make_batch_norm(const Spec& spec) { return make_typed<BatchNorm>(spec); }

std::unique_ptr<Kernel> make_batch_norm_grad(const Spec& spec) {
  return make_typed<BatchNormGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
