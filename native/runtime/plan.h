// Where the runner meets Python: arrays going in, and calls coming out.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <tuple>
#include <vector>

#include "memory/workspace.h"
#include "runtime/routine.h"

namespace lamina {

// A routine with the workspaces and the named buffers that it needs.
class Plan {
 public:
  // Name, NumPy dtype, the elements that the routine reaches, and whether it writes them. A buffer
  // of which it reaches none may be given as anything.
  using Buffer = std::tuple<nanobind::str, nanobind::object, int64_t, bool>;

  Plan(Routine routine, std::array<size_t, kKinds> workspaces, std::vector<Buffer> buffers);

  // Checks the arrays and runs without the interpreter's lock. False if a guard ended the run.
  bool run(const nanobind::args& arrays, double* seconds = nullptr) const;

  size_t size() const { return routine_.size(); }

 private:
  Routine routine_;
  std::array<size_t, kKinds> workspaces_;
  std::vector<Buffer> buffers_;
};

// Calls the function behind a weak reference (a strong one would hide cycles from the collector).
// It gets a bytearray copy of each input, and returns an array of the right size for each output.
std::unique_ptr<Kernel> make_host_call(nanobind::weakref function, std::vector<size_t> input_bytes,
                                       std::vector<size_t> output_bytes);

// Call once, before any of the above.
void import_numpy();

}  // namespace lamina
