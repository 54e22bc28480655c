// The memory that plans run in: one workspace of each kind per thread, shared by all its plans.
#pragma once

#include <cstddef>

#include "block.h"

namespace nanobind {
class module_;
}

namespace lamina {

enum class Kind { activations, gradients, working, cache };
inline constexpr size_t kKinds = 4;

// The use of `bytes` of this thread's workspace of one kind, for as long as the lease lives.
//
// The memory is 64-byte aligned and holds whatever its last user left. A workspace grows to the
// largest lease that it has served, so from then on a lease takes no lock and allocates nothing.
// Leases of one kind nest, as when a host call runs another plan: each gets memory of its own,
// and they must end in reverse order, on the thread that took them.
class Lease {
 public:
  Lease(Kind kind, size_t bytes);  // Throws OutOfMemory.
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { --*depth_; }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  size_t* depth_;
};

// The bytes that this thread's workspace of one kind holds for leases.
size_t reserved_bytes(Kind kind);

// Adds the submodule `memory`.
void bind_memory(nanobind::module_& module);

}  // namespace lamina
