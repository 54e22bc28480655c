// Facts about the processor, and its floating-point mode.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lamina {

// Bytes of data cache: one core's first and second level, and the shared third.
struct Caches {
  size_t l1, l2, l3;
};

const Caches& caches();

// Tells the processor that this thread is in a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// While it lives, this thread treats denormal numbers as zero (or, given false, does not).
// Decaying moments and saturated gates produce them, and each can cost a hundred cycles.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flush = true);
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace lamina
