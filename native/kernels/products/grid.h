// How threads share a matrix product.
#pragma once

#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {

// Into how many parts each axis is cut. A thread takes one part of each.
struct Grid {
  int items = 1, rows = 1, columns = 1, depth = 1;

  int threads() const { return items * rows * columns * depth; }
};

// `items` products of one extent, and which of the factors lie column after column.
struct Products {
  int64_t items;
  Extent extent;
  bool a_transposed, b_transposed;
};

// The most that one thread of the grid multiplies, for each of its items.
template <class T>
Extent largest_part(Extent whole, Grid grid) {
  return {divide_up(whole.rows, grid.rows), widest_share<T>(whole.columns, grid.columns),
          std::min(whole.depth, whole_vectors<T>(divide_up(whole.depth, grid.depth)))};
}

// A thread's time, counted in multiply-adds of single numbers.
template <class T>
double grid_cost(const Products& products, Grid grid) {
  // Every kernel shares a tensor out along its outermost axis. So a thread finds its own part of
  // that axis in its own caches, and the rest in other cores', from where it comes far more slowly.
  constexpr double kOwn = 4, kForeign = 16, kMeeting = 200'000;
  const auto per_element = [&](int outer_parts) {
    const double own = 1.0 * outer_parts * grid.items / grid.threads();
    return own * kOwn + (1 - own) * kForeign;
  };
  const Extent part = largest_part<T>(products.extent, grid);
  const double m = part.rows, n = part.columns, k = part.depth;
  double cost = m * whole_vectors<T>(part.columns) * k + m * n * per_element(grid.rows) +
                m * k * per_element(products.a_transposed ? grid.depth : grid.rows) +
                k * n * per_element(products.b_transposed ? grid.columns : grid.depth);
  if (grid.depth > 1) cost += m * n * 2 * kOwn + kMeeting;
  return cost * divide_up(products.items, grid.items);
}

// The quickest grid of at most `limit` threads.
template <class T>
Grid choose_grid(const Products& products, int limit) {
  const auto [m, n, k] = products.extent;
  // However few the rows and however shallow the sums, b must be read and the result written.
  const int64_t work = products.items * std::max<int64_t>(m, 6) * whole_vectors<T>(n) * (k + 4);
  const int threads = threads_for_products<T>(work, limit);
  // Each part of the depth has a result of its own, which must stay cached until they are added.
  const bool cuts_depth = products.items == 1 && m * n <= l2_holds<T>();
  const int64_t most_depth = cuts_depth ? std::max<int64_t>(k / (4 * kLanes<T>), 1) : 1;
  Grid best{.items = threads};
  for (int depth = 1; depth <= std::min<int64_t>(threads, most_depth); ++depth) {
    for (int columns = 1; depth * columns <= threads; ++columns) {
      for (int rows = 1; depth * columns * rows <= threads; ++rows) {
        const Grid grid{threads / (depth * columns * rows), rows, columns, depth};
        if (grid.threads() != threads || (depth > 1 && grid.items > 1)) continue;
        if (grid_cost<T>(products, grid) < grid_cost<T>(products, best)) best = grid;
      }
    }
  }
  best.items = static_cast<int>(std::clamp<int64_t>(products.items, 1, best.items));
  return best;
}

}  // namespace lamina::LAMINA_ISA
