// A product of few rows by packed weights that come from memory, and not from a core's caches.
// The weights are read once, from first to last, and every step of a tile fetches a little of what
// comes next. So memory and the multipliers are busy at the same time. Up to three rows wait only
// for memory, which gives a core several distant runs half as fast again as it gives one.
#pragma once

#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {

// With more rows than this, a block's lookahead keeps up.
inline constexpr int64_t kFewRows = 2 * kRowGrain;

// Like `multiply`, for a packed b that holds no pairs. The rows of a must be contiguous, and
// `a.depth` needs only as many offsets as a block is deep.
template <class T>
void multiply_few_rows(const Left<T>& a, const Right<T>& b, const Target<T>& out, Extent extent,
                       int64_t block_depth);

}  // namespace lamina::LAMINA_ISA
