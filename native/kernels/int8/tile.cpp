#include "kernels/int8/tile.h"

#include "platform.h"
#include "simd/bytes.h"

namespace lamina::LAMINA_ISA {
namespace {

constexpr int kWidth = kLanes<float>, kPanelVectors = kPanelColumns / kWidth;

// The panels of a tile. Few rows wait for memory, which gives several distant runs faster than one.
constexpr int panels_for(int rows) {
  const int vectors = rows == 1 ? 8 : rows == 2 || kVectorRegisters == 32 ? 4 : 2;
  return std::clamp(vectors / kPanelVectors, 1, 4);
}

struct Tile {
  int64_t row, panel, gap;  // its panels are `gap` apart
  int64_t end;              // of the columns
  int64_t ahead, pace;      // in bytes: what to fetch from past a panel's start, and for each word
};

template <bool Dots, int Rows, int Panels>
void multiply_tile(const IntegerProduct& product, const Tile& tile) {
  constexpr int kVectors = Panels * kPanelVectors;
  const IntegerRows left = product.left.from(tile.row);
  const int64_t words = left.words, stride = IntegerRows::stride_for(words);
  const int64_t gap = tile.gap * words * kPanelColumns;
  const uint32_t* const panels = product.weights + tile.panel * words * kPanelColumns;
  const auto weights = [gap](const uint32_t* at, int v) LAMINA_INLINE_LAMBDA {
    const Lanes stored = load(at + v / kPanelVectors * gap + v % kPanelVectors * kWidth);
    return kSignedBytes<Dots> ? stored ^ 0x80808080u : stored;
  };

  Lanes sums[Rows][kVectors] = {};
  const uint32_t* w = panels;
  uintptr_t soon = reinterpret_cast<uintptr_t>(w) + tile.ahead;
  const int64_t pace = tile.pace;
  for (const uint32_t *a = left.planes, *const end = a + words; a != end; ++a) {
    LAMINA_UNROLL for (int p = 0; p < Panels; ++p)
        __builtin_prefetch(reinterpret_cast<const void*>(soon + p * gap * sizeof(*w)));
    Lanes right[kVectors];
    LAMINA_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = weights(w, v);
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Lanes x = broadcast(a[r * stride]);
      LAMINA_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          dot_bytes<Dots>(x, right[v], sums[r][v]);
    }
    w += kPanelColumns, soon += pace;
  }

  // The high digits come last, when the weights that they pick out are in the cache.
  Mask<float> done[Rows][kVectors];
  LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
    const uint32_t excess = kSignedBytes<Dots> ? 0 : 128 * left.headers[r].total;
    LAMINA_UNROLL for (int v = 0; v < kVectors; ++v) done[r][v] = Mask<float>(sums[r][v] - excess);
  }
  for (int r = 0; r < Rows; ++r) {
    const int32_t outliers = left.headers[r].outliers;
    if (outliers == 0) continue;
    const uint32_t* const high = left.planes + r * stride + words;
    Lanes more[kVectors] = {};
    for (int32_t i = 0; i < outliers; ++i) {
      const uint32_t* const from = panels + int64_t{high[words + i]} * kPanelColumns;
      LAMINA_UNROLL for (int v = 0; v < kVectors; ++v) more[v] =
          dot_bytes<Dots>(broadcast(high[i]), weights(from, v), more[v]);
    }
    LAMINA_UNROLL for (int v = 0; v < kVectors; ++v) done[r][v] =
        Mask<float>(Lanes(done[r][v]) + (more[v] << kDigitBits));
  }

  const Epilogue<float> epilogue = product.epilogue;
  float* const out = product.out;
  const int64_t* const out_rows = product.out_rows + tile.row;
  for (int v = 0; v < kVectors; ++v) {
    const int64_t panel = tile.panel + v / kPanelVectors * tile.gap;
    const int64_t column = panel * kPanelColumns + v % kPanelVectors * kWidth;
    const Vec<float> scales = load(product.scales + column);
    const auto write = [&](int lanes) LAMINA_INLINE_LAMBDA {
      for (int r = 0; r < Rows; ++r) {
        const Vec<float> y = convert<Vec<float>>(done[r][v]) * (scales * left.headers[r].step);
        epilogue.write(out, out_rows[r], column, y, lanes);
      }
    };
    if (column + kWidth <= tile.end) {
      write(kWidth);
    } else if (column < tile.end) {
      write(static_cast<int>(tile.end - column));
    }
  }
}

template <bool Dots, int Rows, int Panels>
void multiply_at_most(const IntegerProduct& product, const Tile& tile, int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_at_most<Dots, Rows - 1, Panels>(product, tile, rows);
  }
  multiply_tile<Dots, Rows, Panels>(product, tile);
}

template <bool Dots, int Rows, int Panels = panels_for(Rows)>
void sweep(const IntegerProduct& product, int64_t rows, Range columns) {
  const int64_t first = columns.begin / kPanelColumns, tiles = divide_up(rows, Rows);
  const int64_t panels = divide_up(columns.end, kPanelColumns) - first, gap = panels / Panels;
  // The tiles of one panel fetch the next between them. A lone tile fetches just ahead of itself.
  const int64_t words = product.left.words, pace = divide_up(kCacheLine, tiles);
  const int64_t ahead = tiles > 1 ? words * kCacheLine : 8 * kCacheLine;
  for (int64_t panel = first; panel < first + gap; ++panel) {
    for (int64_t i = 0; i < tiles; ++i) {
      const Range part = share_of(rows, static_cast<int>(i), static_cast<int>(tiles));
      const Tile tile{part.begin, panel, gap, columns.end, ahead + i * pace * words, pace};
      multiply_at_most<Dots, Rows, Panels>(product, tile, part.end - part.begin);
    }
  }
  if constexpr (Panels > 1) {
    const Range rest{(first + gap * Panels) * kPanelColumns, columns.end};
    if (rest.begin < rest.end) sweep<Dots, Rows, Panels / 2>(product, rows, rest);
  }
}

template <bool Dots>
void multiply_with(const IntegerProduct& product, int64_t rows, Range columns) {
  if (rows == 1) return sweep<Dots, 1>(product, rows, columns);
  if (rows == 2) return sweep<Dots, 2>(product, rows, columns);
  sweep<Dots, kIntegerTileRows>(product, rows, columns);
}

}  // namespace

bool has_byte_dots() {
#if defined(LAMINA_ISA_AVX512)
  return platform::supports(platform::Feature::avx512_vnni);
#elif defined(LAMINA_ISA_AVX2)
  return platform::supports(platform::Feature::avx_vnni);
#elif defined(LAMINA_ISA_NEON)
  return platform::supports(platform::Feature::arm_dot);
#else
  return false;
#endif
}

void multiply_integers(const IntegerProduct& product, int64_t rows, Range columns) {
  (product.byte_dots ? multiply_with<true> : multiply_with<false>)(product, rows, columns);
}

}  // namespace lamina::LAMINA_ISA
