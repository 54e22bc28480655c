// Convolution, and its input gradient, by Winograd's method. A thread takes a block of tiles from
// x, through a product for each point, to y, so the transformed tiles never leave its cache.
#include <atomic>
#include <new>

#include "kernels/convolutions/factories.h"
#include "kernels/convolutions/winograd/tiles.h"
#include "kernels/convolutions/winograd/weights.h"
#include "kernels/products/packing_kernel.h"
#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {
namespace {

using namespace winograd;

class WinogradConv final : public PackingKernel<float> {
 public:
  explicit WinogradConv(const Spec& spec)
      : PackingKernel(1),
        backward_(spec.kernel == "conv_input_grad"),
        relu_(spec.flag("relu")),
        g_(Geometry::convolved_by(spec)),
        tiles_(g_),
        sources_(sources_of(spec, g_)),
        weights_(tiles_.planes(1, tiles_.depth() * whole_vectors<float>(g_.filters))),
        threads_(threads_for_products<float>(tiles_.count() * weights_.size(), spec.threads)),
        // With few tiles the weights are most of what is read, so threads divide those.
        column_parts_(2 * tiles_.count() < g_.filters && panel_count<float>(g_.filters) >= threads_
                          ? threads_
                          : 1),
        chunk_(std::min(g_.filters, 4 * kPanel<float>)) {
    // A block's inputs and products take half of the second level, unless it would then be too
    // small to pay for fetching the weights.
    const int64_t fitting = l2_holds<float>() / 2 / (tiles_.points() * (tiles_.depth() + chunk_));
    block_ = even_block(divide_up(tiles_.count(), threads_ / column_parts_),
                        std::max(fitting / 6 * 6, 2 * kRowGrain), 6);
    inputs_ = tiles_.source_planes(block_, sources_);
    products_ = tiles_.planes(block_, std::min(g_.filters, chunk_ + kLanes<float>));
    input_rows_ = evenly_spaced(block_, inputs_.row);
    product_rows_ = evenly_spaced(block_, products_.row);
    depth_ = evenly_spaced(tiles_.depth(), 1);
    input_buffer_ = scratch_.add<float>(inputs_.size(), threads_);
    product_buffer_ = scratch_.add<float>(products_.size(), threads_);
    claim_buffer_ = scratch_.add<Counter>(1, threads_);
    packed_count_ = weights_.size();
    layout_ = {"winograd", {backward_}, false};
  }

  void run(void* const* operands, std::byte* scratch) const override {
    const float* weights = packed_weights(operands, scratch, threads_);
    for (int share = 0; share < threads_; ++share) new (claim_buffer_.in(scratch, share)) Counter;
    // Cores seldom run equally fast, so a thread that is done helps its neighbour. The blocks are
    // the same whoever takes them, and so are the results.
    parallel(threads_, [&](int thread, int threads) {
      convolve(operands, weights, scratch, thread, thread);
      convolve(operands, weights, scratch, thread, (thread + 1) % threads);
    });
  }

 private:
  using Counter = std::atomic<int64_t>;

  // Takes blocks of a share, in this thread's buffers, until none is left.
  void convolve(void* const* operands, const float* weights, std::byte* scratch, int thread,
                int share) const {
    float *inputs = input_buffer_.in(scratch, thread),
          *products = product_buffer_.in(scratch, thread);
    const Range tiles = share_of(tiles_.count(), share / column_parts_, threads_ / column_parts_);
    const Range columns = column_share<float>(g_.filters, share % column_parts_, column_parts_);
    Counter& claimed = *std::launder(claim_buffer_.in(scratch, share));
    for (int64_t tile; (tile = tiles.begin + claimed.fetch_add(block_)) < tiles.end;) {
      const Range block{tile, std::min(tile + block_, tiles.end)};
      tiles_.spread_sources(operands, sources_, block, inputs, inputs_);
      const Range following{block.end, std::min(block.end + block_, tiles.end)};
      const Range y = tiles_.output_under(block);
      for (int64_t column = columns.begin, width; column < columns.end; column += width) {
        width = next_block<float>(columns.end - column, chunk_);
        const Extent extent{block.end - tile, whole_vectors<float>(width), tiles_.depth()};
        for (int point = 0; point < tiles_.points(); ++point) {
          const float* panels = weights + point * weights_.plane + column * extent.depth;
          Lookahead next;
          if (weights_.streamed() && point + 1 < tiles_.points()) {
            next.add(panels + weights_.plane, extent.columns * extent.depth);
          }
          if (width == g_.filters) {
            tiles_.look_at_share(next, operands[2], y, point, Lookahead::Use::write);
            for (const int operand : {4, 5})
              tiles_.look_at_share(next, operands[operand], y, point);
            tiles_.look_at_input(next, operands, sources_, following, point);
          }
          next.pace(tile_count<float>(extent));
          multiply<float>({inputs + point * inputs_.plane, input_rows_.data(), depth_.data()},
                          Right<float>::packed(panels, extent.depth),
                          {products + point * products_.plane, product_rows_.data()}, extent,
                          &next);
        }
        tiles_.write_output(products, products_, block, {column, column + width},
                            static_cast<float*>(operands[2]), Epilogue<float>::of(operands, relu_));
      }
    }
  }

  void pack_weights(const float* w, float* packed, int thread, int threads) const override {
    const Range columns = column_share<float>(g_.filters, thread, threads);
    for_each_panel<float>(columns.end - columns.begin, [&](int64_t column, int64_t width) {
      const int64_t first = columns.begin + column;
      spread_weights(g_, backward_, w, {0, g_.channels}, {first, first + width},
                     packed + first * tiles_.depth(), weights_.plane);
    });
  }

  const bool backward_, relu_;
  const Geometry g_;
  const Tiles tiles_;
  const std::vector<Source> sources_;
  const Planes weights_;
  const int threads_, column_parts_;
  const int64_t chunk_;  // filters at a time
  int64_t block_;        // tiles at a time
  Planes inputs_, products_;
  Offsets input_rows_, product_rows_, depth_;
  Buffer<float> input_buffer_, product_buffer_;
  Buffer<Counter> claim_buffer_;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_conv(const Spec& spec) {
  return std::make_unique<WinogradConv>(spec);
}

}  // namespace lamina::LAMINA_ISA
