// Products and convolutions with 8-bit weights. A convolution's rows are its windows. Each thread
// quantizes a band of rows for itself, and multiplies it by its share of the columns.
#include <optional>
#include <stdexcept>

#include "kernels/chain.h"
#include "kernels/convolutions/geometry.h"
#include "kernels/int8/tile.h"
#include "kernels/padding.h"

namespace lamina::LAMINA_ISA {
namespace {

// Winograd's method saves up to three multiplications in four, but has four times the weights.
bool winograd_wins(const Geometry& g, bool byte_dots) {
  const Axis &down = g.axes[2], &across = g.axes[3];
  const bool square = down.kernel == across.kernel && g.taps() == down.kernel * across.kernel;
  if (!square || g.strided() || (down.kernel != 3 && down.kernel != 5)) return false;
  return down.output * across.output >= 144 && (!byte_dots || g.filters < 256);
}

void gather_window(const Geometry& g, const float* x, int64_t pixel, float* to) {
  Index corner;
  for (int i = kAxes - 1; i >= 0; pixel /= g.axes[i--].output)
    corner[i] = pixel % g.axes[i].output * g.axes[i].stride - g.axes[i].padding;
  const int64_t channels = g.channels;
  const Index strides = strides_of(g.each(&Axis::input), channels);
  const Box taps{{{0, 1}, {0, g.axes[1].kernel}, {0, g.axes[2].kernel}, {0, 1}}};
  for_each_line(taps, [&](Index tap) {
    for (; tap[3] < g.axes[3].kernel; ++tap[3], to += channels) {
      Index at;
      bool inside = true;
      for (int i = 0; i < kAxes; ++i) {
        at[i] = corner[i] + tap[i] * g.axes[i].dilation;
        inside &= at[i] >= 0 && at[i] < g.axes[i].input;
      }
      if (inside) {
        std::copy_n(x + offset_of(at, strides), channels, to);
      } else {
        std::fill_n(to, channels, 0.f);
      }
    }
  });
}

class Int8Product final : public Kernel {
 public:
  explicit Int8Product(const Spec& spec)
      : relu_(spec.flag("relu")),
        masked_(spec.flag("masks_rows")),
        byte_dots_(has_byte_dots()),
        chain_(spec.flag("chained") ? make_chain(spec) : nullptr) {
    if (spec.kernel == "int8_conv") {
      const Geometry& g = windows_.emplace(spec);
      if (winograd_wins(g, byte_dots_)) throw std::invalid_argument("float32 is quicker");
      m_ = volume(g.each(&Axis::output)), n_ = g.filters, k_ = g.taps() * g.channels;
      a_stride_ = k_;
      if (g.taps() == 1 && g.each(&Axis::input) == g.each(&Axis::output) && !g.strided())
        windows_.reset();  // The image is already the matrix.
    } else {
      const auto& shape = spec.ints("shape");
      m_ = shape.at(0), n_ = shape.at(1), k_ = shape.at(2), a_stride_ = spec.integer("a_stride");
    }
    if (k_ > kMostDepth) throw std::invalid_argument("sums this deep could overflow");
    words_ = round_up(k_, kChunk) / 4;
    plan_threads(spec.threads);
    plan_scratch();
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int) { run_share(operands, scratch, thread); });
  }

 private:
  // Threads that divide the columns all quantize the same rows, and the others read all the
  // weights.
  void plan_threads(int limit) {
    threads_ = threads_for_products<float>(std::max<int64_t>(m_, 6) * n_ * k_ / 2, limit);
    const auto cost = [&](int parts) { return 16 * divide_up(m_, parts) + n_ * parts / threads_; };
    for (int parts = 2; parts <= std::min<int64_t>(threads_, m_); ++parts) {
      if (threads_ % parts == 0 && cost(parts) < cost(row_parts_)) row_parts_ = parts;
    }
  }

