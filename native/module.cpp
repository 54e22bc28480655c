// `lamina._native`. Its one caller, lamina.backends.native, is trusted with shapes and addresses;
// the arrays that a plan runs on are checked. src/lamina/_native.pyi describes each name.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "memory/fences.h"
#include "memory/workspace.h"
#include "platform.h"
#include "runtime/instruction_sets.h"
#include "runtime/opcodes.h"
#include "runtime/plan.h"
#include "runtime/processor.h"
#include "runtime/terms.h"

namespace nb = nanobind;

namespace lamina {
namespace {

struct KernelHandle {
  std::shared_ptr<Kernel> kernel;
};

DType dtype_of(size_t itemsize) { return itemsize == 4 ? DType::float32 : DType::float64; }

void bind_kernels(nb::module_& module) {
  nb::class_<KernelHandle>(module, "Kernel")
      .def_prop_ro("scratch_bytes", [](KernelHandle& self) { return self.kernel->scratch_bytes(); })
      .def_prop_ro("packing",
                   [](KernelHandle& self) -> nb::object {
                     const Packing p = self.kernel->packing();
                     if (p.name.empty()) return nb::none();
                     return nb::make_tuple(p.operand, p.name, p.sizes, p.lossless, p.bytes);
                   })
      .def("prepack",
           [](KernelHandle& self, uintptr_t operand, uintptr_t packed) {
             const FlushDenormals flush;
             self.kernel->prepack(reinterpret_cast<void*>(operand),
                                  reinterpret_cast<void*>(packed));
           })
      .def("expect_packed", [](KernelHandle& self) { self.kernel->expect_packed(); });
  module.def("kernel", [](const std::string& set, std::string name, size_t itemsize, int threads,
                          decltype(Spec::int_lists) ints, decltype(Spec::real_lists) reals) {
    const Spec spec{std::move(name), dtype_of(itemsize), threads, std::move(ints),
                    std::move(reals)};
    return KernelHandle{instruction_set(set).make_kernel(spec)};
  });
  module.def("guard", [](size_t itemsize) { return KernelHandle{make_guard(dtype_of(itemsize))}; });
  module.def("loop", [](Routine body, int64_t count, bool reverse, std::vector<int64_t> steps,
                        size_t bytes) {
    return KernelHandle{make_loop(std::move(body), count, reverse, std::move(steps), bytes)};
  });
  module.def("host_call",
             [](nb::callable function, std::vector<size_t> inputs, std::vector<size_t> outputs) {
               return KernelHandle{
                   make_host_call(nb::weakref(function), std::move(inputs), std::move(outputs))};
             });
  module.attr("OPCODES") =
      std::vector<std::string>(std::begin(kOpcodeNames), std::end(kOpcodeNames));
}

void bind_plans(nb::module_& module) {
  nb::class_<Routine> routine(module, "Routine");
  routine.def(nb::init<>())
      .def("append",
           [](Routine& self, KernelHandle& handle, std::vector<Address> operands, Address scratch) {
             self.append({handle.kernel, std::move(operands), scratch});
           });
  if constexpr (fences::kOn) routine.def("confine", &Routine::confine);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<Routine, std::array<size_t, kKinds>, std::vector<Plan::Buffer>>())
      .def("run", [](const Plan& self, nb::args arrays) { return self.run(arrays); })
      .def("time", [](const Plan& self, nb::args arrays) {
        std::vector<double> seconds(self.size());
        self.run(arrays, seconds.data());
        return seconds;
      });
}

void bind_terms(nb::module_& module) {
  using Hashes = nb::ndarray<const uint32_t, nb::ndim<1>, nb::c_contig>;
  using Weights = nb::ndarray<const float, nb::ndim<1>, nb::c_contig>;
  module.def("weigh_terms", [](nb::bytes utf32, nb::bytes kinds, Hashes hashes, Weights idf,
                               bool has_characters, size_t most) {
    if (utf32.size() != 4 * kinds.size() || !hashes.size() || hashes.size() != idf.size()) {
      throw nb::value_error("Expected a kind for each character, and an idf for each hash.");
    }
    const Vocabulary vocabulary{hashes.data(), idf.data(), hashes.size(), has_characters};
    const auto terms = weigh_terms(utf32.c_str(), kinds.c_str(), kinds.size(), vocabulary, most);
    return nb::bytes(terms.data(), terms.size() * sizeof(Term));
  });
}

void bind_processor(nb::module_& module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.emplace_back(set.name);
    return names;
  });
  module.def("core_count", &platform::core_count);
  module.def("cache_sizes", [] { return std::array{caches().l1, caches().l2, caches().l3}; });
  module.def("has_bfloat16",
             [](const std::string& set) { return instruction_set(set).has_bfloat16(); });
  module.def(
      "measure_peak",
      [](const std::string& set, int threads) {
        return measure_peak(instruction_set(set), threads);
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace lamina

NB_MODULE(_native, module) {
  // Plans that users keep in globals or daemon threads may outlive the interpreter, harmlessly.
  nb::set_leak_warnings(false);
  lamina::import_numpy();
  lamina::bind_kernels(module);
  lamina::bind_plans(module);
  lamina::bind_terms(module);
  lamina::bind_processor(module);
  lamina::bind_memory(module);
}
