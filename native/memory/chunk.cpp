#include "chunk.h"

#include <algorithm>
#include <bit>

#include "platform.h"

namespace lamina {

// The header in front of each piece. The pieces tile the block.
struct alignas(Chunk::kAlignment) Chunk::Piece {
  size_t size;    // With this header.
  Piece* before;  // The neighbour at the lower address.
  bool free = false;
  Piece* previous_in_bin = nullptr;
  Piece* next_in_bin = nullptr;

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this); }
};

namespace {

// Pieces in a size's own bin may be too small. Looking at only a few keeps the time constant.
constexpr int kTriesInOwnBin = 8;

int bin_of(size_t bytes) { return static_cast<int>(std::bit_width(bytes)) - 1; }

}  // namespace

size_t Chunk::footprint(size_t bytes) {
  return sizeof(Piece) + (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
}

size_t Chunk::size_of(const void* data) {
  return (static_cast<const Piece*>(data) - 1)->size - sizeof(Piece);
}

Chunk::Chunk(size_t bytes) : block_(bytes) { add_free(new (data()) Piece{bytes, nullptr}); }

void* Chunk::take(size_t bytes) {
  if (bytes >= size()) return nullptr;
  const size_t needed = footprint(bytes);
  Piece* piece = find(needed);
  if (!piece) return nullptr;
  remove_free(piece);
  if (piece->size > needed) {
    Piece* rest = new (piece->bytes() + needed) Piece{piece->size - needed, piece};
    piece->size = needed;
    add_free(rest);
  }
  ++taken_;
  return piece + 1;
}

void Chunk::give_back(void* data) {
  Piece* piece = static_cast<Piece*>(data) - 1;
  if (Piece* next = after(piece); next && next->free) {
    remove_free(next);
    piece->size += next->size;
  }
  if (Piece* before = piece->before; before && before->free) {
    remove_free(before);
    before->size += piece->size;
    piece = before;
  }
  add_free(piece);
  --taken_;
}

void Chunk::trim() {
  for (Piece* piece : bins_) {
    for (; piece; piece = piece->next_in_bin) {
      platform::discard_pages(piece->bytes() + sizeof(Piece), piece->size - sizeof(Piece));
    }
  }
}

Chunk::Piece* Chunk::find(size_t bytes) const {
  const int bin = bin_of(bytes);
  Piece* piece = bins_[bin];
  for (int tries = 0; piece && tries < kTriesInOwnBin; ++tries, piece = piece->next_in_bin) {
    if (piece->size >= bytes) return piece;
  }
  const uint64_t larger = filled_bins_ >> bin >> 1;
  return larger ? bins_[bin + 1 + std::countr_zero(larger)] : nullptr;
}

Chunk::Piece* Chunk::after(Piece* piece) const {
  std::byte* end = piece->bytes() + piece->size;
  return end < data() + size() ? reinterpret_cast<Piece*>(end) : nullptr;
}

void Chunk::add_free(Piece* piece) {
  if (Piece* next = after(piece)) next->before = piece;
  const int bin = bin_of(piece->size);
  piece->free = true;
  piece->previous_in_bin = nullptr;
  piece->next_in_bin = bins_[bin];
  if (bins_[bin]) bins_[bin]->previous_in_bin = piece;
  bins_[bin] = piece;
  filled_bins_ |= uint64_t{1} << bin;
}

void Chunk::remove_free(Piece* piece) {
  const int bin = bin_of(piece->size);
  piece->free = false;
  (piece->previous_in_bin ? piece->previous_in_bin->next_in_bin : bins_[bin]) = piece->next_in_bin;
  if (piece->next_in_bin) piece->next_in_bin->previous_in_bin = piece->previous_in_bin;
  if (!bins_[bin]) filled_bins_ &= ~(uint64_t{1} << bin);
}

}  // namespace lamina
