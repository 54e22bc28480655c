// The weight gradient by Winograd's method: dw = G' [sum over tiles of (B' x B) * (A dy A')] G.
#include "kernels/convolutions/factories.h"
#include "kernels/convolutions/winograd/tiles.h"
#include "kernels/convolutions/winograd/weights.h"
#include "kernels/products/tile.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

using namespace winograd;

class WinogradWeightGrad final : public Kernel {
 public:
  explicit WinogradWeightGrad(const Spec& spec)
      : g_(spec),
        tiles_(g_),
        sources_(sources_of(spec, g_)),
        threads_(threads_for_products<float>(
            tiles_.count() * tiles_.points() * g_.channels * g_.filters, spec.threads)) {
    // Threads divide the tiles while each has enough to pay for a copy of the sums, which also
    // bounds those copies by the size of x. The rest divide the filters.
    tile_parts_ = threads_;
    while (tile_parts_ > 1 &&
           (threads_ % tile_parts_ != 0 || tiles_.count() < tile_parts_ * 2 * g_.filters))
      --tile_parts_;
    const int64_t width = widest_share<float>(g_.filters, threads_ / tile_parts_);
    // The tiles are the depth of these products, and all the sums are read and written per block.
    const int64_t fitting = l2_holds<float>() / 2 / (tiles_.points() * (g_.channels + width));
    block_ = even_block(divide_up(tiles_.count(), tile_parts_), std::max<int64_t>(fitting, 48));
    inputs_ = tiles_.source_planes(block_, sources_), gradients_ = tiles_.planes(block_, width);
    sums_ = tiles_.planes(g_.channels, width);
    input_rows_ = evenly_spaced(g_.channels, 1);
    sum_rows_ = evenly_spaced(g_.channels, sums_.row);
    depth_ = evenly_spaced(block_, inputs_.row);
    input_buffer_ = scratch_.add<float>(inputs_.size(), threads_);
    gradient_buffer_ = scratch_.add<float>(gradients_.size(), threads_);
    sum_buffer_ = scratch_.add<float>(sums_.size(), threads_);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int) {
      sum_tiles(operands, scratch, thread);
      // Each thread makes taps of its own sums, so that the others have less to fetch from it.
      const Range filters = filters_of(thread);
      for (const int64_t row : sum_rows_) {
        combine_taps(g_, sum_buffer_.in(scratch, thread) + row,
                     whole_vectors<float>(filters.end - filters.begin), sums_.plane);
      }
    });
    parallel(threads_, [&](int thread, int) {
      write_total(scratch, thread, static_cast<float*>(operands[2]));
    });
  }

 private:
  Range filters_of(int thread) const {
    return column_share<float>(g_.filters, thread / tile_parts_, threads_ / tile_parts_);
  }

  void sum_tiles(void* const* operands, std::byte* scratch, int thread) const {
    const float* dy = static_cast<const float*>(operands[1]);
    float *inputs = input_buffer_.in(scratch, thread),
          *gradients = gradient_buffer_.in(scratch, thread);
    const Range tiles = share_of(tiles_.count(), thread % tile_parts_, tile_parts_),
                filters = filters_of(thread);
    if (filters.begin == filters.end) return;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += block_) {
      const Range block{tile, std::min(tile + block_, tiles.end)};
      tiles_.spread_sources(operands, sources_, block, inputs, inputs_);
      tiles_.spread_gradient(dy, block, filters, gradients, gradients_);
      const Extent extent{g_.channels, whole_vectors<float>(filters.end - filters.begin),
                          block.end - tile};
      const Range following{block.end, std::min(block.end + block_, tiles.end)};
      const Range next_dy = tiles_.output_under(following);
      for (int point = 0; point < tiles_.points(); ++point) {
        float* sums = sum_buffer_.in(scratch, thread) + point * sums_.plane;
        Lookahead next;
        if ((sums_.streamed() || tile == tiles.begin) && point + 1 < tiles_.points()) {
          next.add(sums + sums_.plane, sums_.plane, 1, 0, Lookahead::Use::write);
        }
        tiles_.look_at_input(next, operands, sources_, following, point);
        if (tile_parts_ == threads_) tiles_.look_at_share(next, dy, next_dy, point);
        next.pace(tile_count<float>(extent));
        multiply<float>(
            {inputs + point * inputs_.plane, input_rows_.data(), depth_.data()},
            Right<float>::in_place(gradients + point * gradients_.plane, gradients_.row),
            {sums, sum_rows_.data(), {.addend = tile == tiles.begin ? nullptr : sums}}, extent,
            &next);
      }
    }
  }

  // Adds the taps of the threads that share this one's filters, for its part of the channels.
  void write_total(std::byte* scratch, int thread, float* dw) const {
    const Range channels = share_of(g_.channels, thread % tile_parts_, tile_parts_),
                filters = filters_of(thread);
    const int first_thread = thread - thread % tile_parts_;
    const int64_t taps = g_.taps();
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (int64_t filter = filters.begin; filter < filters.end; filter += kLanes<float>) {
        for (int64_t tap = 0; tap < taps; tap += kLanes<float>) {
          const int height = static_cast<int>(std::min<int64_t>(kLanes<float>, taps - tap));
          Floats square[kLanes<float>] = {};
          for (int part = 0; part < tile_parts_; ++part) {
            const float* sums = sum_buffer_.in(scratch, first_thread + part) + tap * sums_.plane +
                                channel * sums_.row + filter - filters.begin;
            LAMINA_UNROLL for (int i = 0; i < kLanes<float>; ++i) {
              if (i < height) square[i] += load(sums + i * sums_.plane);
            }
          }
          transpose<float>(square);
          for (int64_t i = 0; i < std::min<int64_t>(kLanes<float>, filters.end - filter); ++i) {
            store_lanes(dw + ((filter + i) * g_.channels + channel) * taps + tap, square[i],
                        height);
          }
        }
      }
    }
  }

  const Geometry g_;
  const Tiles tiles_;
  const std::vector<Source> sources_;
  const int threads_;
  int tile_parts_;
  int64_t block_;  // tiles at a time
  Planes inputs_, gradients_, sums_;
  Offsets input_rows_, sum_rows_, depth_;
  ScratchPlan scratch_;
  Buffer<float> input_buffer_, gradient_buffer_, sum_buffer_;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_weight_grad(const Spec& spec) {
  return std::make_unique<WinogradWeightGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
