#include "kernels/attention/few_queries.h"

#include "kernels/attention/weights.h"
#include "simd/transpose.h"

namespace lamina::LAMINA_ISA {
namespace {

// What memory delivers while one request is under way, with some to spare.
constexpr int64_t kPrefetchBytes = 4096;

// Calls f(query, first key, rows) for each query and each vector of keys. Rows past the last key
// repeat it.
template <class T, class F>
LAMINA_INLINE void sweep(DenseRows<T> all, int64_t keys, int64_t queries, const F& f) {
  const int64_t lines = divide_up(kLanes<T> * all.stride * sizeof(T), kCacheLine * queries);
  for (int64_t key = 0; key < keys; key += kLanes<T>) {
    const T* rows[kLanes<T>];
    LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) rows[i] = all[std::min(key + i, keys - 1)];
    uintptr_t next = reinterpret_cast<uintptr_t>(rows[0]) + kPrefetchBytes;
    for (int64_t query = 0; query < queries; ++query) {
      for (int64_t line = 0; line < lines; ++line, next += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(next));
      }
      f(query, key, rows);
    }
  }
}

}  // namespace

template <class T>
void FewQueries<T>::attend(const Group<T>& group, int64_t size, int64_t value_size) const {
  const int64_t count = group.query_count, reach = group.reach_before(count);
  sweep(keys, reach, count, [&](int64_t query, int64_t key, const T** rows) LAMINA_INLINE_LAMBDA {
    Vec<T> parts[kLanes<T>] = {};
    for_each_vector<T>(size, [&](int64_t j, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> x = load_lanes(queries[query] + j, lanes);
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        parts[i] = fma(x, load_lanes(rows[i] + j, lanes), parts[i]);
      }
    });
    store(scores[query] + key, sum_each<kLanes<T>>(parts));
  });

  for (int64_t query = 0; query < count; ++query) {
    T *row = scores[query], *end = row + whole_vectors<T>(reach);
    std::fill(row + group.reach_before(query + 1), end, kHiddenScore<T>);
    Vec<T> largest = broadcast(kNoMaximum<T>), sum{};
    for (const T* x = row; x < end; x += kLanes<T>) largest = load(x) > largest ? load(x) : largest;
    const T maximum = maxima[query] = max_lanes(largest);
    for (T* x = row; x < end; x += kLanes<T>) {
      Vec<T> weight[] = {load(x) - maximum};
      exponentiate(weight);
      store(x, weight[0]);
      sum += weight[0];
    }
    sums[query] = sum_lanes(sum);
    std::fill_n(results[query], whole_vectors<T>(value_size), 0);
  }

  sweep(values, reach, count, [&](int64_t query, int64_t key, const T** rows) LAMINA_INLINE_LAMBDA {
    Vec<T> weights[kLanes<T>];
    LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) weights[i] =
        broadcast(scores[query][key + i]);
    T* result = results[query];
    for_each_vector<T>(value_size, [&](int64_t j, auto lanes) LAMINA_INLINE_LAMBDA {
      Vec<T> halves[2] = {};
      LAMINA_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
        halves[i % 2] = fma(weights[i], load_lanes(rows[i] + j, lanes), halves[i % 2]);
      }
      store(result + j, load(result + j) + (halves[0] + halves[1]));
    });
  });
}

template struct FewQueries<float>;
template struct FewQueries<double>;

}  // namespace lamina::LAMINA_ISA
