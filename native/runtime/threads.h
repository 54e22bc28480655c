// The process's pool of worker threads. Workers spin briefly between jobs and then sleep; the pool
// starts afresh in the child of a fork. Handing out a job costs about a third of a microsecond,
// plus the cache misses of moving data between cores. Jobs must not throw.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace lamina {

// A meeting point for the threads of one `together` job.
class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  // Returns when all the threads have called it; their earlier writes are then visible.
  void wait();

 private:
  const int threads_;
  alignas(64) std::atomic<int> arrived_{0};
  alignas(64) std::atomic<unsigned> round_{0};
};

namespace detail {

enum class Shares { independent, concurrent };

void run_shares(int count, Shares shares, void (*call)(const void* job, int share),
                const void* job);

template <class F>
void run_shares(int count, Shares shares, const F& job) {
  run_shares(
      count, shares, [](const void* f, int share) { (*static_cast<const F*>(f))(share); }, &job);
}

}  // namespace detail

// Calls f(thread, threads) once for each `thread` below `threads`, and waits for them all.
// The calls must not wait for each other: when the pool is taken or a worker is slow to start, the
// caller does that worker's share too. So results depend on `threads` and on nothing else.
template <class F>
void parallel(int threads, const F& f) {
  if (threads <= 1) return f(0, 1);
  detail::run_shares(threads, detail::Shares::independent, [&](int share) { f(share, threads); });
}

// Calls f(thread, threads, barrier) on that many threads at the same time. It queues for the pool
// and stalls when cores are short, so prefer several `parallel` calls. It may not be nested.
template <class F>
void together(int threads, const F& f) {
  Barrier barrier(std::max(threads, 1));
  if (threads <= 1) return f(0, 1, barrier);
  detail::run_shares(threads, detail::Shares::concurrent,
                     [&](int share) { f(share, threads, barrier); });
}

struct Range {
  int64_t begin, end;
};

// One thread's part of [0, count). Parts begin at multiples of `grain`, and may be empty.
inline Range share_of(int64_t count, int thread, int threads, int64_t grain = 1) {
  const int64_t units = (count + grain - 1) / grain;
  return {std::min(count, units * thread / threads * grain),
          std::min(count, units * (thread + 1) / threads * grain)};
}

// How many of `limit` threads to use so that each gets at least `least` of the `work`.
inline int threads_for(int64_t work, int64_t least, int limit) {
  return static_cast<int>(std::clamp<int64_t>(work / least, 1, limit));
}

}  // namespace lamina
