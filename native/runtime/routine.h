// A list of kernels with the addresses of their operands, and the kernels that steer one.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/kernel.h"

namespace lamina {

// A region of memory, which is located on each run, and a byte offset from it.
using Address = std::pair<size_t, int64_t>;

// The offset and the bytes of a tensor or of scratch memory, in its workspace.
using Room = std::pair<int64_t, size_t>;

struct Instruction {
  std::shared_ptr<Kernel> kernel;
  std::vector<Address> operands;
  Address scratch;
  std::vector<std::pair<Address, size_t>> allowed = {};  // see memory/fences.h
};

class Routine {
 public:
  void append(Instruction instruction);
  // With fences: the last instruction may touch only these rooms, which are each operand's and then
  // its scratch memory's. That of an operand outside the workspaces is empty.
  void confine(const std::vector<Room>& rooms);
  size_t size() const { return instructions_.size(); }

  // `regions` holds the address of each region. Adds each instruction's time to `seconds` if given.
  void run(const uintptr_t* regions, double* seconds = nullptr) const;

 private:
  std::vector<Instruction> instructions_;
  size_t most_operands_ = 0;
};

// Region 0 is at address 0, for constants and null operands. The workspaces and then the buffers
// follow it.
inline constexpr size_t kFirstWorkspace = 1, kFirstBuffer = 5;

// Runs `body` a number of times. Operand i is the body's buffer i, and moves on by `steps[i]` bytes
// each time, or back towards its start if `reverse`. The body's workspaces are all the loop's
// scratch memory.
std::unique_ptr<Kernel> make_loop(Routine body, int64_t count, bool reverse,
                                  std::vector<int64_t> steps, size_t scratch_bytes);

// Thrown by a guard, to end the run.
struct GuardFailed {};

// Throws GuardFailed unless its one operand is finite.
std::unique_ptr<Kernel> make_guard(DType dtype);

}  // namespace lamina
