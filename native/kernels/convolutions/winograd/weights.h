// Moves weights between their taps and Winograd's points. Either is a plane for each tap or point.
#pragma once

#include "kernels/convolutions/geometry.h"

namespace lamina::LAMINA_ISA::winograd {

// Writes one packed panel in each plane: a row for each piece and each of these channels, and a
// column for each of these filters. Given `backward`, `g` is the reverse of the convolution that
// `w` belongs to.
void spread_weights(const Geometry& g, bool backward, const float* w, Range channels, Range filters,
                    float* panel, int64_t plane);

// Turns `count` elements of each point's plane, a whole number of vectors, into taps, in place.
void combine_taps(const Geometry& g, float* sums, int64_t count, int64_t plane);

}  // namespace lamina::LAMINA_ISA::winograd
