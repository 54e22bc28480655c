// The builds of the kernels, one per instruction set, of which one is chosen at run time.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace lamina {

struct InstructionSet {
  const char* name;
  std::unique_ptr<Kernel> (*make_kernel)(const Spec&);
  double (*burn)(int64_t rounds);
  bool (*has_bfloat16)();
};

// Those that were built and that this processor has, the fastest first.
std::vector<InstructionSet> instruction_sets();

// Throws std::invalid_argument unless it is one of the above.
InstructionSet instruction_set(const std::string& name);

// The most float32 operations per second that this many threads can do. Takes about 50 ms.
double measure_peak(const InstructionSet& set, int threads);

}  // namespace lamina
