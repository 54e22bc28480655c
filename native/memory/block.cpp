#include "block.h"

#include <atomic>
#include <cstdio>
#include <utility>

#include "fences.h"
#include "platform.h"

namespace lamina {
namespace {

std::atomic<uint64_t> allocations{0};

}  // namespace

uint64_t allocation_count() { return allocations.load(std::memory_order_relaxed); }
void count_allocation() { allocations.fetch_add(1, std::memory_order_relaxed); }

OutOfMemory::OutOfMemory(size_t bytes) : bytes_(bytes) {
  std::snprintf(message_, sizeof message_,
                "A workspace needs %zu bytes (%.1f GB), which the system refused. "
                "Use a smaller batch.",
                bytes, static_cast<double>(bytes) / 1e9);
}

Block::Block(size_t bytes) : data_(platform::map_pages(bytes)), size_(bytes) {
  if (!data_) throw OutOfMemory(bytes);
  count_allocation();
}

Block::Block(Block&& other) noexcept { *this = std::move(other); }

Block& Block::operator=(Block&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Block::~Block() {
  if (!data_) return;
  fences::allow(data_, size_);
  platform::unmap_pages(data_, size_);
}

}  // namespace lamina

#ifdef LAMINA_COUNT_NEW
// The linker's --wrap sends this module's calls of operator new(size_t) here, and nobody else's.
extern "C" void* __real__Znwm(size_t bytes);
extern "C" void* __wrap__Znwm(size_t bytes) {
  lamina::count_allocation();
  return __real__Znwm(bytes);
}
#endif
