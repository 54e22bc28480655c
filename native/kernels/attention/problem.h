// The sizes of one attention, and how its work is cut into blocks and shared among threads.
#pragma once

#include "kernels/products/lookahead.h"
#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// Where the heads of a (batch, steps, heads, size) tensor lie.
struct HeadStrides {
  int64_t example, step, head;

  static HeadStrides of(const Spec& spec, const char* name, int tensor) {
    const auto& all = spec.ints(name);
    return {all.at(3 * tensor), all.at(3 * tensor + 1), all.at(3 * tensor + 2)};
  }

  int64_t at(int64_t n, int64_t t, int64_t h) const { return n * example + t * step + h * head; }
};

// A group is one example's key head, with all the queries that read it. Groups are independent.
template <class T>
struct AttentionProblem {
  explicit AttentionProblem(const Spec& spec);

  int64_t groups() const { return batch * key_heads; }
  int64_t group_queries() const { return queries * (heads / key_heads); }

  // A task is one of a group's `parts`, which takes every `parts`-th block of its queries. This
  // gives a thread's run of tasks, balanced by the steps that the masks leave.
  Range tasks_of(int thread, const T* query_mask, const T* key_mask) const;

  // A head's rows lie far apart, so no prefetcher follows them. These add a group's rows of a
  // tensor that is shaped as the queries, or as the keys.
  void look_at_queries(Lookahead& next, int64_t group, const T* data, HeadStrides strides,
                       int64_t width, Lookahead::Use use = Lookahead::Use::read) const;
  void look_at_keys(Lookahead& next, int64_t group, const T* data, HeadStrides strides,
                    int64_t width, Lookahead::Use use = Lookahead::Use::read) const;

  // Where groups are too large for that, each row that is copied asks for a later one.
  LAMINA_INLINE void prefetch_after(const T* from, HeadStrides strides, int64_t width) const {
    if (looks_ahead) return;
    const uintptr_t later = reinterpret_cast<uintptr_t>(from) + 12 * strides.step * sizeof(T);
    for (size_t byte = 0; byte < width * sizeof(T); byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(later + byte));
    }
  }

  // About how many times two of a group's products fetch from a lookahead.
  int64_t fetches() const;

  int64_t batch, queries, keys, heads, key_heads, size, value_size;
  int64_t capacity;  // of the cache, or 0
  HeadStrides q, k, v, y, log_sums;
  int64_t query_rotations, key_rotations;
  uint32_t site, per_row;
  T scale;
  bool causal, interleaved, dropout, paired;

  int64_t row, value_row;  // the strides of copied rows, which are whole vectors
  int64_t panel;           // the queries of a tile of scores, which are its lanes
  int64_t query_block, key_block;
  int threads, parts;
  bool looks_ahead;  // whether the next group fits the second level beside this one
};

}  // namespace lamina::LAMINA_ISA
