// Winograd's method for few tiles and large weights that change between runs. Transformed, such
// weights are four times as large and are used only a few times. So here it is the tiles that are
// all transformed first, and the weights that pass through the cache a block at a time.
#include "kernels/convolutions/factories.h"
#include "kernels/convolutions/interleave.h"
#include "kernels/convolutions/winograd/tiles.h"
#include "kernels/convolutions/winograd/weights.h"
#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {
namespace {

using namespace winograd;

// All the tiles of a tensor, with separate planes for each block of its channels.
struct Blocks {
  Blocks(const Tiles& tiles, int64_t channels, int64_t width, ScratchPlan& scratch)
      : channels(channels),
        width(width),
        count(divide_up(channels, width)),
        planes(tiles.planes(tiles.count(), width)),
        buffer(scratch.add<float>(planes.size(), count)) {}

  Range operator[](int64_t block) const {
    return {block * width, std::min((block + 1) * width, channels)};
  }

  const int64_t channels, width, count;
  const Planes planes;
  const Buffer<float> buffer;
};

int threads_for_tiles(const Geometry& g, const Tiles& tiles, int limit) {
  return threads_for_products<float>(tiles.count() * tiles.points() * g.channels * g.filters,
                                     limit);
}

// Each thread transforms its share of the tiles, whose pixels it is likely to hold.
void spread_all(const Tiles& tiles, auto spread, const void* images, const Blocks& to,
                std::byte* scratch, int thread, int threads) {
  const Range share = share_of(tiles.count(), thread, threads);
  for (int64_t i = 0; i < to.count; ++i) {
    (tiles.*spread)(static_cast<const float*>(images), share, to[i],
                    to.buffer.in(scratch, i) + share.begin * to.planes.row, to.planes);
  }
}

class FewTilesConv final : public Kernel {
 public:
  explicit FewTilesConv(const Spec& spec)
      : backward_(spec.kernel == "conv_input_grad"),
        relu_(spec.flag("relu")),
        g_(Geometry::convolved_by(spec)),
        tiles_(g_),
        threads_(threads_for_tiles(g_, tiles_, spec.threads)),
        // A block of weights takes a third of the second level.
        inputs_(tiles_, g_.channels,
                even_block(g_.channels,
                           std::max<int64_t>(
                               l2_holds<float>() / 3 / (tiles_.points() * kPanel<float>), 32),
                           kLanes<float>),
                scratch_),
        weights_(tiles_.planes(inputs_.width, kPanel<float> + kLanes<float>)),
        products_(tiles_.planes(
            tiles_.count(),
            g_.filters % kPanel<float> ? kPanel<float> + kLanes<float> : kPanel<float>)),
        input_rows_(evenly_spaced(tiles_.count(), inputs_.planes.row)),
        product_rows_(evenly_spaced(tiles_.count(), products_.row)),
        depth_(evenly_spaced(inputs_.width, 1)),
        weight_buffer_(scratch_.add<float>(weights_.size(), threads_)),
        product_buffer_(scratch_.add<float>(products_.size(), threads_)) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int threads) {
      spread_all(tiles_, &Tiles::spread_input, operands[0], inputs_, scratch, thread, threads);
    });
    parallel(threads_, [&](int thread, int threads) {
      const Range share = column_share<float>(g_.filters, thread, threads);
      for_each_panel<float>(share.end - share.begin, [&](int64_t column, int64_t width) {
        const Range filters{share.begin + column, share.begin + column + width};
        for (int64_t block = 0; block < inputs_.count; ++block) {
          add_products(static_cast<const float*>(operands[1]), block, filters, scratch, thread);
        }
        tiles_.write_output(product_buffer_.in(scratch, thread), products_, {0, tiles_.count()},
                            filters, static_cast<float*>(operands[2]),
                            Epilogue<float>::of(operands, relu_));
      });
    });
  }

 private:
  void add_products(const float* w, int64_t block, Range filters, std::byte* scratch,
                    int thread) const {
    const Range channels = inputs_[block];
    float* weights = weight_buffer_.in(scratch, thread);
    spread_weights(g_, backward_, w, channels, filters, weights, weights_.plane);
    const Extent extent{tiles_.count(), whole_vectors<float>(filters.end - filters.begin),
                        channels.end - channels.begin};
    Lookahead next =
        block + 1 < inputs_.count
            ? look_at(w, inputs_[block + 1], filters)
            : look_at(w, inputs_[0],
                      {filters.end, std::min(filters.end + kPanel<float>, g_.filters)});
    next.pace(tiles_.points() * tile_count<float>(extent));
    for (int point = 0; point < tiles_.points(); ++point) {
      float* out = product_buffer_.in(scratch, thread) + point * products_.plane;
      multiply<float>({inputs_.buffer.in(scratch, block) + point * inputs_.planes.plane,
                       input_rows_.data(), depth_.data()},
                      Right<float>::packed(weights + point * weights_.plane, extent.depth),
                      {out, product_rows_.data(), {.addend = block ? out : nullptr}}, extent,
                      &next);
    }
  }

  Lookahead look_at(const float* w, Range channels, Range filters) const {
    Lookahead next;
    if (filters.begin == filters.end) return next;
    const Range outer = backward_ ? channels : filters, inner = backward_ ? filters : channels;
    const int64_t stride = (backward_ ? g_.filters : g_.channels) * g_.taps();
    next.add(w + outer.begin * stride + inner.begin * g_.taps(),
             (inner.end - inner.begin) * g_.taps(), outer.end - outer.begin, stride);
    return next;
  }

  const bool backward_, relu_;
  const Geometry g_;
  const Tiles tiles_;
  const int threads_;
  ScratchPlan scratch_;
  const Blocks inputs_;
  const Planes weights_, products_;
  const Offsets input_rows_, product_rows_, depth_;
  const Buffer<float> weight_buffer_, product_buffer_;
};

