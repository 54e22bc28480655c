#include "block.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <utility>

#include "fences.h"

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

Block::Block(size_t bytes) : size_(bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw OutOfMemory(bytes);
  data_ = static_cast<std::byte*>(pages);
  count_allocation();
#ifdef MADV_HUGEPAGE
  // Fewer TLB misses. 4 MB is the least that is sure to hold an aligned 2 MB page.
  if (bytes >= size_t{4} << 20) madvise(pages, bytes, MADV_HUGEPAGE);
#endif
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
  munmap(data_, size_);
}

void discard_pages(std::byte* begin, size_t bytes) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(begin);
  const uintptr_t first = (address + page - 1) / page * page;
  const uintptr_t last = (address + bytes) / page * page;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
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
