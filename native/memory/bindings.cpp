// `lamina._native.memory`: arenas as NumPy data allocators (NEP 49).
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
// NumPy's table of functions is not ISO C++: it casts object pointers to function pointers.
#pragma GCC diagnostic ignored "-Wpedantic"
#include <numpy/ndarrayobject.h>

#include <memory>
#include <string>
#include <utility>

#include "arena.h"
#include "workspace.h"

namespace nb = nanobind;

namespace lamina {
namespace {

// What NumPy's handler capsule owns. Every array holds the capsule that allocated it.
struct Handler : PyDataMem_Handler {
  std::shared_ptr<Arena> arena;
};

nb::capsule make_handler(const std::shared_ptr<Arena>& arena) {
  const PyDataMemAllocator allocator{
      arena.get(),
      [](void* self, size_t bytes) { return static_cast<Arena*>(self)->allocate(bytes, false); },
      [](void* self, size_t count, size_t size) -> void* {
        size_t bytes;
        if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
        return static_cast<Arena*>(self)->allocate(bytes, true);
      },
      [](void* self, void* data, size_t bytes) {
        return static_cast<Arena*>(self)->reallocate(data, bytes);
      },
      [](void*, void* data, size_t) { Arena::deallocate(data); }};
  PyDataMem_Handler* handler = new Handler{{"lamina", 1, allocator}, arena};
  return nb::capsule(handler, "mem_handler", [](void* pointer) noexcept {
    delete static_cast<Handler*>(static_cast<PyDataMem_Handler*>(pointer));
  });
}

// The owner of an arena. Its memory goes with this object, though arrays may outlive both.
struct OwnedArena {
  explicit OwnedArena(std::string name)
      : arena(std::make_shared<Arena>(std::move(name))), handler(make_handler(arena)) {}
  OwnedArena(const OwnedArena&) = delete;
  ~OwnedArena() { arena->retire(); }

  std::shared_ptr<Arena> arena;
  nb::capsule handler;
};

nb::object swap_handler(nb::handle handler) {
  PyObject* previous = PyDataMem_SetHandler(handler.is_none() ? nullptr : handler.ptr());
  if (!previous) throw nb::python_error();
  return nb::steal(previous);
}

}  // namespace

void bind_memory(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::module_ memory = module.def_submodule("memory");

  nb::class_<OwnedArena>(memory, "Arena")
      .def(nb::init<std::string>())
      .def_ro("handler", &OwnedArena::handler)
      .def("open", [](OwnedArena& self) { self.arena->open(); })
      .def("close", [](OwnedArena& self) { self.arena->close(); })
      .def("set_limit", [](OwnedArena& self, size_t bytes) { self.arena->set_limit(bytes); })
      .def_prop_ro("on_own_thread", [](OwnedArena& self) { return self.arena->on_own_thread(); })
      .def_prop_ro("depth", [](OwnedArena& self) { return self.arena->usage().depth; })
      .def_prop_ro("size", [](OwnedArena& self) { return self.arena->usage().size; })
      .def_prop_ro("used", [](OwnedArena& self) { return self.arena->usage().used; })
      .def_prop_ro("spilled", [](OwnedArena& self) { return self.arena->usage().spilled; });

  memory.def("swap_handler", &swap_handler, nb::arg("handler").none());
  memory.def("name_at", &Arena::name_at);
  memory.def("allocation_count", &allocation_count);
  memory.def("reserved_bytes", [] {
    const char* const names[kKinds] = {"activations", "gradients", "working", "cache"};
    nb::dict bytes;
    for (size_t kind = 0; kind < kKinds; ++kind) bytes[names[kind]] = reserved_bytes(Kind(kind));
    return bytes;
  });
}

}  // namespace lamina
