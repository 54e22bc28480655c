#include "runtime/threads.h"

#include <pthread.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/processor.h"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the Python between two steps and the serial kernels inside one.
constexpr auto kSpinTime = std::chrono::microseconds(500);

// Pauses (some 20 ns each) between offers of the core to whoever else wants it.
constexpr int kPausesPerYield = 128;

// Spins until `ready()`, or for kSpinTime; returns which.
template <class Ready>
bool spin_until(const Ready& ready) {
  Clock::time_point deadline{};
  for (;;) {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (ready()) return true;
      relax();
    }
    const auto now = Clock::now();
    if (deadline == Clock::time_point{}) deadline = now + kSpinTime;
    if (now > deadline) return false;
    std::this_thread::yield();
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
    std::thread([this] { serve(); }).detach();
  }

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
  void (*call_)(const void*, int) = nullptr;
  const void* job_ = nullptr;
};

struct Pool {
  std::mutex taken;
  std::vector<std::unique_ptr<Worker>> workers;

  // Starts workers until there are `count`; false if the system refuses.
  bool grow(size_t count) {
    workers.reserve(count);
    try {
      while (workers.size() < count) {
        workers.push_back(std::make_unique<Worker>(static_cast<int>(workers.size()) + 1));
      }
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }
};

// Pools are never destroyed: their workers outlive `main`, and do not exist after a fork.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

// Keeps a nested job from locking the pool that its own thread holds.
thread_local bool holds_pool = false;

}  // namespace

void Barrier::wait() {
  if (threads_ == 1) return;
  const unsigned round = round_.load(std::memory_order_acquire);
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 < threads_) {
    return await(round_, [round](unsigned now) { return now != round; });
  }
  arrived_.store(0, std::memory_order_relaxed);
  round_.store(round + 1);
  round_.notify_all();
}

void detail::run_shares(int count, Shares shares, void (*call)(const void*, int), const void* job) {
  Pool& team = pool();
  const size_t helpers = static_cast<size_t>(count) - 1;
  std::unique_lock lock(team.taken, std::defer_lock);
  if (shares == Shares::concurrent) {
    lock.lock();
    if (!team.grow(helpers)) {
      throw std::runtime_error("the system refused to start a thread; use lamina.set_threads(1)");
    }
  } else if (holds_pool || !lock.try_lock() || !team.grow(helpers)) {
    for (int share = 0; share < count; ++share) call(job, share);
    return;
  }
  holds_pool = true;
  for (size_t i = 0; i < helpers; ++i) team.workers[i]->post(call, job);
  call(job, 0);
  if (shares == Shares::independent) {
    for (size_t i = 0; i < helpers; ++i) team.workers[i]->run_if_unclaimed();
  }
  for (size_t i = 0; i < helpers; ++i) team.workers[i]->join();
  holds_pool = false;
}

}  // namespace lamina
