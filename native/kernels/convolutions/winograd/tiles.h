// Moves tiles between images and Winograd's domain, where a block of tiles is 36 or 6 matrices, one
// per point, with a row for each tile.
#pragma once

#include <span>

#include "kernels/convolutions/geometry.h"
#include "kernels/convolutions/winograd/transforms.h"
#include "kernels/products/epilogue.h"
#include "kernels/products/lookahead.h"

namespace lamina::LAMINA_ISA::winograd {

// The distances between the rows of such matrices, and between the matrices.
struct Planes {
  int64_t size() const { return points * plane; }

  // Whether they are too large to stay in the second level beside a block of tiles.
  bool streamed() const { return size() > l2_holds<float>() / 2; }

  int64_t points = 0, row = 0, plane = 0;
};

// Whether the convolution has square or flat windows 3, 5 or 7 wide, no stride and one group.
bool applies(const Geometry& g);

// One of the tensors whose channels, side by side, are the input.
struct Source {
  int64_t operand, channels;
  int64_t doublings;  // of its height and width
};

// As the entry "sources" gives them.
std::vector<Source> sources_of(const Spec& spec, const Geometry& g);

class Tiles {
 public:
  explicit Tiles(const Geometry& g);

  int64_t count() const { return g_.axes[0].input * down_ * across_; }

  int points() const { return g_.axes[2].kernel == 1 ? kSide : kSide * kSide; }

  // Each piece of the window brings the channels again.
  int64_t depth() const {
    return pieces_along(g_.axes[2].kernel) * pieces_along(g_.axes[3].kernel) * g_.channels;
  }

  Planes planes(int64_t rows, int64_t columns) const;

  // With room for `spread_sources`, which writes whole vectors.
  Planes source_planes(int64_t rows, std::span<const Source> sources) const;

  // Adds one point's share of `elements`, so that all of them arrive during a block's products.
  void look_at_share(Lookahead& next, const void* images, Range elements, int point,
                     Lookahead::Use use = Lookahead::Use::read) const {
    if (!images) return;
    const auto [begin, end] = share_of(elements.end - elements.begin, point, points());
    next.add(static_cast<const float*>(images) + elements.begin + begin, end - begin, 1, 0, use);
  }

  // The same for the input under some tiles.
  void look_at_input(Lookahead& next, void* const* operands, std::span<const Source> sources,
                     Range tiles, int point) const;

  // About the elements of an output that the tiles cover.
  Range output_under(Range tiles) const;

  // Each of these works on the given tiles, which are the rows of the matrices.
  void spread_sources(void* const* operands, std::span<const Source> sources, Range tiles,
                      float* to, Planes planes) const;
  void spread_input(const float* x, Range tiles, Range channels, float* to, Planes planes) const;
  void spread_gradient(const float* dy, Range tiles, Range filters, float* to, Planes planes) const;
  void write_output(const float* from, Planes planes, Range tiles, Range filters, float* y,
                    const Epilogue<float>& epilogue) const;

 private:
  // Some channels of a tensor, and where its pixels lie from the corners of the tiles.
  struct Images {
    const float* data;
    int64_t height, width, pitch, channels;
    int64_t top = 0, left = 0, doublings = 0;
  };

  void spread_piece(const Images& images, Range tiles, float* to, Planes planes) const;

  Range under(Range tiles, int64_t Axis::* size, int64_t shift, int64_t pitch) const;

  // Calls f(index from 0, image, top, left), with the position of each tile's first output.
  template <class F>
  void for_each_tile(Range tiles, const F& f) const;

  template <class Down, class Across>
  void spread(const Images& images, Range tiles, float* to, Planes planes) const;

  template <bool Flat, int Step>
  void combine(const float* from, Planes planes, Range tiles, Range filters, float* y,
               const Epilogue<float>& epilogue) const;

  const Geometry g_;
  const int64_t step_;  // outputs down a tile
  const Offsets tops_, lefts_;
  const int64_t down_, across_;
  const std::vector<float> zeros_;  // a pixel of padding
};

}  // namespace lamina::LAMINA_ISA::winograd
