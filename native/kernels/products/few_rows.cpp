#include "kernels/products/few_rows.h"

namespace lamina::LAMINA_ISA {
namespace {

constexpr int kMostRows = 6;

// What one row of a panel takes.
constexpr int64_t kStepBytes = kPanelVectors * kVectorBytes;
constexpr int64_t kStepLines = divide_up(kStepBytes, kCacheLine);

// How far ahead a lone tile fetches: more than memory delivers to a core within its latency.
constexpr int64_t kLeadBytes = 4096;

// One block of depth of one panel.
template <class T>
struct PanelBlock {
  Left<T> a;
  const T* b;
  int64_t depth;
  Target<T> out;
};

// It fetches from `ahead` on, `advance` bytes apart.
template <class T, int Rows>
void tile(const PanelBlock<T>& p, int64_t row, uintptr_t ahead, int64_t advance) {
  const T* a[Rows];
  LAMINA_UNROLL for (int r = 0; r < Rows; ++r) a[r] = opaque(p.a.data + p.a.rows[row + r]);
  // Two multiply-adds start each cycle and take four, so low tiles keep several sets of sums.
  constexpr int kSets = std::max(1, 8 / (Rows * kPanelVectors));
  Vec<T> sums[kSets][Rows][kPanelVectors] = {};
  const T* b = p.b;
  const auto step = [&](int set, int64_t k) LAMINA_INLINE_LAMBDA {
    LAMINA_UNROLL for (int line = 0; line < kStepLines; ++line, ahead += advance) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
    Vec<T> right[kPanelVectors];
    LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v, b += kLanes<T>) right[v] =
        in_register(load(b));
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec<T> left = broadcast(a[r][k]);
      LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        sums[set][r][v] = fma(left, right[v], sums[set][r][v]);
      }
    }
  };
  const int64_t depth = p.depth;
  int64_t k = 0;
  for (; k + kSets <= depth; k += kSets) {
    LAMINA_UNROLL for (int set = 0; set < kSets; ++set) step(set, k + set);
  }
  for (; kSets > 1 && k < depth; ++k) step(0, k);
  const Epilogue<T> epilogue = p.out.epilogue;
  LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
    LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      LAMINA_UNROLL for (int set = 1; set < kSets; ++set) sums[0][r][v] += sums[set][r][v];
      epilogue.write(p.out.data, p.out.rows[row + r], v * kLanes<T>, sums[0][r][v], kLanes<T>);
    }
  }
}

// Several tiles each fetch their part of the next block, if there is one.
template <class T>
void multiply_block(const PanelBlock<T>& p, int64_t rows, bool last) {
  constexpr std::array kTiles{tile<T, 1>, tile<T, 2>, tile<T, 3>,
                              tile<T, 4>, tile<T, 5>, tile<T, kMostRows>};
  const int tiles = static_cast<int>(divide_up(rows, kMostRows));
  const int64_t advance = last && tiles > 1 ? 0 : divide_up(kStepBytes, kStepLines * tiles);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(p.b);
  ahead += tiles == 1 ? kLeadBytes : p.depth * kStepBytes;
  for (int i = 0; i < tiles; ++i, ahead += p.depth * kStepLines * advance) {
    const auto [begin, end] = share_of(rows, i, tiles);
    kTiles[end - begin - 1](p, begin, ahead, advance);
  }
}

// The first columns, as runs of whole panels that are read side by side. Returns their number.
// The processor's own prefetcher follows such runs, and fetching ahead as well costs a sixth.
template <class T, int Rows>
int64_t multiply_streams(const Left<T>& a, const Right<T>& b, const Target<T>& out, Extent extent) {
  constexpr int kStreams = std::min(4, kMostRows / Rows);
  // The last panel may be wider or narrower than the others.
  const int64_t whole = extent.columns / kPanel<T> - (extent.columns % kPanel<T> != 0);
  const int64_t run = std::max<int64_t>(whole, 0) / kStreams * kPanel<T>;
  const T* rows[Rows];
  LAMINA_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = a.data + a.rows[r];
  for (int64_t column = 0; column < run; column += kPanel<T>) {
    Vec<T> sums[kStreams][Rows][kPanelVectors] = {};
    const T* panels = b.from(0, column).data + b.first_row * kPanel<T>;
    for (int64_t k = 0; k < extent.depth; ++k, panels += kPanel<T>) {
      LAMINA_UNROLL for (int s = 0; s < kStreams; ++s) {
        const T* const step = panels + s * run * b.column_step;
        LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          const Vec<T> right = load(step + v * kLanes<T>);
          LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
            sums[s][r][v] = fma(broadcast(rows[r][k]), right, sums[s][r][v]);
          }
        }
      }
    }
    LAMINA_UNROLL for (int s = 0; s < kStreams; ++s) {
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
        LAMINA_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          out.epilogue.write(out.data, out.rows[r], column + s * run + v * kLanes<T>, sums[s][r][v],
                             kLanes<T>);
        }
      }
    }
  }
  return run * kStreams;
}

}  // namespace

template <class T>
void multiply_few_rows(const Left<T>& a, const Right<T>& b, const Target<T>& out, Extent extent,
                       int64_t block_depth) {
  constexpr std::array kStreamed{multiply_streams<T, 1>, multiply_streams<T, 2>,
                                 multiply_streams<T, 3>};
  const int64_t done =
      extent.rows <= std::ssize(kStreamed) ? kStreamed[extent.rows - 1](a, b, out, extent) : 0;
  for_each_panel<T>(extent.columns - done, [&](int64_t past, int64_t width) {
    const int64_t column = done + past;
    for (int64_t k = 0; k == 0 || k < extent.depth; k += block_depth) {
      const int64_t depth = std::min(block_depth, extent.depth - k);
      const bool last = k + depth == extent.depth;
      const Left<T> left{a.data + k, a.rows, a.depth};
      const Right<T> right = b.from(k, column);
      const Target<T> target{out.data + column, out.rows,
                             out.epilogue.for_term(k == 0, last, out.data).from(0, column)};
      if (width == kPanel<T>) {
        multiply_block<T>({left, right.data + right.first_row * width, depth, target}, extent.rows,
                          last && column + width == extent.columns);
      } else {
        multiply(left, right, target, {extent.rows, width, depth});
      }
    }
  });
}

template void multiply_few_rows(const Left<float>&, const Right<float>&, const Target<float>&,
                                Extent, int64_t);
template void multiply_few_rows(const Left<double>&, const Right<double>&, const Target<double>&,
                                Extent, int64_t);

}  // namespace lamina::LAMINA_ISA
