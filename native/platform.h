// All that the engine asks of the operating system, for Linux, macOS and Windows. Threads and
// clocks are otherwise the standard library's.
#pragma once

#include <cstddef>
#include <span>
#include <thread>

#include "runtime/processor.h"

namespace lamina::platform {

// Whole pages of zeros, or null if the system refuses them.
std::byte* map_pages(size_t bytes);
void unmap_pages(std::byte* begin, size_t bytes);
// Gives the system back the whole pages within a mapped range. Their contents are lost.
void discard_pages(std::byte* begin, size_t bytes);

// The cores that this process may use. On a Mac, only the performance cores count.
int core_count();
// The caches of such a core. A size is 0 if the system does not say.
Caches cache_sizes();

// The core that this thread is on, where threads must be moved apart by hand. Elsewhere -1.
int current_core();
// Lets the threads use every core that this one may, except `core`.
void avoid_core(int core, std::span<const std::thread::native_handle_type> threads);

// Has these called around every fork, if the system has forks. Any may be null.
void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// `avx2` includes FMA, and `avx512` is F, DQ, BW and VL.
enum class Feature { avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16, arm_dot };

// Whether the processor has a feature, and the system saves its registers.
bool supports(Feature feature);

}  // namespace lamina::platform
