// A fused elementwise chain that another kernel runs on pieces of its result, while they are
// cached.
#pragma once

#include <memory>
#include <span>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

class Chain {
 public:
  virtual ~Chain() = default;

  // Pieces go quickest if their length is a multiple of this.
  virtual int64_t grain() const = 0;

  // The scratch memory of one thread, which must `start` it before it runs any piece.
  virtual size_t thread_bytes() const = 0;
  virtual void start(std::byte* scratch) const = 0;

  // The numbers of the streams that have an element of their own for each of the chain's.
  virtual std::span<const int> dense_streams() const = 0;

  // Computes `length` elements from each `first + rows[i]`.
  virtual void run_rows(void* const* streams, std::byte* scratch, int64_t first,
                        std::span<const int64_t> rows, int64_t length) const = 0;
};

// From the entries of "elementwise", with "chain_shape" for "shape". It may have no total.
std::unique_ptr<Chain> make_chain(Spec spec);

}  // namespace lamina::LAMINA_ISA
