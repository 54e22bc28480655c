#include "platform.h"

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#endif

#include <bit>
#include <cstdint>
#include <vector>

namespace lamina::platform {
namespace {

// The whole pages within a range.
std::span<std::byte> pages_within(std::byte* begin, size_t bytes, uintptr_t page) {
  const auto address = reinterpret_cast<uintptr_t>(begin);
  const uintptr_t first = (address + page - 1) / page * page;
  const uintptr_t last = (address + bytes) / page * page;
  return {reinterpret_cast<std::byte*>(first), first < last ? last - first : 0};
}

}  // namespace

// Memory and forks.

#if defined(_WIN32)

std::byte* map_pages(size_t bytes) {
  return static_cast<std::byte*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void unmap_pages(std::byte* begin, size_t) { VirtualFree(begin, 0, MEM_RELEASE); }

void discard_pages(std::byte* begin, size_t bytes) {
  const auto pages = pages_within(begin, bytes, 4096);
  if (pages.empty()) return;
  VirtualAlloc(pages.data(), pages.size(), MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(pages.data(), pages.size());  // On pages that are not locked, this evicts them.
}

void at_fork(void (*)(), void (*)(), void (*)()) {}

#else

std::byte* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#if defined(MADV_HUGEPAGE)
  // Fewer TLB misses. 4 MB is the least that is sure to hold an aligned 2 MB page.
  if (bytes >= size_t{4} << 20) madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(pages);
}

void unmap_pages(std::byte* begin, size_t bytes) { munmap(begin, bytes); }

void discard_pages(std::byte* begin, size_t bytes) {
#if defined(__APPLE__)
  constexpr int kAdvice = MADV_FREE;  // There MADV_DONTNEED keeps the contents.
#else
  constexpr int kAdvice = MADV_DONTNEED;
#endif
  const auto pages = pages_within(begin, bytes, static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)));
  if (!pages.empty()) madvise(pages.data(), pages.size(), kAdvice);
}

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

#endif

// Cores and caches.

#if defined(_WIN32)

int core_count() {
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  // A mask covers one group of 64 cores. Where there are more, threads may still use them all.
  if (allowed != all) return std::popcount(allowed);
  return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

Caches cache_sizes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  using Entry = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
  std::vector<Entry> entries(bytes / sizeof(Entry));
  if (!GetLogicalProcessorInformation(entries.data(), &bytes)) return {};
  size_t sizes[4] = {};
  for (const Entry& entry : entries) {
    // Where cores differ, the first is a performance core.
    if (entry.Relationship == RelationCache && (entry.ProcessorMask & 1) &&
        entry.Cache.Type != CacheInstruction && entry.Cache.Level <= 3) {
      sizes[entry.Cache.Level] = entry.Cache.Size;
    }
  }
  return {sizes[1], sizes[2], sizes[3]};
}

#elif defined(__APPLE__)

// 0 if there is no such name. Values have 4 or 8 bytes, and the low ones come first.
static size_t system_value(const char* name) {
  size_t value = 0, bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

// The names under perflevel0, which describe the fastest cores, came with macOS 12.
int core_count() {
  const size_t fastest = system_value("hw.perflevel0.logicalcpu");
  return static_cast<int>(fastest ? fastest : system_value("hw.logicalcpu"));
}

Caches cache_sizes() {
#if defined(__aarch64__)
  // A cluster of cores shares the second level, which thus plays the part of the third too.
  const size_t shared = system_value("hw.perflevel0.l2cachesize");
  const size_t sharers = system_value("hw.perflevel0.cpusperl2");
  return {system_value("hw.perflevel0.l1dcachesize"), sharers ? shared / sharers : 0, shared};
#else
  return {system_value("hw.l1dcachesize"), system_value("hw.l2cachesize"),
          system_value("hw.l3cachesize")};
#endif
}

#else

int core_count() {
#if defined(__linux__)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

Caches cache_sizes() {
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  const auto ask = [](int name) {
    const long answer = sysconf(name);
    return answer > 0 ? static_cast<size_t>(answer) : 0;
  };
  return {ask(_SC_LEVEL1_DCACHE_SIZE), ask(_SC_LEVEL2_CACHE_SIZE), ask(_SC_LEVEL3_CACHE_SIZE)};
#else
  return {};
#endif
}

#endif

#if defined(__linux__)

int current_core() { return sched_getcpu(); }

void avoid_core(int core, std::span<const std::thread::native_handle_type> threads) {
  cpu_set_t cores;
  if (core < 0 || sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  if (CPU_COUNT(&cores) > 1) CPU_CLR(core, &cores);
  for (const pthread_t thread : threads) pthread_setaffinity_np(thread, sizeof cores, &cores);
}

#else

int current_core() { return -1; }
void avoid_core(int, std::span<const std::thread::native_handle_type>) {}

#endif

// Features of the processor.

#if defined(__x86_64__)

// Not by __builtin_cpu_supports, whose library Clang does not link on Windows.
static uint32_t detect_features() {
  struct Registers {
    uint32_t a, b, c, d;
  };
  const auto cpuid = [](uint32_t leaf, uint32_t subleaf) {
    Registers r;
    asm("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
    return r;
  };
  const auto all_set = [](uint32_t word, auto... bits) { return ((word >> bits & 1) && ...); };
  if (cpuid(0, 0).a < 7 || !all_set(cpuid(1, 0).c, 12, 27, 28)) return 0;  // FMA, OSXSAVE, AVX
  uint32_t saved;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#if defined(__APPLE__)
  saved |= 0xe0;  // macOS begins to save AVX-512's registers when a thread first uses them.
#endif
  const Registers first = cpuid(7, 0), second = first.a >= 1 ? cpuid(7, 1) : Registers{};
  const bool avx2 = all_set(saved, 1, 2) && all_set(first.b, 5);
  const bool avx512 = avx2 && all_set(saved, 5, 6, 7) && all_set(first.b, 16, 17, 30, 31);
  const auto flag = [](Feature feature, bool has) { return uint32_t{has} << int(feature); };
  return flag(Feature::avx2, avx2) | flag(Feature::avx_vnni, avx2 && all_set(second.a, 4)) |
         flag(Feature::avx512, avx512) |
         flag(Feature::avx512_vnni, avx512 && all_set(first.c, 11)) |
         flag(Feature::avx512_bf16, avx512 && all_set(second.a, 5));
}

bool supports(Feature feature) {
  static const uint32_t features = detect_features();
  return features >> int(feature) & 1;
}

#else

bool supports([[maybe_unused]] Feature feature) {
#if defined(__aarch64__) && defined(__APPLE__)
  return feature == Feature::arm_dot;  // Every Mac with Arm has it.
#elif defined(__aarch64__) && defined(__linux__)
  return feature == Feature::arm_dot && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
#elif defined(__aarch64__) && defined(_WIN32)
  return feature == Feature::arm_dot &&
         IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE);
#else
  return false;
#endif
}

#endif

}  // namespace lamina::platform
