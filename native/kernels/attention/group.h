// One example's key head and the queries that read it, with the masked steps left out. Rows are
// copied from the operands into dense blocks and back, and are rotated on the way.
#pragma once

#include "kernels/attention/block_product.h"
#include "kernels/attention/problem.h"
#include "kernels/random.h"

namespace lamina::LAMINA_ISA {

// The operands that both kernels begin with.
template <class T>
struct AttentionInputs {
  static constexpr int kCount = 11;

  explicit AttentionInputs(void* const* operands) : key(static_cast<uint32_t*>(operands[10])) {
    for (const T** each :
         {&q, &k, &v, &query_mask, &key_mask, &query_cos, &query_sin, &key_cos, &key_sin, &keep}) {
      *each = static_cast<const T*>(*operands++);
    }
  }

  const T *q, *k, *v, *query_mask, *key_mask, *query_cos, *query_sin, *key_cos, *key_sin, *keep;
  const uint32_t* key;
};

struct Query {
  int32_t step, head;
  int32_t reach;  // it sees the present keys before this one
};

// What a vector of queries, one to a lane, needs in order to mask and drop its weights.
template <class T>
struct QueryLanes {
  Mask<T> reach;
  int64_t least_reach;
  Words<T> first_draw;
};

template <class T>
class Group {
 public:
  struct Buffers {
    Buffers(const AttentionProblem<T>& problem, ScratchPlan& plan)
        : queries(plan.add<Query>(problem.group_queries())),
          key_steps(plan.add<int32_t>(problem.keys)) {}

    Buffer<Query> queries;
    Buffer<int32_t> key_steps;
  };

  // `cached` keys come before those of the operands.
  Group(const AttentionProblem<T>& problem, const AttentionInputs<T>& inputs, int64_t index,
        int64_t cached, const Buffers& buffers, ThreadScratch scratch);

  // Copies the present keys and values into rows with these strides.
  void load_keys(T* keys, int64_t row, T* values, int64_t value_row) const;

  // Copies queries, rotated and scaled.
  void load_queries(Range range, T* to) const;

  // Each undoes the rotation, and the second also applies the scale.
  void store_key_gradients(const T* keys, const T* values, T* dk, HeadStrides dk_strides, T* dv,
                           HeadStrides dv_strides) const;
  void store_query_gradients(Range range, const T* from, T* dq, HeadStrides strides) const;

  // Zeroes the rows of masked queries, which are `size` wide.
  void clear_masked_queries(T* to, HeadStrides strides, int64_t size) const;

  // Lanes past the last query repeat it.
  QueryLanes<T> lanes_from(int64_t first) const;

  // Which of the queries' weights for that key survive dropout.
  LAMINA_INLINE Mask<T> kept(const QueryLanes<T>& lanes, int64_t key) const {
    return draws_.at<T>(lanes.first_draw + uint32_t(key_steps_[key])) < keep;
  }

  // Where a query's row lies in a tensor with these strides.
  int64_t offset_of(int64_t query, HeadStrides strides) const {
    return strides.at(example_, queries_[query].step, queries_[query].head);
  }

  // The keys that any query before `end` sees.
  int64_t reach_before(int64_t end) const { return queries_[end - 1].reach; }

  int64_t query_count = 0, key_count = 0;
  T keep = 1;

 private:
  const AttentionProblem<T>& problem_;
  const AttentionInputs<T>& inputs_;
  int64_t example_, head_;
  Query* queries_;  // by step and then by head, so that the reach never shrinks
  int32_t* key_steps_;
  Draws draws_;
};

// to = from * factor.
template <class T>
LAMINA_INLINE void scale_row(const T* from, T* to, int64_t size, T factor) {
  for_each_vector<T>(size, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
    store_lanes(to + i, load_lanes(from + i, lanes) * factor, lanes);
  });
}

}  // namespace lamina::LAMINA_ISA
