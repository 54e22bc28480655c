#include "kernels/products/tile.h"

#include "simd/bfloat16.h"

namespace lamina::LAMINA_ISA {
namespace {

// As many rows as the registers hold beside one row of the panel and one broadcast value, but no
// more than eight, since each also takes a general register for its address.
constexpr int tile_height(int vectors) {
  return std::min(8, (kVectorRegisters - vectors - 1) / vectors);
}

// One panel's part of a product.
template <class T>
struct PanelProduct {
  Left<T> a;
  const T* b;
  int64_t b_stride, depth;
  Target<T> out;
  int last_lanes;
  Lookahead* lookahead;
};

template <class T, bool Paired, int Rows, int Vectors>
class Tile {
 public:
  LAMINA_INLINE static void compute(const PanelProduct<T>& p, int64_t row) {
    Sums sums[kSets] = {};
    if (const T* bias = p.out.epilogue.bias) {
      LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vec<T> start = load_lanes(bias + v * kLanes<T>, lanes(p, v));
        LAMINA_UNROLL for (int r = 0; r < Rows; ++r) sums[0][r][v] = start;
      }
    }
    const T* a[Rows];
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) a[r] = opaque(p.a.data + p.a.rows[row + r]);
    const T* b = p.b;
    const int64_t b_stride = p.b_stride;
    const int64_t* k = p.a.depth;
    for (const int64_t* const last = k + p.depth / kStep * kStep; k != last;) {
      const int64_t* end = last;
      if (p.lookahead && p.lookahead->fetch()) end = k + std::min<int64_t>(kStretch, last - k);
      do {
        LAMINA_UNROLL for (int s = 0; s < kStep; ++s, b += b_stride) {
          add_products(sums[s % kSets], a, k[s], b);
        }
      } while ((k += kStep) != end);
    }
    for (; kStep > 1 && k != p.a.depth + p.depth; ++k, b += b_stride)
      add_products(sums[0], a, *k, b);
    LAMINA_UNROLL for (int s = 1; s < kSets; ++s) {
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
        LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) sums[0][r][v] += sums[s][r][v];
      }
    }
    write(p, p.out.rows + row, sums[0]);
  }

 private:
  using Sums = Vec<T>[Rows][Vectors];

  // Two multiply-adds start each cycle and take four, so small tiles keep several sets of sums.
  static constexpr int kSets = Rows * Vectors <= 2 ? 4 : Rows * Vectors <= 5 ? 2 : 1;

  // Unrolling pays only where a step is short, and without spare registers it spills the sums.
  static constexpr int kStep =
      Rows * Vectors <= 12 && (Rows + 1) * Vectors + 1 < kVectorRegisters ? std::max(kSets, 2) : 1;

  LAMINA_INLINE static int lanes(const PanelProduct<T>& p, int v) {
    return v == Vectors - 1 ? p.last_lanes : kLanes<T>;
  }

  LAMINA_INLINE static void add_products(Sums& sums, const T* const* a, int64_t k, const T* b) {
    Vec<T> right[Vectors];
    LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
      right[v] = load(b + v * kLanes<T>);
      if constexpr (Rows > 1) right[v] = in_register(right[v]);
    }
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> left = broadcast(a[r][k]);
      LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
        if constexpr (Paired) {
          sums[r][v] = fma_pairs(left, right[v], sums[r][v]);
        } else {
          sums[r][v] = fma(left, right[v], sums[r][v]);
        }
      }
    }
  }

  LAMINA_INLINE static void write(const PanelProduct<T>& p, const int64_t* rows, Sums& sums) {
    T* const out = p.out.data;
    const auto [bias, addend, gate, rectify] = p.out.epilogue;
    // One copy of the stores for each common epilogue, so that none tests flags per vector. That
    // is slow to compile, so it is only for the tiles that do most of the work.
    constexpr bool kMain = Rows == tile_height(Vectors) && std::is_same_v<T, float>;
    const auto write_all = [&](const Epilogue<T> epilogue, int last_lanes) LAMINA_INLINE_LAMBDA {
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
        const int64_t row = rows[r];
        LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
          epilogue.write(out, row, v * kLanes<T>, sums[r][v],
                         v == Vectors - 1 ? last_lanes : kLanes<T>);
        }
      }
    };
    if (!kMain || gate || (addend && rectify)) {
      write_all({nullptr, addend, gate, rectify}, p.last_lanes);
    } else if (addend && p.out.has_slack) {
      // The panel's padding gives NaN, and not zero, against an infinity.
      const Mask<T> real = lane_numbers<Mask<T>>() < p.last_lanes;
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) sums[r][Vectors - 1] =
          real ? sums[r][Vectors - 1] : Vec<T>{};
      write_all({.addend = addend}, kLanes<T>);
    } else if (addend) {
      write_all({.addend = addend}, p.last_lanes);
    } else if (rectify) {
      write_all({.relu = true}, p.last_lanes);
    } else {
      write_all({}, p.last_lanes);
    }
  }
};

