// A depthwise convolution between two pointwise ones, as in MobileNet's inverted residuals. A
// thread takes a few lines at a time through all three, and keeps the lines that windows still need
// in a ring. So the wide tensors never leave its cache, and it computes no line twice.
#include <stdexcept>

#include "kernels/convolutions/depthwise.h"
#include "kernels/convolutions/factories.h"
#include "kernels/products/tile.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {
namespace {

enum Stage { kExpand, kMix, kProject };

// One panel of the first product. That is so shallow that storing its tiles takes much of the
// time, so it has tiles of its own, which clip their sums in the registers.
template <class T>
struct Expansion {
  const T *x, *weights, *bias;
  int64_t pixels, depth, width;
  Clip<T> clip;
  T* out;  // pixel i starts at out[rows[i]], and is whole vectors wide
  const int64_t* rows;

  template <int Vectors = kPanelVectors + 1>
  void compute() const {
    if constexpr (Vectors > 1) {
      if (width <= (Vectors - 1) * kLanes<T>) return compute<Vectors - 1>();
    }
    T start[Vectors * kLanes<T>] = {};
    if (bias) std::copy_n(bias, width, start);
    constexpr int kRows = std::min(6, (kVectorRegisters - Vectors - 1) / Vectors);
    in_groups<kRows, 2, 1>(pixels, [&]<int Rows>(int64_t first)
                                       LAMINA_INLINE_LAMBDA { tile<Rows, Vectors>(first, start); });
  }

  template <int Rows, int Vectors>
  LAMINA_INLINE void tile(int64_t first, const T* start) const {
    Vec<T> sums[Rows][Vectors];
    const T* left[Rows];
    LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
      left[r] = opaque(x + (first + r) * depth);
      LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = load(start + v * kLanes<T>);
    }
    const T* panel = weights;
    int64_t k = 0;
    do {
      Vec<T> right[Vectors];
      LAMINA_UNROLL for (int v = 0; v < Vectors; ++v, panel += kLanes<T>) {
        right[v] = in_register(load(panel));
      }
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vec<T> a = broadcast(left[r][k]);
        LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(a, right[v], sums[r][v]);
      }
    } while (++k != depth);
    clip.with_function([&](const auto& activate) LAMINA_INLINE_LAMBDA {
      LAMINA_UNROLL for (int r = 0; r < Rows; ++r) {
        T* const to = out + rows[first + r];
        LAMINA_UNROLL for (int v = 0; v < Vectors; ++v) {
          store(to + v * kLanes<T>, activate(sums[r][v]));
        }
      }
    });
  }
};

// x * sigmoid(x), on `count` numbers that were just written.
template <class T>
void swish(T* x, int64_t count) {
  const int64_t vectors = count / kLanes<T>;
  in_groups<4, 1>(vectors, [x]<int Size>(int64_t first) LAMINA_INLINE_LAMBDA {
    T* const at = x + first * kLanes<T>;
    Vec<T> gates[Size];
    LAMINA_UNROLL for (int i = 0; i < Size; ++i) gates[i] = load(at + i * kLanes<T>);
    squash_each<0>(gates);
    LAMINA_UNROLL for (int i = 0; i < Size; ++i) {
      store(at + i * kLanes<T>, gates[i] * load(at + i * kLanes<T>));
    }
  });
  if (const int rest = count % kLanes<T>) {
    const Vec<T> last = load_first(x + count - rest, rest);
    store_first(x + count - rest, last * sigmoid(last), rest);
  }
}

template <class T>
class Separable final : public Kernel {
 public:
  explicit Separable(const Spec& spec)
      : g_(spec),
        down_(g_.axes[2]),
        across_(g_.axes[3]),
        wide_(g_.channels),
        inputs_(spec.ints("channels").at(0)),
        outputs_(spec.ints("channels").at(1)),
        packs_(spec.integer("packs")),
        swishes_{spec.ints("swishes").at(0) != 0, spec.ints("swishes").at(1) != 0},
        lines_(g_.axes[0].output * down_.output),
        slide_(sliding_method<T>(across_)) {
    if (!slide_) throw std::invalid_argument("the depthwise window is not of a usual size");
    for (int stage = 0; stage < 3; ++stage) {
      const auto at = [&](int i) { return static_cast<T>(spec.reals("clips").at(4 * stage + i)); };
      clips_[stage] = {at(0), at(1), at(2), at(3)};
    }
    threads_ = threads_for_products<T>(volume(g_.each(&Axis::input)) * wide_ * (inputs_ + 2) +
                                           lines_ * across_.output * wide_ * (outputs_ + g_.taps()),
                                       spec.threads);
    channel_parts_ = choose_channel_parts();
    const int64_t width = widest_share<T>(wide_, channel_parts_);
    pitch_ = odd_lines<T>(width);
    line_ = std::max(across_.span(across_.output), across_.padding + across_.input) * pitch_;
    // The ring and the depthwise results take half of the second level, unless the products would
    // then have too few rows to pay for fetching their weights.
    const int64_t fitting = (l2_holds<T>() / 2 - down_.halo() * line_) /
                            (down_.stride * line_ + across_.output * pitch_);
    step_ = even_block(std::min(down_.output, divide_up(lines_, threads_ / channel_parts_)),
                       std::max(fitting, divide_up(2 * kRowGrain, across_.output)));
    ring_lines_ = down_.span(step_);
    ring_ = scratch_.add<T>(ring_lines_ * line_, threads_);
    ring_rows_ =
        scratch_.add<int64_t>(std::max(ring_lines_ * across_.input, down_.kernel), threads_);
    if (!outputs_) return;
    mixed_rows_ = evenly_spaced(step_ * across_.output, pitch_);
    out_rows_ = evenly_spaced(step_ * across_.output, outputs_);
    depth_ = evenly_spaced(width, 1);
    mixed_ = scratch_.add<T>(step_ * across_.output * pitch_, threads_);
    if (channel_parts_ > 1)
      terms_ = scratch_.add<T>(lines_ * across_.output * outputs_, channel_parts_);
  }

