// Batch normalisation in training mode. Each direction reads its inputs twice: once for the totals
// of each channel, and once to apply them. With a max pool attached, one of those two passes is
// over the windows' winners alone (see src/lamina/backends/native/passes/batch_norms.py).
#include <cmath>
#include <optional>

#include "kernels/kernels.h"
#include "kernels/pool_windows.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class ChannelKernel : public Kernel {
 public:
  explicit ChannelKernel(const Spec& spec)
      : rows_(spec.ints("shape").at(0)),
        channels_(spec.ints("shape").at(1)),
        eps_(spec.real("eps")),
        cap_(static_cast<T>(spec.real("cap"))),
        threads_(threads_for(rows_ * channels_, kElementsPerThread, spec.threads)) {
    if (spec.flag("pooled")) windows_.emplace(spec);
  }

  size_t scratch_bytes() const override {
    return windows_offset() + (windows_ ? windows_->scratch_bytes() : 0);
  }

 protected:
  using Totals = ColumnTotals<Sum, T, 2>;
  using Terms = typename Totals::Terms;

  // Scratch memory holds the totals, three factors per channel, and what the windows need.
  T* factors(std::byte* scratch, int which) const {
    return reinterpret_cast<T*>(scratch + Totals::bytes(channels_, threads_)) + which * channels_;
  }
  size_t windows_offset() const {
    return Totals::bytes(channels_, threads_) + round_up(3 * channels_ * sizeof(T), 64);
  }

  // How far ahead to prefetch. The processor's own prefetching is slow to follow a walk that goes
  // down a few rows before it goes across.
  int64_t lookahead() const { return Totals::kRows * channels_; }

  int64_t output_rows() const { return windows_ ? windows_->count : rows_; }

  double inverse_deviation(T var) const { return 1 / std::sqrt(var + eps_); }

  // An empty batch has means of zero.
  double per_row(double total) const {
    return total / static_cast<double>(std::max<int64_t>(rows_, 1));
  }

  // Adds up terms(offset, channel, lanes) over the output's rows.
  template <class F>
  void add_up(const Totals& totals, const F& terms) const {
    parallel(threads_, [&](int thread, int threads) {
      totals.clear(thread);
      totals.add(thread, share_of(output_rows(), thread, threads), F(terms));
    });
  }

  // Sets the output's rows to f(offset, channel, lanes).
  template <class F>
  void apply(T* out, const F& f) const {
    parallel(threads_, [&](int thread, int threads) {
      const F element = f;  // a copy, which the stores below cannot be taken to change
      const int64_t channels = channels_;
      T* const to = out;
      const auto [begin, end] = share_of(output_rows(), thread, threads);
      for (int64_t row = begin; row < end; ++row) {
        for_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
          claim_ahead(to + row * channels + c);
          lanes.put(to + row * channels + c, element(row * channels + c, c, lanes));
        });
      }
    });
  }

  int64_t rows_, channels_;
  double eps_;
  T cap_;  // of the ReLU
  int threads_;
  std::optional<PoolWindows> windows_;
};

template <class T>
class BatchNorm final : public ChannelKernel<T> {
 public:
  explicit BatchNorm(const Spec& spec)
      : ChannelKernel<T>(spec), relu_(spec.flag("relu")), again_(spec.flag("again")) {}

  void run(void* const* operands, std::byte* scratch) const override {
    const auto operand = [&](int i) { return static_cast<T*>(operands[i]); };
    const T *x = operand(0), *gamma = operand(1), *beta = operand(2);
    T *mean = operand(4), *var = operand(5), *winners = operand(6);
    T* scale = this->factors(scratch, 0);

    if (!again_) measure(x, gamma, mean, var, winners, scratch);
    for (int64_t c = 0; c < this->channels_; ++c) {
      scale[c] = static_cast<T>(gamma[c] * this->inverse_deviation(var[c]));
    }
    const Vec<T> lowest = broadcast(relu_ ? 0 : -kUnbounded<T>);
    const Vec<T> highest = broadcast(this->cap_);
    const T* source = this->windows_ ? winners : x;
    this->apply(operand(3), [=](int64_t at, int64_t c, auto lanes) {
      const Vec<T> centred = lanes.get(source + at) - lanes.get(mean + c);
      const Vec<T> y = fma(centred, lanes.get(scale + c), lanes.get(beta + c));
      const Vec<T> raised = lowest > y ? lowest : y;
      return highest < raised ? highest : raised;
    });
  }

 private:
  void measure(const T* x, const T* gamma, T* mean, T* var, T* winners, std::byte* scratch) const {
    // Moments are taken about the first row: about zero, a large mean would cancel the variance.
    const auto moments = [x, ahead = this->lookahead()](int64_t at, int64_t c, auto lanes) {
      __builtin_prefetch(x + at + ahead);
      const Vec<T> deviation = lanes.get(x + at) - lanes.get(x + c);
      return typename BatchNorm::Terms{deviation, deviation * deviation};
    };
    const typename BatchNorm::Totals totals(this->channels_, this->threads_, scratch);
    if (this->windows_) {
      add_up_and_pool(totals, moments, x, gamma, winners, scratch);
    } else {
      this->add_up(totals, moments);
    }
    for (int64_t c = 0; c < this->channels_; ++c) {
      const double shift = this->per_row(totals.total(0, c));
      mean[c] = static_cast<T>(this->rows_ > 0 ? x[c] + shift : 0);
      var[c] = static_cast<T>(std::max(this->per_row(totals.total(1, c)) - shift * shift, 0.0));
    }
  }