// Rows [row, end) in tiles of `Rows`, and what is left in one lower tile.
template <class T, bool Paired, int Vectors, int Rows = tile_height(Vectors)>
__attribute__((noinline)) void multiply_rows(const PanelProduct<T>& p, int64_t row, int64_t end) {
  for (; row + Rows <= end; row += Rows) Tile<T, Paired, Rows, Vectors>::compute(p, row);
  if (row == end) return;
  [&]<int... Lower>(std::integer_sequence<int, Lower...>) {
    ((end - row == Lower + 1 ? multiply_rows<T, Paired, Vectors, Lower + 1>(p, row, end) : void()),
     ...);
  }(std::make_integer_sequence<int, Rows == tile_height(Vectors) ? Rows - 1 : 0>{});
}

template <class T, bool Paired, int Vectors = kPanelVectors + 1>
LAMINA_INLINE void multiply_panel(const PanelProduct<T>& p, int64_t vectors, int64_t row,
                                  int64_t end) {
  if (vectors == Vectors) return multiply_rows<T, Paired, Vectors>(p, row, end);
  if constexpr (Vectors > 1) multiply_panel<T, Paired, Vectors - 1>(p, vectors, row, end);
}

}  // namespace

template <class T>
void multiply(const Left<T>& a, const Right<T>& b, const Target<T>& out, Extent extent,
              Lookahead* lookahead) {
  // 240 rows of a block of depth fill at most 300 kB in float32: they stay in the second level.
  constexpr int64_t kRowBlock = 10 * kRowGrain;
  const int64_t block =
      extent.depth <= kDepthBlock ? kDepthBlock : even_block(extent.depth, kDepthBlock);
  for (int64_t row = 0, end; row < extent.rows; row = end) {
    end = extent.rows - row < kRowBlock * 3 / 2 ? extent.rows : row + kRowBlock;
    for (int64_t k = 0; k == 0 || k < extent.depth; k += block) {
      const int64_t depth = std::min(block, extent.depth - k);
      const Epilogue<T> epilogue =
          out.epilogue.for_term(k == 0, k + depth == extent.depth, out.data);
      for_each_panel<T>(extent.columns, [&](int64_t column, int64_t width) LAMINA_INLINE_LAMBDA {
        const int64_t vectors = divide_up(width, kLanes<T>);
        const int64_t stride = b.row_stride ? b.row_stride : vectors * kLanes<T>;
        const PanelProduct<T> product{
            {a.data, a.rows, a.depth + k},
            b.data + column * b.column_step + (b.first_row + k) * stride,
            stride,
            depth,
            {out.data + column, out.rows, epilogue.from(0, column), out.has_slack},
            static_cast<int>(width - (vectors - 1) * kLanes<T>),
            lookahead};
        if (b.paired) return multiply_panel<T, kHasPairs<T>>(product, vectors, row, end);
        multiply_panel<T, false>(product, vectors, row, end);
      });
    }
  }
}

template void multiply(const Left<float>&, const Right<float>&, const Target<float>&, Extent,
                       Lookahead*);
template void multiply(const Left<double>&, const Right<double>&, const Target<double>&, Extent,
                       Lookahead*);

}  // namespace lamina::LAMINA_ISA
