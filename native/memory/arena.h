// The part of a workspace that NumPy allocates from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace lamina {

class Chunk;

// An arena serves the thread that made it, while it is open. Any other request goes to the heap.
// What does not fit spills to the heap too, but counts as the arena's: when the pass ends, the
// arena grows to hold it. Memory may be resized or freed at any time, on any thread.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  struct Usage {
    size_t size = 0;
    size_t limit = SIZE_MAX;
    size_t used = 0;     // By the arrays alive now, those that spilled included.
    size_t spilled = 0;  // In the current pass, or else the last.
    size_t depth = 0;    // How many scopes have it open.
  };

  explicit Arena(std::string name);

  // Scopes nest. A pass runs from the outermost `open` to its `close`.
  void open();
  void close();
  void set_limit(size_t bytes);
  // Gives up the arena's memory, but for what arrays still use. Its owner must call this last.
  void retire();

  bool on_own_thread() const;
  Usage usage() const;

  // As malloc (or calloc), realloc and free.
  void* allocate(size_t bytes, bool zeroed) noexcept;
  void* reallocate(void* data, size_t bytes) noexcept;
  static void deallocate(void* data) noexcept;

  // The name of the arena that an address belongs to.
  static std::optional<std::string> name_at(uintptr_t address);

 private:
  void* spill(size_t bytes, bool zeroed) noexcept;
  void resize(size_t bytes) noexcept;

  const std::string name_;
  const uint64_t thread_;
  Chunk* chunk_ = nullptr;
  Usage usage_;
  size_t peak_ = 0;  // The most in use during this pass.
};

}  // namespace lamina
