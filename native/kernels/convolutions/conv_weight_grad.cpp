// A convolution's weight gradient: windows transposed [channels * taps, pixels] times dy
// [pixels, filters]. Threads sum their own bands, and the sums are then added in a fixed order.
#include "kernels/convolutions/depthwise.h"
#include "kernels/convolutions/factories.h"
#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"
#include "simd/bfloat16.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class ConvWeightGrad final : public Kernel {
 public:
  explicit ConvWeightGrad(const Spec& spec)
      : g_(spec),
        paired_(uses_pairs(spec) && g_.groups == 1),
        groups_(g_.depthwise() ? 1 : g_.groups),
        rows_(g_.group_channels() * g_.taps()),
        columns_(g_.filters / groups_),
        stride_(whole_vectors<T>(columns_)),
        threads_(g_.threads<T>(spec.threads)),
        band_parts_(choose_band_parts()),
        windows_(g_, band_parts_, threads_, scratch_) {
    // Channels innermost, so that a tile's rows share their cache lines.
    for (int64_t tap = 0; tap < g_.taps(); ++tap) {
      for (int64_t channel = 0; channel < g_.group_channels(); ++channel) {
        x_rows_.push_back(windows_.taps()[tap] + channel);
        sum_rows_.push_back((channel * g_.taps() + tap) * stride_);
      }
    }
    if (paired_) {
      pair_depth_ = evenly_spaced(kPixels / 2, odd_lines<T>(rows_ + kLanes<T>));
      pair_rows_ = evenly_spaced(rows_, 1);
      pairs_ = scratch_.add<T>(kPixels / 2 * pair_depth_[1], threads_);
    }
    sums_ = scratch_.add<T>(groups_ * rows_ * stride_, band_parts_);
    if (!g_.depthwise()) panels_ = scratch_.add<T>(kPixels * stride_, threads_);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int) {
      sum_bands(static_cast<const T*>(operands[0]), static_cast<const T*>(operands[1]), scratch,
                thread);
    });
    parallel(threads_for(g_.filters * rows_, 8'000, threads_), [&](int thread, int threads) {
      const Range columns = share_of(columns_, thread, threads, kLanes<T>);
      for (int64_t group = 0; group < groups_; ++group) {
        write_total(scratch, group, columns,
                    static_cast<T*>(operands[2]) + group * columns_ * rows_);
      }
    });
  }

 private:
  // Each pixel brings a tile a new cache line of x, which the next tile should still find.
  static constexpr int64_t kPixels = 128;

  // A copy of the sums costs about as much as 100 pixels, so with few pixels threads divide the
  // rows instead. That also bounds the copies' memory by the work.
  int choose_band_parts() const {
    if (g_.depthwise() || rows_ < kRowGrain * threads_) return threads_;
    const int64_t pixels = volume(g_.each(&Axis::output));
    int parts = threads_;
    while (parts > 1 &&
           (threads_ % parts != 0 || pixels < parts * std::max<int64_t>(200, rows_ / 2)))
      --parts;
    return parts;
  }

  void sum_bands(const T* x, const T* dy, std::byte* scratch, int thread) const {
    const int row_parts = threads_ / band_parts_;
    const Range bands = share_of(windows_.bands(), thread / row_parts, band_parts_);
    const Range rows = share_of(rows_, thread % row_parts, row_parts, kRowGrain / 2);
    T* sums = sums_.in(scratch, thread / row_parts);
    if (g_.depthwise() || bands.begin == bands.end) {
      for (int64_t group = 0; group < groups_; ++group) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          std::fill_n(sums + group * rows_ * stride_ + sum_rows_[row], stride_, T{});
        }
      }
    }
    for (int64_t band = bands.begin; band < bands.end; ++band) {
      const WindowBand<T> windows = windows_.load_band(x, band, scratch, thread);
      const T* gradients = dy + windows.first_pixel * g_.filters;
      if (g_.depthwise()) {
        Depthwise<T>{windows_.taps(), g_.filters}.add_weight_grad(windows, gradients, sums);
      } else {
        add_band(windows, gradients, rows, band == bands.begin, sums, panels_.in(scratch, thread),
                 pairs_.in(scratch, thread));
      }
    }
  }

  void add_band(const WindowBand<T>& x, const T* dy, Range rows, bool first_band, T* sums,
                T* panels, T* pairs) const {
    const int64_t block = even_block(x.count, kPixels);
    for (int64_t pixel = 0; pixel < x.count; pixel += block) {
      const int64_t depth = std::min(block, x.count - pixel);
      Lookahead next;
      next.add(dy + (pixel + depth) * g_.filters, block * g_.filters);
      next.pace(groups_ * tile_count<T>({rows.end - rows.begin, stride_, depth}));
      for (int64_t group = 0; group < groups_; ++group) {
        const T* gradients = dy + pixel * g_.filters + group * columns_;
        // Narrow rows are as good as packed. Past a row's end lies the next, but for the last.
        const bool in_place = !paired_ && g_.filters <= 2 * kPanel<T> && columns_ >= kLanes<T> &&
                              (columns_ == stride_ || pixel + depth < x.count);
        if (!in_place) pack<T>({gradients, g_.filters, 1}, depth, columns_, panels);
        T* out = sums + group * rows_ * stride_;
        Left<T> left{x.data + group * g_.group_channels(), x_rows_.data() + rows.begin,
                     x.starts + pixel};
        if (paired_) {
          pair_panels(panels, depth, columns_);
          pair_windows(left, rows.end - rows.begin, depth, pairs);
          left = {pairs, pair_rows_.data(), pair_depth_.data()};
        }
        multiply<T>(left,
                    in_place ? Right<T>::in_place(gradients, g_.filters)
                             : Right<T>::packed(panels, depth, paired_),
                    {out,
                     sum_rows_.data() + rows.begin,
                     {.addend = first_band && pixel == 0 ? nullptr : out}},
                    {rows.end - rows.begin, stride_, paired_ ? pair_count(depth) : depth}, &next);
      }
    }
  }

  // Copies the windows, rounded, with each element beside the same one of the next window.
  void pair_windows(const Left<T>& x, int64_t rows, int64_t depth, T* to) const {
    if constexpr (kHasPairs<T>) {
      for (int64_t row = 0, run; row < rows; row += run) {
        for (run = 1; row + run < rows && x.rows[row + run] == x.rows[row] + run;) ++run;
        const T* from = x.data + x.rows[row];
        for (int64_t k = 0; k < depth; k += 2) {
          for_each_vector<T>(run, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
            const Vec<T> second =
                k + 1 < depth ? load_lanes(from + x.depth[k + 1] + i, lanes) : Vec<T>{};
            store(to + pair_depth_[k / 2] + row + i,
                  pair_lanes(load_lanes(from + x.depth[k] + i, lanes), second));
          });
        }
      }
    }
  }

  // Adds the threads' sums, and transposes them into the weights' layout.
  void write_total(std::byte* scratch, int64_t group, Range columns, T* dw) const {
    for (int64_t column = columns.begin; column < columns.end; column += kLanes<T>) {
      for_each_vector<T>(rows_, [&](int64_t row, auto height) LAMINA_INLINE_LAMBDA {
        Vec<T> square[kLanes<T>] = {};
        for (int part = 0; part < band_parts_; ++part) {
          const T* sums = sums_.in(scratch, part) + (group * rows_ + row) * stride_ + column;
          LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
            if (i < height) square[i] += load(sums + i * stride_);
          }
        }
        transpose<T>(square);
        LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
          if (column + i < columns.end)
            store_lanes(dw + (column + i) * rows_ + row, square[i], height);
        }
      });
    }
  }

  const Geometry g_;
  const bool paired_;
  const int64_t groups_, rows_, columns_, stride_;  // of the sums; depthwise ones are one group
  const int threads_, band_parts_;
  ScratchPlan scratch_;
  const Windows<T> windows_;
  Offsets x_rows_, sum_rows_, pair_rows_, pair_depth_;
  Buffer<T> sums_, panels_, pairs_;
};

}  // namespace

std::unique_ptr<Kernel> make_conv_weight_grad(const Spec& spec) {
  return make_typed<ConvWeightGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
