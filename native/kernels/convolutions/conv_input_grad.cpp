// A convolution's input gradient, which is also the transposed convolution. Each pixel of dy, times
// the weights, is added to its window of dx. Unlike convolving dy with flipped weights, that spends
// nothing on the zeros that strides and borders bring, and fills vectors even with one channel,
// since a line of a window is contiguous.
#include <numeric>

#include "kernels/convolutions/depthwise.h"
#include "kernels/convolutions/factories.h"
#include "kernels/products/packing_kernel.h"
#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {
namespace {

// Bands of dx take a quarter of the second level with their part of dy. Windows that straddle two
// bands are computed for both, so bands are several halos thick.
template <class T>
Bands input_bands(const Geometry& g, int threads) {
  const int64_t spacing = volume(g.each(&Axis::stride));
  const int64_t windows =
      std::max<int64_t>(l2_holds<T>() / 4 / (g.channels * spacing + g.filters + 4), 192);
  Index least;
  for (int i = 0; i < kAxes; ++i) least[i] = g.axes[i].halo() * (g.axes[0].input < threads ? 2 : 8);
  return {g.each(&Axis::input), windows * spacing, least, threads};
}

template <class T>
class ConvInputGrad final : public PackingKernel<T> {
 public:
  explicit ConvInputGrad(const Spec& spec)
      : PackingKernel<T>(1),
        g_(spec),
        relu_(spec.flag("relu")),
        paired_(uses_pairs(spec) && g_.groups == 1),
        threads_(g_.threads<T>(spec.threads)),
        bands_(input_bands<T>(g_, threads_)),
        run_taps_(g_.group_channels() % kPanel<T> == 0 ? 1 : g_.adjacent_taps()),
        run_(run_taps_ * g_.group_channels()),
        run_size_(g_.group_filters() * whole_vectors<T>(run_)),
        depth_(evenly_spaced(paired_ ? pair_count(g_.filters) : g_.group_filters(), 1)) {
    // A band is summed in a slab, whose margins take what falls outside it.
    Index sizes, windows;
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = g_.axes[i];
      const int64_t size = bands_.largest()[i];
      const bool uncut = size == axis.input;
      margins_[i] = uncut ? std::clamp<int64_t>(axis.padding, 0, axis.halo()) : axis.halo();
      const int64_t after = uncut ? axis.span(axis.output) - axis.padding - size : axis.halo();
      sizes[i] = margins_[i] + size + std::clamp<int64_t>(after, 0, axis.halo());
      windows[i] = std::min(axis.output, (size + axis.halo()) / axis.stride + 1);
    }
    strides_ = strides_of(sizes, g_.depthwise() ? whole_vectors<T>(g_.filters) : g_.channels);
    taps_ = g_.tap_offsets(strides_);
    slab_ = this->scratch_.template add<T>(sizes[0] * strides_[0] + kLanes<T>, threads_);
    dy_rows_ = this->scratch_.template add<int64_t>(volume(windows), threads_);
    slab_rows_ = this->scratch_.template add<int64_t>(volume(windows), threads_);
    if (paired_) pairs_ = this->scratch_.template add<T>(volume(windows) * pair_pitch(), threads_);
    this->packed_count_ = g_.depthwise() ? g_.taps() * strides_[3] : runs() * run_size_;
    this->layout_ = {"conv_input_grad", {g_.groups, run_taps_, paired_}, !paired_};
    for (int64_t i = 0; i < run_; ++i) {
      run_weights_.push_back(i % g_.group_channels() * g_.taps() + i / g_.group_channels());
    }
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const T* weights = this->packed_weights(operands, scratch, paired_ ? 1 : threads_);
    parallel(threads_, [&](int thread, int threads) {
      T* slab = slab_.in(scratch, thread);
      int64_t *dy_rows = dy_rows_.in(scratch, thread), *slab_rows = slab_rows_.in(scratch, thread);
      const Range bands = share_of(bands_.count(), thread, threads);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const Box box = bands_[band];
        std::fill_n(slab, (box[0].end - box[0].begin) * strides_[0] + kLanes<T>, T{});
        const int64_t count = list_windows(box, dy_rows, slab_rows);
        T* dx = static_cast<T*>(operands[2]);
        const Epilogue<T> epilogue = Epilogue<T>::of(operands, relu_);
        Lookahead next = look_at_band(box, dx, epilogue);
        const T* dy = static_cast<const T*>(operands[0]);
        if (paired_) dy = round_rows(dy, dy_rows, count, pairs_.in(scratch, thread));
        add_windows(dy, dy_rows, count, weights, slab, slab_rows, next);
        write_band(slab, box, dx, epilogue);
      }
    });
  }

 private:
  // A run is a contiguous part of a window: one group's channels, of one tap or, if they
  // do not fill whole panels, a line of taps.
  int64_t runs() const { return g_.groups * g_.taps() / run_taps_; }

  void pack_weights(const T* w, T* packed, int thread, int threads) const override {
    const int64_t filters = g_.group_filters(), taps = g_.taps();
    const int64_t filter_size = g_.group_channels() * taps;
    if (g_.depthwise()) {
      if (thread == 0) copy_rows<T>({w, 1, taps}, taps, g_.filters, packed, strides_[3]);
      return;
    }
    const Range share = share_of(filters, thread, threads);
    for (int64_t filter = share.begin; filter < share.end; ++filter) {
      for (int64_t group = 0; group < g_.groups; ++group) {
        const T* from = w + (group * filters + filter) * filter_size;
        T* to = packed + group * (taps / run_taps_) * run_size_;
        for_each_panel<T>(run_, [&](int64_t column, int64_t width) {
          T* row = to + column * filters + filter * whole_vectors<T>(width);
          if (run_taps_ == 1) {
            return copy_rows<T>({from + column * taps, 1, taps}, taps, width, row, run_size_);
          }
          for (int64_t tap = 0; tap < taps; tap += run_taps_, row += run_size_) {
            store(row + whole_vectors<T>(width) - kLanes<T>, Vec<T>{});
            for (int64_t i = 0; i < width; ++i) row[i] = from[tap + run_weights_[column + i]];
          }
        });
      }
    }
    // A pair joins two filters, so one thread packs them all.
    for (int64_t run = 0; paired_ && run < runs(); ++run)
      pair_panels(packed + run * run_size_, filters, run_);
  }

  int64_t pair_pitch() const { return whole_vectors<T>(pair_count(g_.filters)); }

  // Copies the listed rows of dy as pairs, and lists the copies in their place.
  const T* round_rows(const T* dy, int64_t* rows, int64_t count, T* to) const {
    for (int64_t i = 0; i < count; ++i) {
      pair_rows<T>({dy + rows[i], 0, 1}, 1, g_.filters, to + i * pair_pitch(), 0);
      rows[i] = i * pair_pitch();
    }
    return to;
  }

  // Where pixel 0 of dx would lie in the slab of this band.
  int64_t slab_origin(const Box& box) const {
    return offset_of(margins_, strides_) - offset_of(corner_of(box), strides_);
  }

  // Lists the windows that touch the band, and returns their number.
  int64_t list_windows(const Box& box, int64_t* dy_rows, int64_t* slab_rows) const {
    Box windows;
    Index steps;
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = g_.axes[i];
      const auto before = [&](int64_t pixel) {
        return std::min(axis.output,
                        divide_up(std::max<int64_t>(pixel + axis.padding, 0), axis.stride));
      };
      windows[i] = {before(box[i].begin - axis.halo()), before(box[i].end)};
      steps[i] = strides_[i] * axis.stride;
    }
    const Index dy_strides = strides_of(g_.each(&Axis::output), g_.filters);
    const int64_t origin = slab_origin(box) - offset_of(g_.each(&Axis::padding), strides_);
    // Loading part of what was just stored stalls, so neighbours in the list are a panel apart.
    const int64_t gap = g_.depthwise() ? 1
                                       : divide_up(whole_vectors<T>(next_block<T>(run_, kPanel<T>)),
                                                   std::max<int64_t>(steps[3], 1));
    int64_t count = 0;
    for_each_line(windows, [&](const Index& at) {
      const int64_t source = offset_of(at, dy_strides), target = origin + offset_of(at, steps);
      for (int64_t phase = 0; phase < gap; ++phase) {
        for (int64_t i = phase; i < windows[3].end - windows[3].begin; i += gap, ++count) {
          dy_rows[count] = source + i * dy_strides[3];
          slab_rows[count] = target + i * steps[3];
        }
      }
    });
    return count;
  }

  // What `write_band` will write and read.
  Lookahead look_at_band(const Box& box, const T* dx, const Epilogue<T>& epilogue) const {
    const int64_t first = offset_of(corner_of(box), strides_of(g_.each(&Axis::input), g_.channels));
    int64_t count = g_.channels;
    for (const Range& range : box) count *= range.end - range.begin;
    const Epilogue<T> part = epilogue.from(first, 0);
    Lookahead next;
    next.add(dx + first, count, 1, 0, Lookahead::Use::write);
    for (const T* operand : {part.addend, part.gate}) next.add(operand, count);
    return next;
  }

  void add_windows(const T* dy, const int64_t* dy_rows, int64_t count, const T* weights, T* slab,
                   const int64_t* slab_rows, Lookahead& next) const {
    if (g_.depthwise()) {
      return Depthwise<T>{taps_, g_.filters}.add_input_grad(dy, dy_rows, count, weights, slab,
                                                            slab_rows);
    }
    const int64_t filters = g_.group_filters();
    next.pace(runs() * tile_count<T>({count, run_, std::ssize(depth_)}));
    for (int64_t group = 0; group < g_.groups; ++group) {
      for (int64_t tap = 0; tap < g_.taps(); tap += run_taps_, weights += run_size_) {
        T* out = slab + taps_[tap] + group * g_.group_channels();
        multiply<T>({dy + group * filters, dy_rows, depth_.data()},
                    Right<T>::packed(weights, filters, paired_),
                    {out, slab_rows, {.addend = out}, true}, {count, run_, std::ssize(depth_)},
                    &next);
      }
    }
  }

  void write_band(T* slab, const Box& box, T* dx, const Epilogue<T> epilogue) const {
    const Index dx_strides = strides_of(g_.each(&Axis::input), g_.channels);
    const int64_t origin = slab_origin(box), length = box[3].end - box[3].begin;
    // Without a bias, a line of adjacent pixels is one long row.
    const bool joined = !epilogue.bias && strides_[3] == g_.channels;
    const int64_t rows = joined ? 1 : length, width = g_.channels * (joined ? length : 1);
    for_each_line(box, [&](const Index& at) {
      for (int64_t i = 0; i < rows; ++i) {
        T* from = slab + (origin + offset_of(at, strides_) + i * strides_[3]);
        if (g_.depthwise() && g_.filters != g_.channels) sum_filters_of_each_channel(from);
        const int64_t row = offset_of(at, dx_strides) + i * g_.channels;
        for_each_vector<T>(width, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
          epilogue.write(dx, row, c, load_lanes(from + c, lanes), lanes);
        });
      }
    });
  }

  void sum_filters_of_each_channel(T* pixel) const {
    const int64_t filters = g_.group_filters();
    for (int64_t c = 0; c < g_.channels; ++c) {
      pixel[c] = std::accumulate(pixel + c * filters, pixel + (c + 1) * filters, T{});
    }
  }

  const Geometry g_;
  const bool relu_, paired_;
  const int threads_;
  const Bands bands_;
  const int64_t run_taps_, run_, run_size_;  // a run's taps, elements and packed weights
  const Offsets depth_;
  Index margins_, strides_;
  Offsets taps_, run_weights_;
  Buffer<T> slab_, pairs_;
  Buffer<int64_t> dy_rows_, slab_rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_conv_input_grad(const Spec& spec) {
  return make_typed<ConvInputGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
