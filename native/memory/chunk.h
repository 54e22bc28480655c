// A block divided among arrays that come and go in any order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "block.h"

namespace lamina {

// A freed piece merges with its free neighbours and can be taken again at once. A bump pointer
// would be simpler, but then a loop inside one scope would grow without bound, and one small array
// that outlives its scope would hold the whole block. Taking and giving back cost constant time.
class Chunk {
 public:
  static constexpr size_t kAlignment = 64;

  // The room that an array of this size takes up, with its header.
  static size_t footprint(size_t bytes);
  // The usable size of what `take` returned.
  static size_t size_of(const void* data);

  explicit Chunk(size_t bytes);  // A multiple of kAlignment, and not 0. Throws OutOfMemory.

  void* take(size_t bytes);  // nullptr if no free piece is large enough.
  void give_back(void* data);
  // Returns the pages of free pieces to the system.
  void trim();

  std::byte* data() const { return block_.data(); }
  size_t size() const { return block_.size(); }
  bool empty() const { return taken_ == 0; }

 private:
  struct Piece;

  Piece* find(size_t bytes) const;
  Piece* after(Piece* piece) const;
  void add_free(Piece* piece);
  void remove_free(Piece* piece);

  Block block_;
  size_t taken_ = 0;
  std::array<Piece*, 64> bins_{};  // Bin i lists the free pieces of 2^i to 2^(i+1) - 1 bytes.
  uint64_t filled_bins_ = 0;
};

}  // namespace lamina
