#include "runtime/plan.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarrayobject.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "runtime/processor.h"

namespace nb = nanobind;

namespace lamina {
namespace {

// Null unless the object is an aligned C-contiguous array in this machine's byte order.
PyArrayObject* as_plain_array(PyObject* object) {
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  return PyArray_Check(object) && PyArray_ISCARRAY_RO(array) ? array : nullptr;
}

void* checked_data(PyObject* object, const Plan::Buffer& buffer) {
  const auto& [name, dtype, size, written] = buffer;
  if (size == 0) return nullptr;
  PyArrayObject* array = as_plain_array(object);
  if (array && PyArray_TYPE(array) == reinterpret_cast<PyArray_Descr*>(dtype.ptr())->type_num &&
      PyArray_SIZE(array) >= size && (!written || PyArray_ISWRITEABLE(array))) {
    return PyArray_DATA(array);
  }
  const nb::str message("The buffer {!r} must be a {}C-contiguous {} array of at least {} values.");
  throw nb::value_error(message.format(name, written ? "writable " : "", dtype, size).c_str());
}

// Gives up the interpreter's lock for a while. Python ends a daemon thread that asks for it back
// during shutdown by unwinding the stack, which would abort the process; such a thread sleeps here.
struct Unlocked {
  PyThreadState* state = PyEval_SaveThread();

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
};

class HostCall final : public Kernel {
 public:
  HostCall(nb::weakref function, std::vector<size_t> input_bytes, std::vector<size_t> output_bytes)
      : function_(std::move(function)),
        input_bytes_(std::move(input_bytes)),
        output_bytes_(std::move(output_bytes)) {}

  void run(void* const* operands, std::byte*) const override {
    const FlushDenormals keep(false);
    const nb::gil_scoped_acquire lock;
    nb::list inputs;
    for (const size_t bytes : input_bytes_) inputs.append(nb::bytearray(*operands++, bytes));
    const nb::object outputs = function_()(inputs);
    for (size_t i = 0; i < output_bytes_.size(); ++i) {
      const nb::object output = outputs[i];
      PyArrayObject* array = as_plain_array(output.ptr());
      if (!array || static_cast<size_t>(PyArray_NBYTES(array)) != output_bytes_[i]) {
        throw nb::value_error("A host call must return contiguous arrays of the planned sizes.");
      }
      std::copy_n(PyArray_BYTES(array), output_bytes_[i], static_cast<char*>(operands[i]));
    }
  }

 private:
  nb::weakref function_;
  std::vector<size_t> input_bytes_, output_bytes_;
};

}  // namespace

Plan::Plan(Routine routine, std::array<size_t, kKinds> workspaces, std::vector<Buffer> buffers)
    : routine_(std::move(routine)), workspaces_(workspaces), buffers_(std::move(buffers)) {
  for (const Buffer& buffer : buffers_) {
    if (!PyArray_DescrCheck(std::get<1>(buffer).ptr())) throw nb::type_error("expected a dtype");
  }
}

bool Plan::run(const nb::args& arrays, double* seconds) const {
  static_assert(kFirstBuffer == kFirstWorkspace + kKinds);
  if (arrays.size() != buffers_.size()) throw nb::type_error("A plan takes one array per buffer.");
  const size_t count = kFirstBuffer + buffers_.size();
  auto* regions = static_cast<uintptr_t*>(__builtin_alloca(count * sizeof(uintptr_t)));
  std::fill_n(regions, kFirstBuffer, 0);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    regions[kFirstBuffer + i] = uintptr_t(checked_data(arrays[i].ptr(), buffers_[i]));
  }
  std::optional<Lease> leases[kKinds];
  for (size_t kind = 0; kind < kKinds; ++kind) {
    if (workspaces_[kind] == 0) continue;
    leases[kind].emplace(static_cast<Kind>(kind), workspaces_[kind]);
    regions[kFirstWorkspace + kind] = uintptr_t(leases[kind]->data());
  }
  try {
    const Unlocked unlocked;
    const FlushDenormals flush;
    routine_.run(regions, seconds);
  } catch (const GuardFailed&) {
    return false;
  }
  return true;
}

std::unique_ptr<Kernel> make_host_call(nb::weakref function, std::vector<size_t> input_bytes,
                                       std::vector<size_t> output_bytes) {
  return std::make_unique<HostCall>(std::move(function), std::move(input_bytes),
                                    std::move(output_bytes));
}

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

}  // namespace lamina
