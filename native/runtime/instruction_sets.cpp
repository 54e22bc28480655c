#include "runtime/instruction_sets.h"

#include <atomic>
#include <chrono>
#include <stdexcept>

#include "platform.h"
#include "runtime/threads.h"

#define LAMINA_DECLARE(isa)                         \
  namespace lamina::isa {                           \
  std::unique_ptr<Kernel> make_kernel(const Spec&); \
  double burn(int64_t rounds);                      \
  bool has_bfloat16();                              \
  }

LAMINA_DECLARE(avx512)
LAMINA_DECLARE(avx2)
LAMINA_DECLARE(neon)
LAMINA_DECLARE(portable)

namespace lamina {

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
#if defined(LAMINA_HAS_AVX512)
  if (platform::supports(platform::Feature::avx512))
    sets.push_back({"avx512", avx512::make_kernel, avx512::burn, avx512::has_bfloat16});
#endif
#if defined(LAMINA_HAS_AVX2)
  if (platform::supports(platform::Feature::avx2))
    sets.push_back({"avx2", avx2::make_kernel, avx2::burn, avx2::has_bfloat16});
#endif
#if defined(LAMINA_HAS_NEON)
  sets.push_back({"neon", neon::make_kernel, neon::burn, neon::has_bfloat16});
#endif
#if defined(LAMINA_HAS_PORTABLE)
  sets.push_back({"portable", portable::make_kernel, portable::burn, portable::has_bfloat16});
#endif
  return sets;
}

InstructionSet instruction_set(const std::string& name) {
  for (const InstructionSet& set : instruction_sets()) {
    if (name == set.name) return set;
  }
  throw std::invalid_argument("this processor cannot run the instruction set '" + name + "'");
}

double measure_peak(const InstructionSet& set, int threads) {
  // The best of many short trials, since anything else on the machine only slows one down.
  constexpr int kTrials = 25;
  constexpr int64_t kRounds = 1'000'000;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<int64_t> operations{0};
    const auto start = std::chrono::steady_clock::now();
    parallel(threads, [&](int, int) { operations += static_cast<int64_t>(set.burn(kRounds)); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(operations) / time.count());
  }
  return best;
}

}  // namespace lamina
