// Memory taken straight from the operating system, and the count of such requests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

namespace lamina {

// Python sees this as a MemoryError that gives the size.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(size_t bytes);
  size_t bytes() const { return bytes_; }
  const char* what() const noexcept override { return message_; }

 private:
  size_t bytes_;
  char message_[128];
};

// Whole pages. They cost nothing until first touched, and go back to the system with the block,
// which malloc does not promise.
class Block {
 public:
  Block() = default;
  explicit Block(size_t bytes);  // Throws OutOfMemory.
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// How often this module has asked for memory, on any thread: blocks, arrays that spilled and,
// on Linux, every `new` in its code.
uint64_t allocation_count();
void count_allocation();

}  // namespace lamina
