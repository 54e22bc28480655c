#include "arena.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "chunk.h"
#include "platform.h"

namespace lamina {
namespace {

// A range of addresses that belongs to an arena: a chunk, or else one array that spilled.
struct Region {
  size_t size;
  std::shared_ptr<Arena> arena;
  std::unique_ptr<Chunk> chunk;
};
using Regions = std::map<uintptr_t, Region>;

// Guards the regions and every arena. NumPy mostly holds the GIL when it allocates, so this one
// lock is all but uncontended, and `fork` has only one to take.
std::mutex mutex;

// Never destroyed: arrays may be freed while the process exits.
Regions& regions = *new Regions;

[[maybe_unused]] const bool guards_forks = [] {
  platform::at_fork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return true;
}();

uintptr_t address_of(const void* data) { return reinterpret_cast<uintptr_t>(data); }

Regions::iterator region_at(uintptr_t address) {
  auto region = regions.upper_bound(address);
  if (region == regions.begin()) return regions.end();
  --region;
  return address - region->first < region->second.size ? region : regions.end();
}

size_t size_of(const void* data, const Region& region) {
  return region.chunk ? Chunk::size_of(data) : region.size;
}

void* from_heap(size_t bytes, bool zeroed) {
  return zeroed ? std::calloc(bytes, 1) : std::malloc(bytes);
}

// Unlike the system's thread ids, these are never used again.
uint64_t this_thread() {
  static std::atomic<uint64_t> threads{0};
  thread_local const uint64_t id = ++threads;
  return id;
}

}  // namespace

Arena::Arena(std::string name) : name_(std::move(name)), thread_(this_thread()) {}

bool Arena::on_own_thread() const { return thread_ == this_thread(); }

Arena::Usage Arena::usage() const {
  std::lock_guard lock(mutex);
  return usage_;
}

void Arena::open() {
  std::lock_guard lock(mutex);
  if (usage_.depth++ > 0) return;
  usage_.spilled = 0;
  peak_ = usage_.used;
}

void Arena::close() {
  std::lock_guard lock(mutex);
  if (usage_.depth == 0 || --usage_.depth > 0 || usage_.spilled == 0) return;
  // What outlives this pass will sit beside the next one's arrays. Half as much again covers the
  // gaps between arrays, and costs nothing until it is touched.
  const size_t needed = std::max(peak_ + usage_.used, usage_.size);
  resize(std::min(needed + needed / 2, usage_.limit));
}

void Arena::set_limit(size_t bytes) {
  std::lock_guard lock(mutex);
  usage_.limit = bytes;
  if (usage_.size > bytes) resize(bytes);
}

void Arena::retire() { set_limit(0); }

void Arena::resize(size_t bytes) noexcept {
  bytes -= bytes % Chunk::kAlignment;
  if (bytes == usage_.size) return;
  usage_.size = 0;
  if (Chunk* old = std::exchange(chunk_, nullptr); old && old->empty()) {
    regions.erase(address_of(old->data()));
  } else if (old) {
    old->trim();  // It goes with its last array.
  }
  if (bytes == 0) return;
  try {
    auto chunk = std::make_unique<Chunk>(bytes);
    const uintptr_t address = address_of(chunk->data());
    const auto added =
        regions.emplace(address, Region{bytes, shared_from_this(), std::move(chunk)});
    chunk_ = added.first->second.chunk.get();
    usage_.size = bytes;
  } catch (const std::bad_alloc&) {
    // The next pass spills, as this one did.
  }
}

void* Arena::allocate(size_t bytes, bool zeroed) noexcept {
  bytes = std::max<size_t>(bytes, 1);
  std::unique_lock lock(mutex);
  if (usage_.depth == 0 || !on_own_thread()) {
    lock.unlock();
    return from_heap(bytes, zeroed);
  }
  void* const piece = chunk_ ? chunk_->take(bytes) : nullptr;
  void* const data = piece ? piece : spill(bytes, zeroed);
  if (!data) return nullptr;
  usage_.used += Chunk::footprint(bytes);
  peak_ = std::max(peak_, usage_.used);
  lock.unlock();
  if (piece && zeroed) std::memset(piece, 0, bytes);
  return data;
}

void* Arena::spill(size_t bytes, bool zeroed) noexcept {
  void* data = from_heap(bytes, zeroed);
  if (!data) return nullptr;
  try {
    regions.emplace(address_of(data), Region{bytes, shared_from_this(), nullptr});
  } catch (const std::bad_alloc&) {
    std::free(data);
    return nullptr;
  }
  count_allocation();
  usage_.spilled += bytes;
  return data;
}

void* Arena::reallocate(void* data, size_t bytes) noexcept {
  if (!data) return allocate(bytes, false);
  std::unique_lock lock(mutex);
  const auto region = region_at(address_of(data));
  if (region == regions.end()) {
    lock.unlock();
    return std::realloc(data, std::max<size_t>(bytes, 1));
  }
  const size_t old_bytes = size_of(data, region->second);
  lock.unlock();
  void* moved = allocate(bytes, false);
  if (!moved) return nullptr;
  std::memcpy(moved, data, std::min(bytes, old_bytes));
  deallocate(data);
  return moved;
}

void Arena::deallocate(void* data) noexcept {
  std::unique_lock lock(mutex);
  if (const auto found = region_at(address_of(data)); found != regions.end()) {
    Region& region = found->second;
    region.arena->usage_.used -= Chunk::footprint(size_of(data, region));
    if (Chunk* chunk = region.chunk.get()) {
      chunk->give_back(data);
      if (chunk->empty() && chunk != region.arena->chunk_) regions.erase(found);
      return;
    }
    regions.erase(found);
  }
  lock.unlock();
  std::free(data);
}

std::optional<std::string> Arena::name_at(uintptr_t address) {
  std::lock_guard lock(mutex);
  const auto region = region_at(address);
  if (region == regions.end()) return std::nullopt;
  return region->second.arena->name_;
}

}  // namespace lamina
