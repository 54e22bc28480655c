#include "kernels/convolutions/windows.h"

#include "kernels/products/pairs.h"

namespace lamina::LAMINA_ISA {
namespace {

// A band's input and output together take a quarter of the second level, which leaves room for the
// next band's. But it has enough windows to be worth fetching the weights for, and is at least as
// thick as the halo that it copies.
template <class T>
Bands output_bands(const Geometry& g, int parts) {
  const int64_t per_window = g.channels * volume(g.each(&Axis::stride)) + g.filters + 2;
  Index least;
  for (int i = 0; i < kAxes; ++i) least[i] = g.axes[i].halo() / g.axes[i].stride;
  return {g.each(&Axis::output), std::max<int64_t>(l2_holds<T>() / 4 / per_window, 192), least,
          parts};
}

}  // namespace

template <class T>
Windows<T>::Windows(const Geometry& g, int parts, int threads, ScratchPlan& scratch, bool paired)
    : geometry_(g),
      repeats_(g.depthwise() ? g.group_filters() : 1),
      paired_(paired),
      bands_(output_bands<T>(g, parts)) {
  // Pixels a multiple of 512 bytes apart share eight sets of the first level, too few for a tile's
  // windows.
  const int64_t width = paired ? pair_count(g.channels) : g.channels * repeats_;
  const bool crowded = width * sizeof(T) % 512 == 0 && g.taps() > 1 && !g.depthwise();
  // Depthwise windows are read in whole vectors.
  const bool ragged = g.depthwise() && width % kLanes<T> != 0;
  copies_ =
      paired || crowded || ragged || repeats_ != 1 || std::ranges::any_of(g.axes, &Axis::padded);
  Index sizes = g.each(&Axis::input);
  if (copies_) {
    for (int i = 0; i < kAxes; ++i) sizes[i] = g.axes[i].span(bands_.largest()[i]);
  }
  strides_ = strides_of(sizes, crowded ? odd_lines<T>(width) : width);
  taps_ = g.tap_offsets(strides_);
  if (copies_) slab_ = scratch.add<T>(sizes[0] * strides_[0] + kLanes<T>, threads);
  starts_ = scratch.add<int64_t>(most_per_band(), threads);
}

template <class T>
WindowBand<T> Windows<T>::load_band(const T* x, int64_t band, std::byte* scratch,
                                    int thread) const {
  const Box box = bands_[band];
  const Index first = corner_of(box);
  Index steps;
  for (int i = 0; i < kAxes; ++i) steps[i] = strides_[i] * geometry_.axes[i].stride;
  int64_t origin = -offset_of(geometry_.each(&Axis::padding), strides_);
  if (copies_) {
    copy_band(x, box, slab_.in(scratch, thread));
    x = slab_.in(scratch, thread);
    origin = -offset_of(first, steps);
  }
  int64_t* starts = starts_.in(scratch, thread);
  int64_t count = 0;
  const int64_t length = box[3].end - box[3].begin, step = steps[3];
  for_each_line(box, [&](const Index& at) {
    const int64_t start = origin + offset_of(at, steps);
    for (int64_t i = 0; i < length; ++i) starts[count + i] = start + i * step;
    count += length;
  });
  return {x, starts, count, length, offset_of(first, strides_of(geometry_.each(&Axis::output), 1))};
}

template <class T>
void Windows<T>::look_at_band(Lookahead& next, const T* x, int64_t band) const {
  if (!copies_) return;
  const Box box = bands_[band];
  Index first, last;
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry_.axes[i];
    first[i] = std::max<int64_t>(box[i].begin * axis.stride - axis.padding, 0);
    last[i] = std::min(axis.span(box[i].end) - axis.padding, axis.input) - 1;
    if (last[i] < first[i]) return;
  }
  const Index strides = strides_of(geometry_.each(&Axis::input), geometry_.channels);
  next.add(x + offset_of(first, strides),
           offset_of(last, strides) - offset_of(first, strides) + geometry_.channels);
}

template <class T>
void Windows<T>::copy_band(const T* x, const Box& outputs, T* slab) const {
  const Index sizes = geometry_.each(&Axis::input),
              x_strides = strides_of(sizes, geometry_.channels);
  Box box;
  Index first;
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry_.axes[i];
    first[i] = outputs[i].begin * axis.stride - axis.padding;
    box[i] = {first[i], first[i] + axis.span(outputs[i].end - outputs[i].begin)};
  }
  const int64_t length = box[3].end - box[3].begin, pitch = strides_[3];
  const int64_t begin = std::clamp<int64_t>(-first[3], 0, length);
  const int64_t end = std::clamp<int64_t>(sizes[3] - first[3], begin, length);
  for_each_line(box, [&](const Index& at) {
    T* line = slab + (offset_of(at, strides_) - offset_of(first, strides_));
    if (begin == end || at[1] < 0 || at[1] >= sizes[1] || at[2] < 0 || at[2] >= sizes[2]) {
      std::fill_n(line, length * pitch, T{});
      return;
    }
    std::fill_n(line, begin * pitch, T{});
    copy_pixels(x + (offset_of(at, x_strides) + begin * x_strides[3]), end - begin,
                line + begin * pitch);
    std::fill_n(line + end * pitch, (length - end) * pitch, T{});
  });
}

template <class T>
void Windows<T>::copy_pixels(const T* from, int64_t count, T* to) const {
  const int64_t channels = geometry_.channels, pitch = strides_[3];
  if (paired_) {
    pair_rows<T>({from, channels, 1}, count, channels, to, pitch);
  } else if (repeats_ != 1) {
    for (int64_t copy = 0; copy < repeats_; ++copy) {
      for (int64_t i = 0; i < count * channels; ++i) to[i * repeats_ + copy] = from[i];
    }
  } else if (pitch == channels) {
    std::copy_n(from, count * channels, to);
  } else {
    for (int64_t i = 0; i < count; ++i) std::copy_n(from + i * channels, channels, to + i * pitch);
  }
}

template class Windows<float>;
template class Windows<double>;

}  // namespace lamina::LAMINA_ISA