  Packing packing() const override {
    const auto [depth, columns] = weights_shape();
    return {1 + packs_, "separable", {packs_}, true, depth * whole_vectors<T>(columns) * sizeof(T)};
  }

  void prepack(const void* weights, void* packed) const override {
    const auto [depth, columns] = weights_shape();
    const Matrix<T> from{static_cast<const T*>(weights), 1, depth};
    T* to = static_cast<T*>(packed);
    packs_ == kMix ? copy_rows(from, depth, columns, to, whole_vectors<T>(columns))
                   : pack(from, depth, columns, to);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    const auto at = [&](int i) { return static_cast<T*>(operands[i]); };
    const Operands data{at(0), {at(1), at(2), at(3)}, {at(4), at(5), at(6)}, at(7), at(8)};
    parallel(threads_, [&](int thread, int) { run_share(data, scratch, thread); });
    if (!outputs_ || channel_parts_ == 1) return;
    const int64_t pixels = lines_ * across_.output;
    parallel(threads_for(pixels * outputs_, 8'000, threads_), [&](int thread, int threads) {
      add_terms(data, scratch, share_of(pixels, thread, threads));
    });
  }

 private:
  struct Operands {
    const T *x, *weights[3], *biases[3], *addend;
    T* out;

    const T* bias(Stage stage, int64_t first) const {
      return biases[stage] ? biases[stage] + first : nullptr;
    }
  };

  std::pair<int64_t, int64_t> weights_shape() const {
    if (packs_ == kProject) return {wide_, outputs_};
    return {packs_ == kMix ? g_.taps() : inputs_, wide_};
  }

  // Threads that divide an image's lines each expand the halo again, and each read all the weights.
  // So with few lines they divide the wide channels, and add their parts of the result afterwards.
  int choose_channel_parts() const {
    int parts = 1;
    for (int more = 2; more <= std::min<int64_t>(threads_, panel_count<T>(wide_)); ++more) {
      if (lines_ * down_.stride * parts >= 6 * down_.halo() * threads_) break;
      if (threads_ % more == 0) parts = more;
    }
    return parts;
  }

  void run_share(const Operands& data, std::byte* scratch, int thread) const {
    const Range lines = share_of(lines_, thread / channel_parts_, threads_ / channel_parts_);
    const Range channels = column_share<T>(wide_, thread % channel_parts_, channel_parts_);
    T *ring = ring_.in(scratch, thread), *mixed = mixed_.in(scratch, thread);
    int64_t* rows = ring_rows_.in(scratch, thread);
    for (T* line = ring; line != ring + ring_lines_ * line_; line += line_) {
      std::fill_n(line, across_.padding * pitch_, T{});
      std::fill(line + (across_.padding + across_.input) * pitch_, line + line_, T{});
    }
    int64_t loaded = 0;  // input lines of this image
    for (int64_t line = lines.begin, count; line < lines.end; line += count) {
      const int64_t image = line / down_.output, top = line % down_.output;
      count = std::min({step_, lines.end - line, down_.output - top});
      const int64_t first = std::max(top * down_.stride - down_.padding, top ? loaded : 0);
      loaded = std::clamp<int64_t>(down_.span(top + count) - down_.padding, 0, down_.input);
      if (first < loaded) expand(data, image, {first, loaded}, channels, ring, rows);
      const int64_t pixel = line * across_.output, pitch = outputs_ ? pitch_ : wide_;
      T* to = outputs_ ? mixed : data.out + pixel * wide_ + channels.begin;
      for (int64_t i = 0; i < count; ++i) {
        mix(data, top + i, channels, ring, rows, to + i * across_.output * pitch, pitch);
      }
      if (outputs_) {
        project(data, mixed, {pixel, pixel + count * across_.output}, channels,
                terms_.in(scratch, thread % channel_parts_));
      }
    }
  }

