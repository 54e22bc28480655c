// Rows of an 8-bit table. It has a product's layout, so a tied output layer reads the same bytes.
#include "kernels/int8/int8.h"
#include "kernels/products/blocks.h"

namespace lamina::LAMINA_ISA {
namespace {

class Int8Gather final : public Kernel {
 public:
  explicit Int8Gather(const Spec& spec)
      : rows_(spec.ints("table").at(0)),
        count_(spec.ints("table").at(1)),
        columns_(spec.ints("table").at(2)),
        threads_(threads_for(count_ * columns_, 4096, spec.threads)) {}

  void run(void* const* operands, std::byte*) const override {
    parallel(threads_, [&](int thread, int threads) {
      const Range lookups = share_of(count_, thread, threads);
      for (int64_t i = lookups.begin; i < lookups.end; ++i) read_row(operands, i);
    });
  }

 private:
  void read_row(void* const* operands, int64_t lookup) const {
    const int64_t index = static_cast<const int64_t*>(operands[1])[lookup];
    const int64_t row = std::clamp<int64_t>(index, 0, rows_ - 1);
    const int64_t panel = row / kPanelColumns * kPanelColumns * round_up(columns_, kChunk) / 4;
    const uint32_t* from = static_cast<const uint32_t*>(operands[0]) + panel + row % kPanelColumns;
    float* const out = static_cast<float*>(operands[2]) + lookup * columns_;
    const float scale = static_cast<const float*>(operands[3])[row];
    const float* const gains = static_cast<const float*>(operands[4]);
    for (int64_t chunk = 0; chunk < columns_; chunk += kChunk) {
      uint32_t words[kChunkWords];
      for (int j = 0; j < kChunkWords; ++j, from += kPanelColumns) words[j] = *from;
      const int64_t width = std::min(kChunk, columns_ - chunk);
      for_each_vector<float>(width, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
        const auto shift = static_cast<uint32_t>(i / kChunkWords * 8);
        const auto integers = Mask<float>(load(words + i % kChunkWords) >> shift & 0xff) - 128;
        const Vec<float> values = convert<Vec<float>>(integers) * load(gains + chunk + i) * scale;
        store_lanes(out + chunk + i, values, lanes);
      });
    }
  }

  const int64_t rows_, count_, columns_;
  const int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_int8_gather(const Spec& spec) {
  return std::make_unique<Int8Gather>(spec);
}

}  // namespace lamina::LAMINA_ISA
