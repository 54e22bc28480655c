// What the address sanitizer must be told, since a workspace is one block and it sees no borders
// inside. In a build with LAMINA_FENCES, workspaces are forbidden except for the tensors of the
// kernel that is running, and there is a gap on each side of those. Otherwise this costs nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(LAMINA_FENCES)
#include <sanitizer/asan_interface.h>
#endif

namespace lamina::fences {

#if defined(LAMINA_FENCES)
inline constexpr bool kOn = true;
inline void forbid(const void* begin, size_t bytes) { ASAN_POISON_MEMORY_REGION(begin, bytes); }
inline void allow(const void* begin, size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(begin, bytes); }
#else
inline constexpr bool kOn = false;
inline void forbid(const void*, size_t) {}
inline void allow(const void*, size_t) {}
#endif

// Gaps come from doubling the planner's offsets, which are multiples of 64, and adding 64.
inline constexpr size_t kSpread = kOn ? 2 : 1;
inline constexpr int64_t shift_for(int64_t offset) { return offset + 64; }

}  // namespace lamina::fences
