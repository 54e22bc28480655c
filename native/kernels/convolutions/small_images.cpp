// Convolutions of a batch of small images with large weights, as late in a network. The weights
// outweigh all else, so they are read or written where they lie, once, and it is the images that
// are rearranged. Taps that fall on padding, which may be most of them, are left out.
#include "kernels/convolutions/factories.h"
#include "kernels/convolutions/geometry.h"
#include "kernels/convolutions/interleave.h"
#include "kernels/products/tile.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

// Rows of weights at a time: the next are fetched while these are used.
constexpr int64_t kRows = 2 * kRowGrain;

int64_t pixels_of(const Geometry& g, int64_t Axis::* size) {
  return volume(g.each(size)) / g.axes[0].input;
}

// Each thread rearranges the images for itself, which pays only over some rows.
template <class T>
int threads_for_rows(const Geometry& g, int64_t rows, int limit) {
  return threads_for(rows, kRowGrain, g.threads<T>(limit));
}

// The forward pass and the input gradient, from a source to a target: the weights [target channels,
// source channels * taps] times windows with a lane for each image.
template <class T>
class SmallImageConv final : public Kernel {
 public:
  explicit SmallImageConv(const Spec& spec) : relu_(spec.flag("relu")) {
    const Geometry g(spec);
    const bool forward = spec.kernel == "conv";
    images_ = g.axes[0].input, taps_ = g.taps();
    source_ = {pixels_of(g, &Axis::input), g.channels, taps_};
    target_ = {pixels_of(g, &Axis::output), g.filters, g.channels * taps_};
    if (!forward) std::swap(source_, target_);
    threads_ = threads_for_rows<T>(g, target_.channels, spec.threads);
    // Enough columns that fetching the weights again for the next images costs little.
    lanes_ = even_block(images_, 16 * kPanel<T> / target_.pixels, kLanes<T>);
    // A block of the windows takes a quarter of the second level.
    const std::vector<Link> links = g.links();
    const int64_t per_channel = std::ssize(links) * lanes_;
    block_ = even_block(source_.channels, l2_holds<T>() / 4 / std::max<int64_t>(per_channel, 1),
                        kLanes<T>);
    form_groups(links, forward);
    const int64_t rows = whole_vectors<T>(divide_up(target_.channels, threads_));
    sum_pitch_ = odd_lines<T>(target_.pixels * lanes_);
    weight_rows_ = evenly_spaced(kRows, target_.weight_stride);
    sum_rows_ = evenly_spaced(kRows, sum_pitch_);
    transposed_ = scratch_.add<T>(source_.pixels * block_ * lanes_, threads_);
    windows_ = scratch_.add<T>(per_channel * block_, threads_);
    sums_ = scratch_.add<T>(rows * sum_pitch_, threads_);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    const T *x = static_cast<const T*>(operands[0]), *w = static_cast<const T*>(operands[1]);
    parallel(threads_, [&](int thread, int threads) {
      const Range rows = share_of(target_.channels, thread, threads, kLanes<T>);
      T *windows = windows_.in(scratch, thread), *sums = sums_.in(scratch, thread);
      for (int64_t image = 0; image < images_; image += lanes_) {
        const Range images{image, std::min(image + lanes_, images_)};
        for (int64_t first = 0; first < source_.channels; first += block_) {
          const Range channels{first, std::min(first + block_, source_.channels)};
          gather(x, images, channels, transposed_.in(scratch, thread), windows);
          add_products(w, rows, channels, windows, sums);
        }
        write(sums, images, rows, static_cast<T*>(operands[2]), Epilogue<T>::of(operands, relu_));
      }
    });
  }

 private:
  struct Side {
    int64_t pixels, channels, weight_stride;
  };

  // Target pixels that have the same taps, and so share a product.
  struct Group {
    Offsets taps, targets;
    Offsets sources;  // for each vector of columns and each tap, in the transposed images
    Offsets depth;    // in the weights
  };

  void form_groups(const std::vector<Link>& links, bool forward) {
    std::vector<Offsets> taps(target_.pixels), sources(target_.pixels);
    for (const auto [tap, input, output] : links) {
      taps[forward ? output : input].push_back(tap);
      sources[forward ? output : input].push_back(forward ? input : output);
    }
    for (int64_t pixel = 0; pixel < target_.pixels; ++pixel) {
      auto group = std::ranges::find(groups_, taps[pixel], &Group::taps);
      if (group == groups_.end()) group = groups_.insert(group, {taps[pixel], {}, {}, {}});
      group->targets.push_back(pixel);
      for (int64_t lane = 0; lane < lanes_; lane += kLanes<T>) {
        for (const int64_t source : sources[pixel])
          group->sources.push_back(source * block_ * lanes_ + lane);
      }
    }
    for (Group& group : groups_) {
      for (int64_t channel = 0; channel < block_; ++channel) {
        for (const int64_t tap : group.taps)
          group.depth.push_back(channel * source_.weight_stride + tap);
      }
    }
  }

