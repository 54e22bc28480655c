// A convolution's input as a matrix with one row per window, without building that matrix. A band
// of the input is copied once if it needs padding, and otherwise read where it lies.
#pragma once

#include "kernels/convolutions/geometry.h"
#include "kernels/products/lookahead.h"

namespace lamina::LAMINA_ISA {

// Tap t and channel c of window i is data[starts[i] + taps()[t] + c].
template <class T>
struct WindowBand {
  const T* data;
  const int64_t* starts;
  int64_t count, per_line;
  int64_t first_pixel;  // of the output; the others follow it
};

template <class T>
class Windows {
 public:
  // The bands suit `parts` threads; `threads` may load at once. A depthwise convolution's channels
  // are repeated, so that there is one for each filter. Given `paired`, neighbouring channels are
  // rounded into pairs (see pairs.h).
  Windows(const Geometry& geometry, int parts, int threads, ScratchPlan& scratch,
          bool paired = false);

  int64_t bands() const { return bands_.count(); }
  int64_t most_per_band() const { return volume(bands_.largest()); }
  const Offsets& taps() const { return taps_; }

  WindowBand<T> load_band(const T* x, int64_t band, std::byte* scratch, int thread) const;

  // Adds the part of x that loading a band will copy.
  void look_at_band(Lookahead& next, const T* x, int64_t band) const;

 private:
  void copy_band(const T* x, const Box& outputs, T* slab) const;
  void copy_pixels(const T* from, int64_t count, T* to) const;

  const Geometry geometry_;
  const int64_t repeats_;
  const bool paired_;
  const Bands bands_;
  bool copies_;
  Index strides_;  // of the slab, or of x
  Offsets taps_;
  Buffer<T> slab_;
  Buffer<int64_t> starts_;
};

}  // namespace lamina::LAMINA_ISA
