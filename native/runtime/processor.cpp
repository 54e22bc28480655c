#include "runtime/processor.h"

#include "platform.h"

namespace lamina {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // flush-to-zero and denormals-are-zero in MXCSR
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;  // FZ in FPCR
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
#endif

Caches detect_caches() {
  const auto [l1, l2, l3] = platform::cache_sizes();
  return {l1 ? l1 : 32 << 10, l2 ? l2 : 512 << 10, l3 ? l3 : 8 << 20};  // or modest guesses
}

}  // namespace

const Caches& caches() {
  static const Caches sizes = detect_caches();
  return sizes;
}

FlushDenormals::FlushDenormals(bool flush) : saved_(float_mode()) {
  set_float_mode(flush ? saved_ | kFlushBits : saved_ & ~kFlushBits);
}

FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

}  // namespace lamina
