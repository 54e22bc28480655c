#include "runtime/kernel.h"

#include <stdexcept>

namespace lamina {
namespace {

template <class Lists>
const auto& entry(const Lists& lists, const std::string& kernel, const char* name) {
  const auto found = lists.find(name);
  if (found == lists.end()) throw std::invalid_argument(kernel + " needs '" + name + "'");
  return found->second;
}

}  // namespace

const std::vector<int64_t>& Spec::ints(const char* name) const {
  return entry(int_lists, kernel, name);
}

const std::vector<double>& Spec::reals(const char* name) const {
  return entry(real_lists, kernel, name);
}

int64_t Spec::integer(const char* name) const { return ints(name).at(0); }

double Spec::real(const char* name) const { return reals(name).at(0); }

bool Spec::flag(const char* name) const { return int_lists.contains(name) && integer(name) != 0; }

Kernel::~Kernel() = default;

}  // namespace lamina
