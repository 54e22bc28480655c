// Direct convolution: windows [pixels, channels * taps] times weights [channels * taps, filters].
// With dy for the input and the taps in reverse, it also gives an unstrided input gradient.
#include "kernels/convolutions/depthwise.h"
#include "kernels/convolutions/factories.h"
#include "kernels/products/packing_kernel.h"
#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Conv final : public PackingKernel<T> {
 public:
  explicit Conv(const Spec& spec)
      : PackingKernel<T>(1),
        g_(Geometry::convolved_by(spec)),
        backward_(spec.kernel == "conv_input_grad"),
        relu_(spec.flag("relu")),
        paired_(uses_pairs(spec) && g_.groups == 1),
        threads_(g_.threads<T>(spec.threads)),
        column_parts_(splits_filters() ? threads_ : 1),
        windows_(g_, threads_ / column_parts_, threads_, this->scratch_, paired_),
        out_rows_(evenly_spaced(windows_.most_per_band(), g_.filters)) {
    Offsets taps = windows_.taps();
    if (g_.depthwise()) {
      slide_ = sliding_method<T>(g_.axes[3]);
      for (size_t i = 0; i < taps.size(); i += g_.axes[3].kernel) window_rows_.push_back(taps[i]);
    } else if (backward_) {
      std::ranges::reverse(taps);
    }
    const int64_t channels = paired_ ? pair_count(g_.channels) : g_.group_channels();
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const int64_t tap : taps) depth_.push_back(tap + channel);
    }
    group_size_ = filter_size() * whole_vectors<T>(g_.group_filters());
    this->packed_count_ =
        g_.depthwise() ? g_.taps() * whole_vectors<T>(g_.filters) : g_.groups * group_size_;
    this->layout_ = {"conv", {backward_, g_.groups, paired_}, !paired_};
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* weights = this->packed_weights(operands, scratch, threads_);
    parallel(threads_, [&](int thread, int threads) {
      const Range bands =
          share_of(windows_.bands(), thread / column_parts_, threads / column_parts_);
      const Range columns =
          column_share<T>(g_.group_filters(), thread % column_parts_, column_parts_);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const T* input = static_cast<const T*>(operands[0]);
        const WindowBand<T> x = windows_.load_band(input, band, scratch, thread);
        const int64_t offset = x.first_pixel * g_.filters;
        T* y = static_cast<T*>(operands[2]) + offset;
        const Epilogue<T> epilogue = Epilogue<T>::of(operands, relu_).from(offset, 0);
        if (g_.depthwise()) {
          convolve_depthwise(x, weights, y, epilogue);
        } else {
          Lookahead next;
          if (band + 1 < bands.end) windows_.look_at_band(next, input, band + 1);
          convolve(x, weights, columns, y, epilogue, next);
        }
      }
    });
  }

 private:
  int64_t filter_size() const { return g_.group_channels() * g_.taps(); }

  // With more filters than pixels, threads should share the input and not the weights, unless
  // that would leave some of them idle for a quarter of the time.
  bool splits_filters() const {
    const int64_t filters = g_.group_filters();
    return !g_.depthwise() && volume(g_.each(&Axis::output)) < filters &&
           4 * filters > 3 * threads_ * widest_share<T>(filters, threads_) &&
           panel_count<T>(filters) >= threads_;
  }

  void pack_weights(const T* w, T* packed, int thread, int threads) const override {
    const int64_t depth = filter_size(), filters = g_.group_filters();
    if (g_.depthwise()) {
      const int64_t stride = whole_vectors<T>(g_.filters);
      if (thread != 0) return;
      copy_rows<T>({w, 1, depth}, depth, g_.filters,
                   packed + (backward_ ? (depth - 1) * stride : 0), backward_ ? -stride : stride);
      return;
    }
    const auto [begin, end] = column_share<T>(filters, thread, threads);
    for (int64_t group = 0; group < g_.groups; ++group) {
      const T* from = w + group * filters * depth;
      T* to = packed + group * group_size_ + begin * depth;
      if (backward_) {
        pack_exchanged(from + begin * g_.taps(), end - begin, to);
      } else {
        pack<T>({from + begin * depth, 1, depth}, depth, end - begin, to);
      }
      if (paired_) pair_panels(to, depth, end - begin, g_.taps());
    }
  }

  // Packs weights whose first two axes have changed roles: [channels, filters, taps].
  void pack_exchanged(const T* w, int64_t columns, T* packed) const {
    const int64_t taps = g_.taps();
    for_each_panel<T>(columns, [&](int64_t column, int64_t width) {
      const int64_t stride = whole_vectors<T>(width);
      for (int64_t channel = 0; channel < g_.group_channels(); ++channel) {
        copy_rows<T>({w + (channel * g_.group_filters() + column) * taps, 1, taps}, taps, width,
                     packed + column * filter_size() + channel * taps * stride, stride);
      }
    });
  }

  void convolve_depthwise(const WindowBand<T>& x, const T* weights, T* y,
                          const Epilogue<T>& epilogue) const {
    if (!slide_ || epilogue.addend || epilogue.gate) {
      return Depthwise<T>{depth_, g_.filters}.forward(x, weights, y, epilogue);
    }
    const int64_t phases = g_.axes[3].dilation;
    for (int64_t i = 0; i < x.count; i += x.per_line) {
      for (int64_t phase = 0; phase < std::min(phases, x.per_line); ++phase) {
        slide_({.x = x.data + x.starts[i + phase],
                .rows = window_rows_,
                .x_pitch = depth_[1] - depth_[0],
                .weights = weights,
                .weight_pitch = whole_vectors<T>(g_.filters),
                .bias = epilogue.bias,
                .clip = epilogue.relu ? Clip<T>{.low = 0} : Clip<T>{},
                .y = y + (i + phase) * g_.filters,
                .y_pitch = phases * g_.filters,
                .windows = divide_up(x.per_line - phase, phases),
                .channels = g_.filters});
      }
    }
  }

  void convolve(const WindowBand<T>& x, const T* weights, Range columns, T* y,
                const Epilogue<T>& epilogue, Lookahead& next) const {
    const int64_t depth = std::ssize(depth_), width = columns.end - columns.begin;
    // If the weights are most of what is read, they are read in order, a panel at a time, and it is
    // they that are fetched ahead.
    const bool streamed = g_.groups == 1 && !paired_ && x.count < width && depth > kDepthBlock;
    if (streamed) {
      const int64_t lead = kDepthBlock * kLanes<T>;
      next = {};
      next.add(weights + columns.begin * depth + lead, width * depth - lead);
    }
    next.pace(g_.groups * tile_count<T>({x.count, width, depth}));
    for (int64_t group = 0; group < g_.groups; ++group) {
      for (int64_t column = columns.begin, run; column < columns.end; column += run) {
        run = next_block<T>(columns.end - column, streamed ? kPanel<T> : width);
        const int64_t filter = group * g_.group_filters() + column;
        multiply<T>(
            {x.data + group * g_.group_channels(), x.starts, depth_.data()},
            Right<T>::packed(weights + group * group_size_, filter_size(), paired_).from(0, column),
            {y + filter, out_rows_.data(), epilogue.from(0, filter)}, {x.count, run, depth}, &next);
      }
    }
  }

  const Geometry g_;
  const bool backward_, relu_, paired_;
  const int threads_, column_parts_;
  const Windows<T> windows_;
  const Offsets out_rows_;
  Offsets depth_;  // in the weights' own order, so that packing them is a plain transposition
  int64_t group_size_;
  SlidingMethod<T> slide_ = nullptr;
  Offsets window_rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_conv(const Spec& spec) { return make_typed<Conv>(spec); }

}  // namespace lamina::LAMINA_ISA
