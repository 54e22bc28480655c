#include "kernels/convolutions/winograd/weights.h"

#include "kernels/convolutions/winograd/transforms.h"
#include "kernels/products/panels.h"

namespace lamina::LAMINA_ISA::winograd {

void spread_weights(const Geometry& g, bool backward, const float* w, Range channels, Range filters,
                    float* panel, int64_t plane) {
  with_window(g.axes[2].kernel, g.axes[3].kernel, [&]<bool Flat, int Size>() {
    constexpr int kTaps = Flat ? Size : Size * Size, kRows = kTaps <= 9 ? kLanes<float> : 1;
    constexpr int kPiece = piece_width(Size), kAcross = pieces_along(Size);
    constexpr int kPieces = Flat ? kAcross : kAcross * kAcross;
    const int64_t width = filters.end - filters.begin, stride = whole_vectors<float>(width);
    const int64_t tap_step = backward ? -stride : stride;
    float taps[kRows * kTaps * (kPanel<float> + kLanes<float>)];
    // Going forward, the taps of several channels are adjacent, and fill whole vectors.
    for (int64_t channel = channels.begin, rows; channel < channels.end; channel += rows) {
      rows = backward ? 1 : std::min<int64_t>(kRows, channels.end - channel);
      const Matrix<float> from =
          backward ? Matrix<float>{w + (channel * g.filters + filters.begin) * kTaps, 1, kTaps}
                   : Matrix<float>{w + (filters.begin * g.channels + channel) * kTaps, 1,
                                   g.channels * kTaps};
      copy_rows(from, rows * kTaps, width, taps, stride);
      for (int64_t row = 0; row < rows; ++row) {
        const float* first = taps + (row * kTaps + (backward ? kTaps - 1 : 0)) * stride;
        for (int piece = 0; piece < kPieces; ++piece) {
          const int top = piece / kAcross * kPiece, left = piece % kAcross * kPiece;
          float* to =
              panel +
              (piece * (channels.end - channels.begin) + channel - channels.begin + row) * stride;
          for (int64_t column = 0; column < stride; column += kLanes<float>) {
            float* point = to + column;
            transform<Unless<Flat, Evaluate<kPiece>>, Evaluate<kPiece>>(
                [&](int i, int j) LAMINA_INLINE_LAMBDA {
                  if (top + i == Size || left + j == Size) return Floats{};
                  return load(first + ((top + i) * Size + left + j) * tap_step + column);
                },
                [&](int i, int j, Floats value) LAMINA_INLINE_LAMBDA {
                  store(point, value * ((Flat ? 1 : scale(i)) * scale(j)));
                  point = opaque(point + plane);
                });
          }
        }
      }
    }
  });
}

void combine_taps(const Geometry& g, float* sums, int64_t count, int64_t plane) {
  with_window(g.axes[2].kernel, g.axes[3].kernel, [&]<bool Flat, int Size>() {
    if constexpr (pieces_along(Size) == 1)
      for (float* first = sums; first < sums + count; first += kLanes<float>) {
        float* point = first;
        // The points are read in the order in which they lie, which transposes the tile.
        transform<Combine<Size>, Unless<Flat, Combine<Size>>>(
            [&](int column, int row) LAMINA_INLINE_LAMBDA {
              return load(std::exchange(point, opaque(point + plane))) *
                     ((Flat ? 1 : scale(row)) * scale(column));
            },
            [&](int column, int row, Floats value)
                LAMINA_INLINE_LAMBDA { store(first + (row * Size + column) * plane, value); });
      }
  });
}

}  // namespace lamina::LAMINA_ISA::winograd
