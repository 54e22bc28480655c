// The process's pool of worker threads. Workers spin briefly between jobs and then sleep; the pool
// starts afresh in the child of a fork. Handing out a job costs about a third of a microsecond,
// plus the cache misses of moving data between cores. Jobs must not throw.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lamina {

namespace detail {

void run_shares(int count, void (*call)(const void* job, int share), const void* job);

}  // namespace detail

// Calls f(thread, threads) once for each `thread` below `threads`, and waits for them all.
// The calls must not wait for each other: when the pool is taken or a worker is slow to start, the
// caller does that worker's share too. So results depend on `threads` and on nothing else.
template <class F>
void parallel(int threads, const F& f) {
  if (threads <= 1) return f(0, 1);
  const auto job = [&](int share) { f(share, threads); };
  detail::run_shares(
      threads, [](const void* erased, int share) { (*static_cast<decltype(&job)>(erased))(share); },
      &job);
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
