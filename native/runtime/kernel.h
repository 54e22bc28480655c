// What the runner knows about a kernel: how to describe one, and how to run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace lamina {

enum class DType { float32, float64 };

// Everything about one operation that is known when it is planned.
struct Spec {
  std::string kernel;
  DType dtype = DType::float32;
  int threads = 1;  // the most that the kernel may use; small work should use fewer
  std::map<std::string, std::vector<int64_t>> int_lists;
  std::map<std::string, std::vector<double>> real_lists;

  // These throw std::invalid_argument if the entry is missing. A scalar is a list of one.
  const std::vector<int64_t>& ints(const char* name) const;
  const std::vector<double>& reals(const char* name) const;
  int64_t integer(const char* name) const;
  double real(const char* name) const;

  // False if the entry is missing or zero.
  bool flag(const char* name) const;
};

// A layout in which a kernel can take a constant operand. Kernels that give the same name and sizes
// for the same operand can share one packed copy of it.
struct Packing {
  int operand = 0;
  std::string name;  // empty if the kernel takes none
  std::vector<int64_t> sizes;
  bool lossless = false;  // whether packing only moves the elements, so that it can be undone
  size_t bytes = 0;
};

// One operation at fixed shapes. It does not change once planned, so many threads may run it.
class Kernel {
 public:
  virtual ~Kernel();

  virtual Packing packing() const { return {}; }

  // Rearranges the operand into `packed`, which is aligned to 64 bytes.
  virtual void prepack(const void* /*operand*/, void* /*packed*/) const {}

  // Promises that `run` gets the packed copy in the operand's place. Called before `scratch_bytes`.
  virtual void expect_packed() {}

  // Bytes of temporary memory that `run` needs, for all its threads together.
  virtual size_t scratch_bytes() const { return 0; }

  // Operands are aligned to their element only, and absent optional ones are null. `scratch` is
  // aligned to 64 bytes and holds anything.
  virtual void run(void* const* operands, std::byte* scratch) const = 0;
};

// Builds `K<float>` or `K<double>`, as the spec asks.
template <template <class> class K>
std::unique_ptr<Kernel> make_typed(const Spec& spec) {
  if (spec.dtype == DType::float32) return std::make_unique<K<float>>(spec);
  return std::make_unique<K<double>>(spec);
}

}  // namespace lamina