// A block of filters and a panel of channels are summed over all the tiles, and written at once.
class FewTilesWeightGrad final : public Kernel {
 public:
  explicit FewTilesWeightGrad(const Spec& spec)
      : g_(spec),
        tiles_(g_),
        threads_(threads_for_tiles(g_, tiles_, spec.threads)),
        inputs_(tiles_, g_.channels, kPanel<float>, scratch_),
        gradients_(tiles_, g_.filters, 2 * kRowGrain, scratch_),
        sums_(tiles_.planes(gradients_.width, inputs_.width)),
        gradient_rows_(evenly_spaced(gradients_.width, 1)),
        sum_rows_(evenly_spaced(gradients_.width, sums_.row)),
        depth_(evenly_spaced(tiles_.count(), gradients_.planes.row)),
        sum_buffer_(scratch_.add<float>(sums_.size(), threads_)) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int threads) {
      spread_all(tiles_, &Tiles::spread_input, operands[0], inputs_, scratch, thread, threads);
      spread_all(tiles_, &Tiles::spread_gradient, operands[1], gradients_, scratch, thread,
                 threads);
    });
    parallel(threads_, [&](int thread, int threads) {
      // Shares are counted in filters times panels, so that a narrow last block weighs less.
      const Range share = share_of(g_.filters * inputs_.count, thread, threads);
      for (int64_t block = 0, done = 0; block < gradients_.count; ++block) {
        for (int64_t panel = 0; panel < inputs_.count; ++panel) {
          if (done >= share.begin && done < share.end)
            compute(block, panel, static_cast<float*>(operands[2]), scratch, thread);
          done += gradients_[block].end - gradients_[block].begin;
        }
      }
    });
  }

 private:
  void compute(int64_t block, int64_t panel, float* dw, std::byte* scratch, int thread) const {
    const Range filters = gradients_[block], channels = inputs_[panel];
    const int64_t taps = g_.taps(), width = channels.end - channels.begin;
    const Extent extent{filters.end - filters.begin, whole_vectors<float>(width), tiles_.count()};
    float* sums = sum_buffer_.in(scratch, thread);
    dw += (filters.begin * g_.channels + channels.begin) * taps;
    Lookahead next;
    next.add(dw, width * taps, extent.rows, g_.channels * taps, Lookahead::Use::write);
    next.pace(tiles_.points() * tile_count<float>(extent));
    for (int point = 0; point < tiles_.points(); ++point) {
      multiply<float>(
          {gradients_.buffer.in(scratch, block) + point * gradients_.planes.plane,
           gradient_rows_.data(), depth_.data()},
          Right<float>::in_place(inputs_.buffer.in(scratch, panel) + point * inputs_.planes.plane,
                                 inputs_.planes.row),
          {sums + point * sums_.plane, sum_rows_.data()}, extent, &next);
    }
    for (int64_t row = 0; row < extent.rows; ++row, sums += sums_.row) {
      combine_taps(g_, sums, extent.columns, sums_.plane);
      interleave(sums, sums_.plane, taps, width, dw + row * g_.channels * taps);
    }
  }

  const Geometry g_;
  const Tiles tiles_;
  const int threads_;
  ScratchPlan scratch_;
  const Blocks inputs_, gradients_;
  const Planes sums_;
  const Offsets gradient_rows_, sum_rows_, depth_;
  const Buffer<float> sum_buffer_;
};

}  // namespace

std::unique_ptr<Kernel> make_few_tiles(const Spec& spec) {
  if (spec.kernel == "conv_weight_grad") return std::make_unique<FewTilesWeightGrad>(spec);
  return std::make_unique<FewTilesConv>(spec);
}

}  // namespace lamina::LAMINA_ISA
