#include "runtime/processor.h"

#include <unistd.h>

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
  Caches sizes{32 << 10, 512 << 10, 8 << 20};  // modest guesses, for systems that do not say
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  const auto ask = [](int name, size_t& size) {
    if (const long answer = sysconf(name); answer > 0) size = static_cast<size_t>(answer);
  };
  ask(_SC_LEVEL1_DCACHE_SIZE, sizes.l1);
  ask(_SC_LEVEL2_CACHE_SIZE, sizes.l2);
  ask(_SC_LEVEL3_CACHE_SIZE, sizes.l3);
#endif
  return sizes;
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
