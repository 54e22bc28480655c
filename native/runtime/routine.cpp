#include "runtime/routine.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "memory/fences.h"

namespace lamina {
namespace {

class Loop final : public Kernel {
 public:
  Loop(Routine body, int64_t count, bool reverse, std::vector<int64_t> steps, size_t scratch_bytes)
      : body_(std::move(body)),
        count_(count),
        reverse_(reverse),
        steps_(std::move(steps)),
        bytes_(scratch_bytes * fences::kSpread) {}

  size_t scratch_bytes() const override { return bytes_; }

  void run(void* const* operands, std::byte* scratch) const override {
    auto* regions =
        static_cast<uintptr_t*>(__builtin_alloca((kFirstBuffer + steps_.size()) * sizeof(void*)));
    regions[0] = 0;
    std::fill(regions + kFirstWorkspace, regions + kFirstBuffer, uintptr_t(scratch));
    fences::forbid(scratch, bytes_);
    for (int64_t pass = 0; pass < count_; ++pass) {
      for (size_t i = 0; i < steps_.size(); ++i) {
        regions[kFirstBuffer + i] =
            uintptr_t(operands[i]) + (reverse_ ? count_ - 1 - pass : pass) * steps_[i];
      }
      body_.run(regions);
    }
  }

 private:
  Routine body_;
  int64_t count_;
  bool reverse_;
  std::vector<int64_t> steps_;
  size_t bytes_;
};

template <class T>
struct Guard final : Kernel {
  void run(void* const* operands, std::byte*) const override {
    if (!std::isfinite(*static_cast<const T*>(operands[0]))) throw GuardFailed{};
  }
};

std::byte* locate(const uintptr_t* regions, Address at) {
  return reinterpret_cast<std::byte*>(regions[at.first] + at.second);
}

// Opens an instruction's rooms while it lives.
struct Admission {
  const Instruction& instruction;
  const uintptr_t* regions;

  Admission(const Instruction& admitted, const uintptr_t* where)
      : instruction(admitted), regions(where) {
    each_room(fences::allow);
  }
  ~Admission() { each_room(fences::forbid); }

  void each_room(void (*mark)(const void*, size_t)) const {
    if constexpr (fences::kOn) {
      for (const auto& [at, bytes] : instruction.allowed) mark(locate(regions, at), bytes);
    }
  }
};

}  // namespace

void Routine::append(Instruction instruction) {
  most_operands_ = std::max(most_operands_, instruction.operands.size());
  instructions_.push_back(std::move(instruction));
}

void Routine::confine(const std::vector<Room>& rooms) {
  Instruction& last = instructions_.back();
  for (size_t i = 0; i < rooms.size(); ++i) {
    const auto [offset, bytes] = rooms[i];
    if (bytes == 0) continue;
    Address& at = i < last.operands.size() ? last.operands[i] : last.scratch;
    at.second += fences::shift_for(offset);
    last.allowed.push_back({{at.first, offset + fences::shift_for(offset)}, bytes});
  }
}

void Routine::run(const uintptr_t* regions, double* seconds) const {
  using Clock = std::chrono::steady_clock;
  // On the stack, since a run must not allocate.
  auto** operands = static_cast<void**>(__builtin_alloca((most_operands_ + 1) * sizeof(void*)));
  auto start = seconds ? Clock::now() : Clock::time_point{};
  for (const Instruction& instruction : instructions_) {
    const Admission admission(instruction, regions);
    std::ranges::transform(instruction.operands, operands,
                           [regions](Address at) { return locate(regions, at); });
    instruction.kernel->run(operands, locate(regions, instruction.scratch));
    if (seconds) {
      const auto now = Clock::now();
      *seconds++ += std::chrono::duration<double>(now - std::exchange(start, now)).count();
    }
  }
}

std::unique_ptr<Kernel> make_loop(Routine body, int64_t count, bool reverse,
                                  std::vector<int64_t> steps, size_t scratch_bytes) {
  return std::make_unique<Loop>(std::move(body), count, reverse, std::move(steps), scratch_bytes);
}

std::unique_ptr<Kernel> make_guard(DType dtype) {
  if (dtype == DType::float32) return std::make_unique<Guard<float>>();
  return std::make_unique<Guard<double>>();
}

}  // namespace lamina
