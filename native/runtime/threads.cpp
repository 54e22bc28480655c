#include "runtime/threads.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "platform.h"
#include "runtime/processor.h"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the Python between two steps and the serial kernels inside one.
constexpr auto kSpinTime = std::chrono::microseconds(500);

// After this long the core is offered to whoever else wants it. Not sooner, since even a process of
// the lowest priority then keeps it for milliseconds, and most waits within a step are shorter.
constexpr auto kYieldTime = std::chrono::microseconds(200);

// Pauses (some 20 ns each) between looks at the clock.
constexpr int kPausesPerLook = 128;

// Spins until `ready()`, or for kSpinTime; returns which.
template <class Ready>
bool spin_until(const Ready& ready) {
  Clock::time_point start{};
  for (;;) {
    for (int i = 0; i < kPausesPerLook; ++i) {
      if (ready()) return true;
      relax();
    }
    const auto now = Clock::now();
    if (start == Clock::time_point{}) start = now;
    if (now - start > kSpinTime) return false;
    if (now - start > kYieldTime) std::this_thread::yield();
  }
}

// Waits until `word` holds a value that `wanted` accepts. Whoever changes it must notify.
template <class T, class Wanted>
void await(const std::atomic<T>& word, const Wanted& wanted) {
  if (spin_until([&] { return wanted(word.load(std::memory_order_acquire)); })) return;
  for (T seen = word.load(); !wanted(seen); seen = word.load()) word.wait(seen);
}

// A thread with a mailbox for one share. A posted share goes to whoever claims it first.
class alignas(64) Worker {
 public:
  explicit Worker(int share) : share_(share) {
    std::thread thread([this] { serve(); });
    handle_ = thread.native_handle();
    thread.detach();
  }

  std::thread::native_handle_type handle() const { return handle_; }

  void post(void (*call)(const void*, int), const void* job) {
    call_ = call;
    job_ = job;
    announce(kPosted);
  }

  void run_if_unclaimed() {
    int expected = kPosted;
    if (state_.load(std::memory_order_relaxed) != kPosted ||
        !state_.compare_exchange_strong(expected, kClaimed)) {
      return;
    }
    call_(job_, share_);
    announce(kIdle);
  }

  void join() const {
    await(state_, [](int state) { return state == kIdle; });
  }

 private:
  static constexpr int kIdle = 0, kPosted = 1, kClaimed = 2;

  void announce(int state) {
    state_.store(state);
    state_.notify_all();
  }

  [[noreturn]] void serve() {
    const FlushDenormals flush;
    for (;;) {
      await(state_, [](int state) { return state == kPosted; });
      run_if_unclaimed();
    }
  }

  std::atomic<int> state_{kIdle};
  const int share_;
  std::thread::native_handle_type handle_;
  void (*call_)(const void*, int) = nullptr;
  const void* job_ = nullptr;
};

struct Pool {
  std::mutex taken;
  std::vector<std::unique_ptr<Worker>> workers;
  std::vector<std::thread::native_handle_type> handles;
  int avoided_core = -1;
  Clock::time_point last_moved{};

  // Starts workers until there are `count`; false if the system refuses.
  bool grow(size_t count) {
    if (workers.size() >= count) return true;
    avoided_core = -1;
    workers.reserve(count);
    handles.reserve(count);
    try {
      while (workers.size() < count) {
        workers.push_back(std::make_unique<Worker>(static_cast<int>(workers.size()) + 1));
        handles.push_back(workers.back()->handle());
      }
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  // Linux can leave a worker on its caller's core for seconds while others idle, above all in a
  // virtual machine. So workers may use every core that the caller may, except the one it is on.
  void avoid_callers_core() {
    const int core = platform::current_core();
    if (core == avoided_core) return;
    // Callers on different cores may take turns with the pool, and each move is a system call.
    const auto now = Clock::now();
    if (now - last_moved < std::chrono::milliseconds(2)) return;
    avoided_core = core;
    last_moved = now;
    platform::avoid_core(core, handles);
  }
};

// Pools are never destroyed: their workers outlive `main`, and do not exist after a fork.
Pool& pool() {
  static Pool* current = [] {
    platform::at_fork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

// Keeps a nested job from locking the pool that its own thread holds.
thread_local bool holds_pool = false;

}  // namespace

void detail::run_shares(int count, void (*call)(const void*, int), const void* job) {
  Pool& team = pool();
  const size_t helpers = static_cast<size_t>(count) - 1;
  std::unique_lock lock(team.taken, std::defer_lock);
  if (holds_pool || !lock.try_lock() || !team.grow(helpers)) {
    for (int share = 0; share < count; ++share) call(job, share);
    return;
  }
  holds_pool = true;
  team.avoid_callers_core();
  for (size_t i = 0; i < helpers; ++i) team.workers[i]->post(call, job);
  call(job, 0);
  for (size_t i = 0; i < helpers; ++i) team.workers[i]->run_if_unclaimed();
  for (size_t i = 0; i < helpers; ++i) team.workers[i]->join();
  holds_pool = false;
}

}  // namespace lamina
