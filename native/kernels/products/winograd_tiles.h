// Moves tiles between images and Winograd's domain, where a block of tiles is 36 matrices, one per
// point, with a row for each tile.
#pragma once

#include "kernels/products/epilogue.h"
#include "kernels/products/geometry.h"
#include "kernels/products/lookahead.h"
#include "kernels/products/winograd_transforms.h"

namespace lamina::LAMINA_ISA::winograd {

// The distances between the rows of such matrices, and between the matrices.
struct Planes {
  Planes() = default;
  Planes(int64_t rows, int64_t columns)
      : row(whole_vectors<float>(columns)), plane(odd_lines<float>(rows * row)) {}

  int64_t size() const { return kPoints * plane; }

  int64_t row = 0, plane = 0;
};

// Whether the convolution is two-dimensional, with 3x3 or 5x5 windows, no stride and one group.
bool applies(const Geometry& g);

class Tiles {
 public:
  explicit Tiles(const Geometry& g);

  int64_t count() const { return g_.axes[0].input * down_ * across_; }

  // Adds about as much of an input or of an output as the tiles cover.
  void look_at_input(Lookahead& next, const float* x, Range tiles) const;
  void look_at_output(Lookahead& next, const float* y, Range tiles) const;

  // Each of these works on the given tiles, which are the rows of the matrices.
  void spread_input(const float* x, Range tiles, float* to, Planes planes) const;
  void spread_gradient(const float* dy, Range tiles, Range filters, float* to, Planes planes) const;
  void write_output(const float* from, Planes planes, Range tiles, Range filters, float* y,
                    const Epilogue<float>& epilogue) const;

 private:
  void look_at(Lookahead& next, const float* images, int64_t Axis::* size, int64_t shift,
               int64_t pitch, Range tiles) const;

  // Calls f(index from 0, image, top, left), with the position of each tile's first output.
  template <class F>
  void for_each_tile(Range tiles, const F& f) const;

  template <class Transform>
  void spread(const float* images, int64_t Axis::* size, bool padded, int64_t pitch,
              int64_t channels, Range tiles, float* to, Planes planes) const;

  template <int Step>
  void combine(const float* from, Planes planes, Range tiles, Range filters, float* y,
               const Epilogue<float>& epilogue) const;

  const Geometry g_;
  const int64_t step_;  // outputs along a tile's side
  const Offsets tops_, lefts_;
  const int64_t down_, across_;
  const std::vector<float> zeros_;  // a pixel of padding
};

}  // namespace lamina::LAMINA_ISA::winograd