  // Makes each group's packed right factor.
  void gather(const T* x, Range images, Range channels, T* transposed, T* to) const {
    const int64_t count = channels.end - channels.begin, size = source_.pixels * source_.channels;
    if (images.end - images.begin < lanes_)
      std::fill_n(transposed, source_.pixels * block_ * lanes_, T{});
    for (int64_t pixel = 0; pixel < source_.pixels; ++pixel) {
      copy_rows<T>({x + images.begin * size + pixel * source_.channels + channels.begin, 1, size},
                   count, images.end - images.begin, transposed + pixel * block_ * lanes_, lanes_);
    }
    for (const Group& group : groups_) {
      const int64_t taps = std::ssize(group.taps);
      for_each_panel<T>(std::ssize(group.targets) * lanes_, [&](int64_t column, int64_t width) {
        const int64_t* sources = group.sources.data() + column / kLanes<T> * taps;
        const int64_t end = width / kLanes<T> * taps;
        for (const T* from = transposed; from != transposed + count * lanes_; from += lanes_) {
          for (int64_t tap = 0; tap < taps; ++tap) {
            for (int64_t i = tap; i < end; i += taps, to += kLanes<T>)
              store(to, load(from + sources[i]));
          }
        }
      });
    }
  }

  void add_products(const T* w, Range rows, Range channels, const T* windows, T* sums) const {
    const int64_t count = channels.end - channels.begin;
    for (int64_t row = rows.begin; row < rows.end; row += kRows) {
      const int64_t height = std::min(kRows, rows.end - row);
      const auto extent = [&](const Group& group) {
        return Extent{height, std::ssize(group.targets) * lanes_, std::ssize(group.taps) * count};
      };
      Lookahead next = row + kRows < rows.end ? look_at(w, {row + kRows, rows.end}, channels.begin)
                                              : look_at(w, rows, channels.end);
      int64_t tiles = 0;
      for (const Group& group : groups_) tiles += tile_count<T>(extent(group));
      next.pace(tiles);
      const T* panels = windows;
      T* out = sums + (row - rows.begin) * sum_pitch_;
      for (const Group& group : groups_) {
        const Extent size = extent(group);
        multiply<T>({weights_at(w, row, channels.begin), weight_rows_.data(), group.depth.data()},
                    Right<T>::packed(panels, size.depth),
                    {out, sum_rows_.data(), {.addend = channels.begin ? out : nullptr}}, size,
                    &next);
        panels += size.columns * size.depth, out += size.columns;
      }
    }
  }

  const T* weights_at(const T* w, int64_t row, int64_t channel) const {
    return w + row * target_.weight_stride + channel * source_.weight_stride;
  }

  // The block of weights that starts at the first of these rows, and at this channel.
  Lookahead look_at(const T* w, Range rows, int64_t channel) const {
    Lookahead next;
    if (channel == source_.channels) return next;
    int64_t outer = std::min(kRows, rows.end - rows.begin),
            inner = std::min(block_, source_.channels - channel);
    if (source_.weight_stride > target_.weight_stride) std::swap(outer, inner);
    next.add(weights_at(w, rows.begin, channel), inner * taps_, outer,
             std::max(source_.weight_stride, target_.weight_stride));
    return next;
  }

  void write(const T* sums, Range images, Range rows, T* y, const Epilogue<T> epilogue) const {
    for (const Group& group : groups_) {
      for (const int64_t pixel : group.targets) {
        for (int64_t image = images.begin; image < images.end; image += kLanes<T>) {
          for_each_vector<T>(rows.end - rows.begin, [&](int64_t row, int height) {
            Vec<T> square[kLanes<T>];
            LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
              square[i] = i < height ? load(sums + (row + i) * sum_pitch_ + image - images.begin)
                                     : Vec<T>{};
            }
            transpose<T>(square);
            for (int64_t i = 0; i < std::min<int64_t>(kLanes<T>, images.end - image); ++i) {
              epilogue.write(y, ((image + i) * target_.pixels + pixel) * target_.channels,
                             rows.begin + row, square[i], height);
            }
          });
        }
        sums += lanes_;
      }
    }
  }

  const bool relu_;
  int threads_;
  Side source_, target_;
  int64_t images_, taps_, sum_pitch_;
  int64_t lanes_, block_;  // images, and source channels, at a time
  std::vector<Group> groups_;
  Offsets weight_rows_, sum_rows_;
  ScratchPlan scratch_;
  Buffer<T> transposed_, windows_, sums_;
};