  // Puts lines of an image into the ring.
  void expand(const Operands& data, int64_t image, Range lines, Range channels, T* ring,
              int64_t* rows) const {
    int64_t pixels = 0;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t start = line % ring_lines_ * line_ + across_.padding * pitch_;
      for (int64_t i = 0; i < across_.input; ++i) rows[pixels++] = start + i * pitch_;
    }
    const int64_t pixel = (image * down_.input + lines.begin) * across_.input;
    const int64_t width = channels.end - channels.begin;
    if (!inputs_) {
      for (int64_t i = 0; i < pixels; i += across_.input) {
        copy_rows<T>({data.x + (pixel + i) * wide_ + channels.begin, wide_, 1}, across_.input,
                     width, ring + rows[i], pitch_);
      }
      return;
    }
    for_each_panel<T>(width, [&](int64_t column, int64_t columns) {
      const int64_t channel = channels.begin + column;
      Expansion<T>{data.x + pixel * inputs_,
                   data.weights[kExpand] + channel * inputs_,
                   data.bias(kExpand, channel),
                   pixels,
                   inputs_,
                   columns,
                   clips_[kExpand],
                   ring + column,
                   rows}
          .compute();
    });
    for (int64_t i = 0; swishes_[kExpand] && i < pixels; ++i) swish(ring + rows[i], width);
  }

  // One line of the depthwise convolution. Lines of padding are left out of its windows.
  void mix(const Operands& data, int64_t line, Range channels, const T* ring, int64_t* rows, T* to,
           int64_t pitch) const {
    const int64_t top = line * down_.stride - down_.padding, stride = whole_vectors<T>(wide_);
    const auto taps_before = [&](int64_t end) {
      return std::min(divide_up(std::max<int64_t>(end - top, 0), down_.dilation), down_.kernel);
    };
    const int64_t first = taps_before(0), count = taps_before(down_.input) - first;
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = (top + (first + i) * down_.dilation) % ring_lines_ * line_;
    }
    const T* weights = data.weights[kMix] + (count ? first * across_.kernel * stride : 0);
    const int64_t phases = across_.dilation;
    for (int64_t phase = 0; phase < std::min(phases, across_.output); ++phase) {
      slide_({.x = ring + phase * pitch_,
              .rows = {rows, rows + count},
              .x_pitch = phases * pitch_,
              .weights = weights + channels.begin,
              .weight_pitch = stride,
              .bias = data.bias(kMix, channels.begin),
              .clip = clips_[kMix],
              .y = to + phase * pitch,
              .y_pitch = phases * pitch,
              .windows = divide_up(across_.output - phase, phases),
              .channels = channels.end - channels.begin});
    }
    for (int64_t i = 0; swishes_[kMix] && i < across_.output; ++i) {
      swish(to + i * pitch, channels.end - channels.begin);
    }
  }

  void project(const Operands& data, const T* mixed, Range pixels, Range channels, T* term) const {
    const int64_t offset = pixels.begin * outputs_, count = pixels.end - pixels.begin;
    const bool complete = channel_parts_ == 1;
    const Epilogue<T> epilogue = complete ? last_epilogue(data).from(offset, 0) : Epilogue<T>{};
    multiply<T>({mixed, mixed_rows_.data(), depth_.data()},
                Right<T>::packed(data.weights[kProject], wide_).from(channels.begin, 0),
                {(complete ? data.out : term) + offset, out_rows_.data(), epilogue},
                {count, outputs_, channels.end - channels.begin});
    if (complete) clip_result(data.out + offset, count * outputs_);
  }

  void add_terms(const Operands& data, std::byte* scratch, Range pixels) const {
    const Epilogue<T> epilogue = last_epilogue(data);
    for (int64_t row = pixels.begin * outputs_; row < pixels.end * outputs_; row += outputs_) {
      for_each_vector<T>(outputs_, [&](int64_t column, auto lanes) LAMINA_INLINE_LAMBDA {
        Vec<T> sum{};
        for (int part = 0; part < channel_parts_; ++part)
          sum += load_lanes(terms_.in(scratch, part) + row + column, lanes);
        epilogue.write(data.out, row, column, sum, lanes);
      });
    }
    clip_result(data.out + pixels.begin * outputs_, (pixels.end - pixels.begin) * outputs_);
  }

  static Epilogue<T> last_epilogue(const Operands& data) {
    return {.bias = data.biases[kProject], .addend = data.addend};
  }

  void clip_result(T* out, int64_t count) const {
    if (clips_[kProject] == Clip<T>{}) return;
    clips_[kProject].with_function([&](const auto& activate) {
      for_each_vector<T>(count, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
        store_lanes(out + i, activate(load_lanes(out + i, lanes)), lanes);
      });
    });
  }

  const Geometry g_;
  const Axis down_, across_;
  const int64_t wide_, inputs_, outputs_;
  const int packs_;
  const bool swishes_[2];
  const int64_t lines_;  // of all the outputs
  const SlidingMethod<T> slide_;
  Clip<T> clips_[3];
  int threads_, channel_parts_;
  int64_t pitch_, line_;  // between the ring's pixels, and between its lines
  int64_t step_, ring_lines_;
  Offsets mixed_rows_, out_rows_, depth_;
  ScratchPlan scratch_;
  Buffer<T> ring_, mixed_, terms_;
  Buffer<int64_t> ring_rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_separable(const Spec& spec) { return make_typed<Separable>(spec); }

}  // namespace lamina::LAMINA_ISA