  void plan_scratch() {
    const int64_t stride = IntegerRows::stride_for(words_);
    // A band's low digits take up to a quarter of the second level, and a block of its result a
    // first level.
    band_ = std::clamp<int64_t>(l2_holds<uint32_t>() / 4 / words_, 24, 96);
    band_ = std::min(band_ / kIntegerTileRows * kIntegerTileRows, std::max<int64_t>(m_, 1));
    block_ =
        chain_ ? round_up(std::max<int64_t>(caches().l1 / sizeof(float) / band_, 256), 64) : n_;
    headers_ = scratch_.add<RowHeader>(band_, threads_);
    planes_ = scratch_.add<uint32_t>(band_ * stride, threads_);
    staged_ = scratch_.add<float>(4 * words_, threads_);
    out_rows_ = scratch_.add<int64_t>(band_, threads_);
    if (masked_) present_ = scratch_.add<int64_t>(m_, threads_);
    if (chain_) chain_scratch_ = scratch_.add<std::byte>(chain_->thread_bytes(), threads_);
  }

  void run_share(void* const* operands, std::byte* scratch, int thread) const {
    const auto floats = [&](int i) { return static_cast<float*>(operands[i]); };
    int64_t* const present = present_.in(scratch, thread);
    const int64_t count = masked_ ? PresentRows<float>(operands[8], m_).list(present) : m_;
    const int column_parts = threads_ / row_parts_;
    const Range rows = share_of(count, thread / column_parts, row_parts_);
    const Range columns = share_of(n_, thread % column_parts, column_parts, kPanelColumns);
    if (columns.begin == columns.end) return;

    int64_t* const out_rows = out_rows_.in(scratch, thread);
    float* const staged = staged_.in(scratch, thread);
    std::byte* const chain_scratch = chain_scratch_.in(scratch, thread);
    const IntegerRows left{headers_.in(scratch, thread), planes_.in(scratch, thread), words_};
    const IntegerProduct product{
        left,     static_cast<const uint32_t*>(operands[1]), floats(6), floats(2),
        out_rows, Epilogue<float>::of(operands, relu_),      byte_dots_};
    if (chain_) chain_->start(chain_scratch);
    const int64_t band = even_block(rows.end - rows.begin, band_, kIntegerTileRows);
    const int64_t block = even_block(columns.end - columns.begin, block_, 64);
    for (int64_t first = rows.begin; first < rows.end; first += band) {
      const int64_t height = std::min(band, rows.end - first);
      for (int64_t i = 0; i < height; ++i) {
        const int64_t row = masked_ ? present[first + i] : first + i;
        if (windows_) gather_window(*windows_, floats(0), row, staged);
        const float* const x = windows_ ? staged : floats(0) + row * a_stride_;
        quantize_row(x, floats(7), k_, staged, left.from(i));
        out_rows[i] = row * n_;
      }
      for (int64_t column = columns.begin; column < columns.end; column += block) {
        const int64_t end = std::min(column + block, columns.end);
        multiply_integers(product, height, {column, end});
        if (!chain_) continue;
        chain_->run_rows(operands + 8 + masked_, chain_scratch, column,
                         {out_rows, out_rows + height}, end - column);
      }
    }
  }

  const bool relu_, masked_, byte_dots_;
  const std::unique_ptr<Chain> chain_;
  std::optional<Geometry> windows_;
  int64_t m_, n_, k_, a_stride_, words_;
  int64_t band_, block_;  // the most rows and columns at a time
  int threads_, row_parts_ = 1;
  ScratchPlan scratch_;
  Buffer<RowHeader> headers_;
  Buffer<uint32_t> planes_;
  Buffer<float> staged_;
  Buffer<int64_t> out_rows_, present_;
  Buffer<std::byte> chain_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> make_int8_product(const Spec& spec) {
  return std::make_unique<Int8Product>(spec);
}

}  // namespace lamina::LAMINA_ISA
