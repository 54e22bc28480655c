#include "kernels/convolutions/winograd/tiles.h"

namespace lamina::LAMINA_ISA::winograd {
namespace {

// Each tile's first output along an axis. With a dilation of d, a tile takes every d-th pixel, and
// d tiles interleave.
Offsets corners(const Axis& axis, int64_t step) {
  Offsets found;
  for (int64_t i = 0; i < axis.output; ++i) {
    if (i / axis.dilation % step == 0) found.push_back(i);
  }
  return found;
}

}  // namespace

bool applies(const Geometry& g) {
  const int64_t size = g.axes[3].kernel;
  const auto square = [&](const Axis& axis) { return axis.kernel == size && axis.stride == 1; };
  const bool flat = g.axes[2].kernel == 1 && g.axes[2].stride == 1;
  const Axis& depth = g.axes[1];
  return g.groups == 1 && (size == 3 || size == 5 || size == 7) && (flat || square(g.axes[2])) &&
         square(g.axes[3]) && depth.input == 1 && depth.output == 1 && depth.kernel == 1 &&
         depth.padding == 0;
}

std::vector<Source> sources_of(const Spec& spec, const Geometry& g) {
  if (!spec.int_lists.contains("sources")) return {{0, g.channels, 0}};
  std::vector<Source> sources;
  const auto& listed = spec.ints("sources");
  for (size_t i = 0; i + 2 < listed.size(); i += 3)
    sources.push_back({listed[i], listed[i + 1], listed[i + 2]});
  return sources;
}

Tiles::Tiles(const Geometry& g)
    : g_(g),
      step_(tile_step(g.axes[2].kernel)),
      tops_(corners(g.axes[2], step_)),
      lefts_(corners(g.axes[3], tile_step(g.axes[3].kernel))),
      down_(std::ssize(tops_)),
      across_(std::ssize(lefts_)),
      zeros_(std::max(g.channels, g.filters)) {}

Planes Tiles::source_planes(int64_t rows, std::span<const Source> sources) const {
  const bool ragged = std::ranges::any_of(
      sources, [](const Source& source) { return source.channels % kLanes<float> != 0; });
  const bool several = depth() != sources[0].channels;
  return planes(rows, depth() + (ragged && several ? kLanes<float> : 0));
}

Planes Tiles::planes(int64_t rows, int64_t columns) const {
  // Rows a multiple of 512 bytes apart would share a few sets of the first level.
  const int64_t row = columns % 128 ? whole_vectors<float>(columns) : odd_lines<float>(columns);
  return {points(), row, odd_lines<float>(rows * row)};
}

Range Tiles::under(Range tiles, int64_t Axis::* size, int64_t shift, int64_t pitch) const {
  // Each tile stands for an equal part of the lines that its row of tiles is the first to reach.
  const int64_t height = g_.axes[2].*size, line = g_.axes[3].*size * pitch;
  const auto position = [&](int64_t tile) {
    const int64_t image = tile / across_ / down_, row = tile / across_ % down_;
    const int64_t top = row ? std::clamp<int64_t>(row * step_ + shift, 0, height) : 0;
    return (image * height + top) * line +
           tile % across_ * std::min(step_, height - top) * line / across_;
  };
  return {position(tiles.begin), position(tiles.end)};
}

void Tiles::look_at_input(Lookahead& next, void* const* operands, std::span<const Source> sources,
                          Range tiles, int point) const {
  const Range pixels = under(tiles, &Axis::input, g_.axes[2].halo() - g_.axes[2].padding, 1);
  for (const auto [operand, channels, doublings] : sources) {
    look_at_share(
        next, operands[operand],
        {(pixels.begin >> 2 * doublings) * channels, (pixels.end >> 2 * doublings) * channels},
        point);
  }
}

Range Tiles::output_under(Range tiles) const { return under(tiles, &Axis::output, 0, g_.filters); }

template <class F>
LAMINA_INLINE void Tiles::for_each_tile(Range tiles, const F& f) const {
  int64_t image = tiles.begin / (down_ * across_), row = tiles.begin / across_ % down_,
          column = tiles.begin % across_;
  for (int64_t i = 0; i < tiles.end - tiles.begin; ++i) {
    f(i, image, tops_[row], lefts_[column]);
    if (++column == across_) column = 0, ++row;
    if (row == down_) row = 0, ++image;
  }
}

template <class Down, class Across>
void Tiles::spread(const Images& given, Range tiles, float* to, Planes planes) const {
  const Images x = given;
  const int64_t down = g_.axes[2].dilation, across = g_.axes[3].dilation;
  const float* const zeros = zeros_.data();
  for_each_tile(tiles, [&](int64_t tile, int64_t image, int64_t top,
                           int64_t left) LAMINA_INLINE_LAMBDA {
    top += x.top, left += x.left;
    int64_t columns[Across::kIn];  // negative in the padding
    LAMINA_UNROLL for (int j = 0; j < Across::kIn; ++j, left += across) {
      columns[j] = left < x.width ? (left >> x.doublings) * x.pitch : -1;
    }
    const float* pixels[Down::kIn][Across::kIn];
    for (int i = 0; i < Down::kIn; ++i, top += down) {
      const int64_t line =
          ((image * x.height + top) >> x.doublings) * (x.width >> x.doublings) * x.pitch;
      const int64_t outside = top >= 0 && top < x.height ? 0 : -1;
      LAMINA_UNROLL for (int j = 0; j < Across::kIn; ++j) {
        pixels[i][j] = (columns[j] | outside) < 0 ? zeros : x.data + (line + columns[j]);
      }
    }
    for_each_vector<float>(x.channels, [&](int64_t c, auto lanes) LAMINA_INLINE_LAMBDA {
      float* point = to + tile * planes.row + c;
      transform<Down, Across>(
          [&](int i, int j) LAMINA_INLINE_LAMBDA { return load_lanes(pixels[i][j] + c, lanes); },
          [&](int, int, Floats value) LAMINA_INLINE_LAMBDA {
            store(point, value);
            point = opaque(point + planes.plane);
          });
    });
  });
}

void Tiles::spread_piece(const Images& images, Range tiles, float* to, Planes planes) const {
  const auto method = step_ == 1 ? &Tiles::spread<Keep, Spread> : &Tiles::spread<Spread, Spread>;
  (this->*method)(images, tiles, to, planes);
}

void Tiles::spread_sources(void* const* operands, std::span<const Source> sources, Range tiles,
                           float* to, Planes planes) const {
  const Axis &down = g_.axes[2], &across = g_.axes[3];
  for (int64_t i = 0; i < down.kernel; i += piece_width(down.kernel)) {
    for (int64_t j = 0; j < across.kernel; j += piece_width(across.kernel)) {
      for (const auto [operand, channels, doublings] : sources) {
        spread_piece({static_cast<const float*>(operands[operand]), down.input, across.input,
                      channels, channels, i * down.dilation - down.padding,
                      j * across.dilation - across.padding, doublings},
                     tiles, to, planes);
        to += channels;
      }
    }
  }
}

void Tiles::spread_input(const float* x, Range tiles, Range channels, float* to,
                         Planes planes) const {
  const Axis &down = g_.axes[2], &across = g_.axes[3];
  spread_piece({x + channels.begin, down.input, across.input, g_.channels,
                channels.end - channels.begin, -down.padding, -across.padding},
               tiles, to, planes);
}

void Tiles::spread_gradient(const float* dy, Range tiles, Range filters, float* to,
                            Planes planes) const {
  with_window(g_.axes[2].kernel, g_.axes[3].kernel, [&]<bool Flat, int Size>() {
    using Transform = Evaluate<tile_step(Size)>;
    if constexpr (pieces_along(Size) == 1) {
      spread<Unless<Flat, Transform>, Transform>(
          {dy + filters.begin, g_.axes[2].output, g_.axes[3].output, g_.filters,
           filters.end - filters.begin},
          tiles, to, planes);
    }
  });
}

template <bool Flat, int Step>
void Tiles::combine(const float* from, Planes planes, Range tiles, Range filters, float* y,
                    const Epilogue<float>& given) const {
  constexpr int kRows = Flat ? 1 : Step;
  const int64_t height = g_.axes[2].output, width = g_.axes[3].output;
  const int64_t down = g_.axes[2].dilation, across = g_.axes[3].dilation;
  const int64_t line = down * width * g_.filters, pitch = across * g_.filters;
  const Epilogue<float> epilogue = given;
  for_each_tile(
      tiles, [&](int64_t tile, int64_t image, int64_t top, int64_t left) LAMINA_INLINE_LAMBDA {
        const int64_t corner = ((image * height + top) * width + left) * g_.filters;
        int rows = kRows, columns = Step;
        while (top + (rows - 1) * down >= height) --rows;
        while (left + (columns - 1) * across >= width) --columns;
        const bool plain = rows == kRows && columns == Step && !epilogue.addend && !epilogue.gate;
        for_each_vector<float>(filters.end - filters.begin, [&](int64_t c,
                                                                auto lanes) LAMINA_INLINE_LAMBDA {
          const float* point = from + tile * planes.row + c;
          const int64_t filter = filters.begin + c;
          Floats out[kRows][Step];
          // The points are read in the order in which they lie, which transposes the tile.
          transform<Combine<Step>, Unless<Flat, Combine<Step>>>(
              [&](int, int) LAMINA_INLINE_LAMBDA {
                return load(std::exchange(point, opaque(point + planes.plane)));
              },
              [&](int j, int i, Floats value) LAMINA_INLINE_LAMBDA { out[i][j] = value; });
          if (!plain) {
            for (int i = 0; i < rows; ++i) {
              for (int j = 0; j < columns; ++j)
                epilogue.write(y, corner + i * line + j * pitch, filter, out[i][j], lanes);
            }
            return;
          }
          const Floats bias = epilogue.bias ? load_lanes(epilogue.bias + filter, lanes) : Floats{};
          const Floats least = broadcast(epilogue.relu ? 0 : -__builtin_inff());
          LAMINA_UNROLL for (int i = 0; i < kRows; ++i) {
            LAMINA_UNROLL for (int j = 0; j < Step; ++j) {
              const Floats value = out[i][j] + bias;
              store_lanes(y + corner + i * line + j * pitch + filter, least > value ? least : value,
                          lanes);
            }
          }
        });
      });
}

void Tiles::write_output(const float* from, Planes planes, Range tiles, Range filters, float* y,
                         const Epilogue<float>& epilogue) const {
  with_window(g_.axes[2].kernel, g_.axes[3].kernel, [&]<bool Flat, int Size>() {
    combine<Flat, tile_step(Size)>(from, planes, tiles, filters, y, epilogue);
  });
}

}  // namespace lamina::LAMINA_ISA::winograd