// For each tap, dy transposed [filters, pixels] times x [pixels, channels], over the pixels that it
// links. A block of all the taps' products is then interleaved into the weights' layout.
template <class T>
class SmallImageWeightGrad final : public Kernel {
 public:
  explicit SmallImageWeightGrad(const Spec& spec)
      : g_(spec),
        threads_(threads_for_rows<T>(g_, g_.filters, spec.threads)),
        pixels_(volume(g_.each(&Axis::output))),
        pitch_(odd_lines<T>(divide_up(g_.filters, threads_) + kLanes<T>)),
        x_pixels_(g_.taps()),
        dy_pixels_(g_.taps()) {
    int64_t depth = 0;
    for (const auto [tap, input, output] : g_.links()) {
      for (int64_t image = 0; image < g_.axes[0].input; ++image, ++depth) {
        x_pixels_[tap].push_back((image * pixels_of(g_, &Axis::input) + input) * g_.channels);
        dy_pixels_[tap].push_back((image * pixels_of(g_, &Axis::output) + output) * pitch_);
      }
    }
    // A block of x, packed for every tap, takes a quarter of the second level.
    block_ = even_block(g_.channels,
                        std::min(l2_holds<T>() / 4 / std::max<int64_t>(depth, 1), 8 * kPanel<T>),
                        kPanel<T>);
    filter_rows_ = evenly_spaced(kRowGrain, 1);
    sum_rows_ = evenly_spaced(kRowGrain, g_.taps() * block_);
    gradients_ = scratch_.add<T>(pixels_ * pitch_, threads_);
    panels_ = scratch_.add<T>(depth * block_, threads_);
    sums_ = scratch_.add<T>(kRowGrain * g_.taps() * block_, threads_);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    const T *x = static_cast<const T*>(operands[0]), *dy = static_cast<const T*>(operands[1]);
    parallel(threads_, [&](int thread, int threads) {
      const Range filters = share_of(g_.filters, thread, threads);
      T *gradients = gradients_.in(scratch, thread), *panels = panels_.in(scratch, thread);
      // Rows a power of two apart would compete for a few of the cache's sets.
      copy_rows<T>({dy + filters.begin, g_.filters, 1}, pixels_, filters.end - filters.begin,
                   gradients, pitch_);
      for (int64_t channel = 0; channel < g_.channels; channel += block_) {
        const int64_t width = std::min(block_, g_.channels - channel);
        gather(x + channel, width, panels);
        for (int64_t filter = filters.begin; filter < filters.end; filter += kRowGrain) {
          compute(gradients + filter - filters.begin, std::min(kRowGrain, filters.end - filter),
                  panels, width, sums_.in(scratch, thread),
                  static_cast<T*>(operands[2]) + (filter * g_.channels + channel) * g_.taps());
        }
      }
    });
  }

 private:
  void gather(const T* x, int64_t width, T* to) const {
    for (const Offsets& pixels : x_pixels_) {
      for_each_panel<T>(width, [&](int64_t column, int64_t columns) {
        for (const int64_t pixel : pixels) {
          for_each_vector<T>(columns, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
            store(to, load_lanes(x + pixel + column + c, lanes));
            to += kLanes<T>;
          });
        }
      });
    }
  }

  void compute(const T* gradients, int64_t height, const T* panels, int64_t width, T* sums,
               T* dw) const {
    const int64_t taps = g_.taps(), columns = whole_vectors<T>(width);
    Lookahead next;
    next.add(dw, width * taps, height, g_.channels * taps, Lookahead::Use::write);
    next.pace(taps * tile_count<T>({height, columns, 1}));
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t depth = std::ssize(dy_pixels_[tap]);
      multiply<T>({gradients, filter_rows_.data(), dy_pixels_[tap].data()},
                  Right<T>::packed(panels, depth), {sums + tap * block_, sum_rows_.data()},
                  {height, columns, depth}, &next);
      panels += depth * columns;
    }
    for (int64_t row = 0; row < height; ++row) {
      interleave(sums + sum_rows_[row], block_, taps, width, dw + row * g_.channels * taps);
    }
  }

  const Geometry g_;
  const int threads_;
  const int64_t pixels_, pitch_;               // of dy, and of a thread's copy of it
  std::vector<Offsets> x_pixels_, dy_pixels_;  // for each tap
  int64_t block_;                              // channels at a time
  Offsets filter_rows_, sum_rows_;
  ScratchPlan scratch_;
  Buffer<T> gradients_, panels_, sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_small_image_conv(const Spec& spec) {
  return make_typed<SmallImageConv>(spec);
}

std::unique_ptr<Kernel> make_small_image_weight_grad(const Spec& spec) {
  return make_typed<SmallImageWeightGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
