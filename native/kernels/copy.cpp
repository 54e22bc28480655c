#include <cstdlib>

#include "kernels/kernels.h"
#include "kernels/layout.h"
#include "kernels/loops.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

struct Axis {
  int64_t size, from, to;
};

// The axes, merged where both sides allow, ending with the two along which elements lie closest:
// in the source, and last in the destination.
std::vector<Axis> arrange(const Spec& spec) {
  const auto &shape = spec.ints("shape"), &from = spec.ints("from_strides"),
             &to = spec.ints("to_strides");
  std::vector<Axis> sorted, axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) sorted.push_back({shape[i], from.at(i), to.at(i)});
  }
  std::ranges::sort(sorted, [](Axis a, Axis b) { return std::abs(a.to) > std::abs(b.to); });
  for (const Axis& axis : sorted) {
    if (!axes.empty() && axes.back().from == axis.size * axis.from &&
        axes.back().to == axis.size * axis.to) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  const auto last = axes.end() - 1;
  const auto adjacent = std::find_if(axes.begin(), last, [](Axis a) { return a.from == 1; });
  if (adjacent != last) std::iter_swap(adjacent, last - 1);
  return axes;
}

// The layout of the planes that the last two axes span, on one side.
Layout planes(const std::vector<Axis>& axes, int64_t Axis::* side) {
  std::vector<int64_t> shape, strides;
  for (size_t i = 0; i + 2 < axes.size(); ++i) {
    shape.push_back(axes[i].size);
    strides.push_back(axes[i].*side);
  }
  return Layout(shape, strides.data());
}

// Weaves `Width` runs, which begin `stride` apart, into one: planes of colours into pixels, say.
template <int Width, class T>
void interleave(const T* __restrict from, int64_t stride, T* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    LAMINA_UNROLL for (int run = 0; run < Width; ++run) to[i * Width + run] =
        from[run * stride + i];
  }
}

// Both sides are at least a vector long. The last squares overlap those before them.
template <class T>
void copy_squares(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t height,
                  int64_t width) {
  for (int64_t down = 0; down < height; down += kLanes<T>) {
    for (int64_t across = 0; across < width; across += kLanes<T>) {
      const int64_t top = std::min(down, height - kLanes<T>);
      const int64_t left = std::min(across, width - kLanes<T>);
      Vec<T> square[kLanes<T>];
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = load(from + (left + i) * from_stride + top);
      }
      transpose<T>(square);
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        store(to + (top + i) * to_stride + left, square[i]);
      }
    }
  }
}

// Copies tile by tile. A transposing tile is small, so that the cache lines it reads in part are
// still there when the rest is wanted.
template <class T>
class Copy final : public Kernel {
 public:
  explicit Copy(const Spec& spec) : Copy(arrange(spec), element_count(spec.ints("shape")), spec) {}

  void run(void* const* operands, std::byte*) const override {
    parallel(threads_, [&](int thread, int threads) {
      const auto [begin, end] = share_of(tiles_, thread, threads);
      for (int64_t tile = begin; tile < end; ++tile) {
        copy_tile(static_cast<const T*>(operands[0]), static_cast<T*>(operands[1]), tile);
      }
    });
  }

 private:
  static constexpr int64_t kTileElements = 4096, kTransposedWidth = 16;

  Copy(const std::vector<Axis>& axes, int64_t count, const Spec& spec)
      : from_(planes(axes, &Axis::from)),
        to_(planes(axes, &Axis::to)),
        rows_(axes[axes.size() - 2]),
        columns_(axes.back()),
        threads_(threads_for(count, 2 * kElementsPerThread, spec.threads)) {
    if (count == 0) return;
    transposes_ = rows_.from == 1 && std::abs(columns_.from) > 1;
    const int64_t transposed = std::max(kTransposedWidth, kTileElements / rows_.size / 16 * 16);
    width_ = std::min(columns_.size, transposes_ ? transposed : kTileElements);
    height_ = kTileElements / width_;
    across_ = (columns_.size + width_ - 1) / width_;
    down_ = (rows_.size + height_ - 1) / height_;
    tiles_ = count / (rows_.size * columns_.size) * down_ * across_;
  }

  void copy_tile(const T* from, T* to, int64_t tile) const {
    const int64_t plane = tile / (across_ * down_);
    const int64_t top = tile / across_ % down_ * height_, left = tile % across_ * width_;
    const int64_t width = std::min(width_, columns_.size - left);
    const int64_t height = std::min(height_, rows_.size - top);
    from += from_.offset_of(plane) + top * rows_.from + left * columns_.from;
    to += to_.offset_of(plane) + top * rows_.to + left * columns_.to;
    if (transposes_ && columns_.to == 1) {
      if (rows_.to == 2 && width == 2) return interleave<2>(from, columns_.from, to, height);
      if (rows_.to == 3 && width == 3) return interleave<3>(from, columns_.from, to, height);
      if (std::min(height, width) >= kLanes<T>) {
        return copy_squares(from, columns_.from, to, rows_.to, height, width);
      }
    }
    for (int64_t row = 0; row < height; ++row) {
      copy_run(from + row * rows_.from, columns_.from, to + row * rows_.to, columns_.to, width);
    }
  }

  Layout from_, to_;
  Axis rows_, columns_;
  int threads_;
  bool transposes_ = false;
  int64_t width_ = 0, height_ = 0, across_ = 0, down_ = 0, tiles_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_copy(const Spec& spec) { return make_typed<Copy>(spec); }

}  // namespace lamina::LAMINA_ISA