  // An image at a time, so that the pooling finds it in the cache. Where gamma is negative the
  // smallest x wins, and where it is zero, the first.
  void add_up_and_pool(const auto& totals, const auto& moments, const T* x, const T* gamma,
                       T* winners, std::byte* scratch) const {
    const PoolWindows& windows = *this->windows_;
    const int64_t channels = this->channels_, rows = windows.image_size / channels;
    T* sign = this->factors(scratch, 1);
    for (int64_t c = 0; c < channels; ++c) sign[c] = T(gamma[c] > 0) - T(gamma[c] < 0);
    const auto pick = [=](int64_t origin, int64_t out, auto taps) LAMINA_INLINE_LAMBDA {
      cover_with_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        const Vec<T> direction = lanes.get(sign + c);
        Vec<T> best = lanes.get(x + origin + c + taps[0]);
        for (size_t i = 1; i < taps.size(); ++i) {
          const Vec<T> next = lanes.get(x + origin + c + taps[i]);
          best = next * direction > best * direction ? next : best;
        }
        claim_ahead(winners + out + c);
        lanes.put(winners + out + c, best);
      });
    };
    parallel(this->threads_, [&](int thread, int threads) {
      totals.clear(thread);
      const auto [begin, end] = share_of(windows.batch, thread, threads);
      for (int64_t image = begin; image < end; ++image) {
        totals.add(thread, {image * rows, (image + 1) * rows}, moments);
        windows.visit(windows.lines_of(image), scratch + this->windows_offset(), thread, pick);
      }
    });
  }

  bool relu_, again_;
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
    const T *dy = operand(4), *beta = operand(5), *source = this->windows_ ? operand(6) : x;
    T *dx = operand(7), *dgamma = operand(8), *dbeta = operand(9);
    T* scale = this->factors(scratch, 0);
    T *slope = this->factors(scratch, 1), *offset = this->factors(scratch, 2);
    for (int64_t c = 0; c < this->channels_; ++c) {
      scale[c] = static_cast<T>(gamma[c] * this->inverse_deviation(var[c]));
    }

    const int64_t ahead = this->lookahead();
    // Nothing is at or above NaN, not even an infinity.
    const Vec<T> highest = broadcast(this->cap_ < kUnbounded<T> ? this->cap_ : T(NAN));
    // The ReLU's gate comes from repeating the forward arithmetic, which is cheaper than reading y.
    const auto gradient_and_centred = [=](int64_t at, int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
      __builtin_prefetch(source + at + ahead);
      __builtin_prefetch(dy + at + ahead);
      const Vec<T> centred = lanes.get(source + at) - lanes.get(mean + c);
      Vec<T> gradient = lanes.get(dy + at);
      if constexpr (Gated) {
        const Vec<T> y = fma(centred, lanes.get(scale + c), lanes.get(beta + c));
        gradient = (y > 0) & ~(y >= highest) ? gradient : 0;
      }
      return typename BatchNormGrad::Terms{gradient, centred};
    };
    const typename BatchNormGrad::Totals totals(this->channels_, this->threads_, scratch);
    this->add_up(totals, [=](int64_t at, int64_t c, auto lanes) {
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

    const auto dx_of = [=](Vec<T> gradient, Vec<T> centred, int64_t c, auto lanes) {
      return fma(gradient, lanes.get(scale + c),
                 fma(centred, lanes.get(slope + c), lanes.get(offset + c)));
    };
    if (!this->windows_) {
      return this->apply(dx, [=](int64_t at, int64_t c, auto lanes) {
        const auto [gradient, centred] = gradient_and_centred(at, c, lanes);
        return dx_of(gradient, centred, c, lanes);
      });
    }
    const int64_t channels = this->channels_;
    const auto spread = [=](int64_t origin, int64_t out, auto taps) LAMINA_INLINE_LAMBDA {
      for_vectors<T>(channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
        const Vec<T> winner = lanes.get(source + out + c), centre = lanes.get(mean + c);
        Vec<T> unclaimed = gradient_and_centred(out + c, c, lanes)[0];
        for (const int64_t tap : taps) {
          __builtin_prefetch(x + origin + c + tap + 2 * ahead);
          const Vec<T> value = lanes.get(x + origin + c + tap);
          lanes.put(dx + origin + c + tap,
                    dx_of(value == winner ? unclaimed : 0, value - centre, c, lanes));
          unclaimed = value == winner ? 0 : unclaimed;
        }
      });
    };
    const PoolWindows& windows = *this->windows_;
    parallel(this->threads_, [&](int thread, int threads) {
      const Range lines = share_of(windows.batch * windows.lines_per_image, thread, threads);
      windows.visit(lines, scratch + this->windows_offset(), thread, spread);
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> make_batch_norm(const Spec& spec) { return make_typed<BatchNorm>(spec); }

std::unique_ptr<Kernel> make_batch_norm_grad(const Spec& spec) {
  return make_typed<BatchNormGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
