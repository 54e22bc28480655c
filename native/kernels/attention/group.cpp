#include "kernels/attention/group.h"

namespace lamina::LAMINA_ISA {
namespace {

// One example's rotary embedding: `x * cos + partner of x * sin`. The sines carry the signs.
template <class T>
class Rotation {
 public:
  Rotation(const AttentionProblem<T>& problem, const T* cos, const T* sin, int64_t offset)
      : cos_(cos ? cos + offset : nullptr),
        sin_(sin ? sin + offset : nullptr),
        size_(problem.size),
        interleaved_(problem.interleaved) {}

  // A `direction` of -1 turns back.
  LAMINA_INLINE void apply(const T* from, T* to, int64_t step, T factor, T direction) const {
    cos_ ? turn(from, to, step, factor, direction) : scale_row(from, to, size_, factor);
  }

 private:
  void turn(const T* from, T* to, int64_t step, T factor, T direction) const {
    const T *cos = cos_ + step * size_, *sin = sin_ + step * size_;
    const auto put = [&](int64_t i, int lanes, Vec<T> x, Vec<T> partner) LAMINA_INLINE_LAMBDA {
      const Vec<T> across = partner * load_lanes(sin + i, lanes) * direction;
      store_lanes(to + i, fma(x, load_lanes(cos + i, lanes), across) * factor, lanes);
    };
    if (interleaved_) {
      return for_each_vector<T>(size_, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
        const Vec<T> x = load_lanes(from + i, lanes);
        put(i, lanes, x, swap_lanes<1>(x));
      });
    }
    const int64_t half = size_ / 2;
    for_each_vector<T>(half, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
      const Vec<T> a = load_lanes(from + i, lanes), b = load_lanes(from + half + i, lanes);
      put(i, lanes, a, b);
      put(half + i, lanes, b, a);
    });
  }

  const T *cos_, *sin_;
  int64_t size_;
  bool interleaved_;
};

template <class T>
bool is_present(const T* mask, int64_t index) {
  return !mask || mask[index] != 0;
}

}  // namespace

template <class T>
Group<T>::Group(const AttentionProblem<T>& problem, const AttentionInputs<T>& inputs, int64_t index,
                int64_t cached, const Buffers& buffers, ThreadScratch scratch)
    : problem_(problem),
      inputs_(inputs),
      example_(index / problem.key_heads),
      head_(index % problem.key_heads),
      queries_(scratch[buffers.queries]),
      key_steps_(scratch[buffers.key_steps]) {
  const int64_t room = problem.capacity ? problem.capacity - cached : problem.keys;
  int64_t keys = 0, queries = 0;
  for (int32_t step = 0; step < problem.keys && keys < room; ++step) {
    if (is_present(inputs.key_mask, example_ * problem.keys + step)) key_steps_[keys++] = step;
  }
  const int32_t width = problem.heads / problem.key_heads, first = head_ * width;
  for (int32_t step = 0, seen = problem.causal ? 0 : keys; step < problem.queries; ++step) {
    if (!is_present(inputs.query_mask, example_ * problem.queries + step)) continue;
    while (seen < keys && key_steps_[seen] <= step) ++seen;
    for (int32_t head = first; head < first + width; ++head) {
      queries_[queries++] = {step, head, int32_t(cached + seen)};
    }
  }
  key_count = keys, query_count = queries;
  if (problem.dropout) {
    keep = *inputs.keep;
    draws_ = Draws(inputs.key, problem.site, problem.per_row);
  }
}

template <class T>
void Group<T>::load_keys(T* keys, int64_t row, T* values, int64_t value_row) const {
  const auto& p = problem_;
  const Rotation<T> rotation(p, inputs_.key_cos, inputs_.key_sin, example_ * p.key_rotations);
  const T *k = inputs_.k + p.k.at(example_, 0, head_), *v = inputs_.v + p.v.at(example_, 0, head_);
  const int64_t k_step = p.k.step, v_step = p.v.step, value_size = p.value_size;
  for (int64_t i = 0; i < key_count; ++i) {
    const int64_t step = key_steps_[i];
    p.prefetch_after(k + step * k_step, p.k, p.size);
    p.prefetch_after(v + step * v_step, p.v, value_size);
    rotation.apply(k + step * k_step, keys + i * row, step, 1, 1);
    scale_row<T>(v + step * v_step, values + i * value_row, value_size, 1);
  }
}

template <class T>
void Group<T>::load_queries(Range range, T* to) const {
  const auto& p = problem_;
  const Rotation<T> rotation(p, inputs_.query_cos, inputs_.query_sin, example_ * p.query_rotations);
  for (int64_t i = range.begin; i < range.end; ++i, to += p.row) {
    const T* query = inputs_.q + offset_of(i, p.q);
    p.prefetch_after(query, p.q, p.size);
    rotation.apply(query, to, queries_[i].step, p.scale, 1);
  }
}

template <class T>
void Group<T>::store_key_gradients(const T* keys, const T* values, T* dk, HeadStrides dk_strides,
                                   T* dv, HeadStrides dv_strides) const {
  const auto& p = problem_;
  const Rotation<T> rotation(p, inputs_.key_cos, inputs_.key_sin, example_ * p.key_rotations);
  for (int64_t step = 0, i = 0; step < p.keys; ++step) {
    T* key = dk + dk_strides.at(example_, step, head_);
    T* value = dv + dv_strides.at(example_, step, head_);
    if (i < key_count && key_steps_[i] == step) {
      rotation.apply(keys + i * p.row, key, step, 1, -1);
      scale_row<T>(values + i++ * p.value_row, value, p.value_size, 1);
    } else {
      std::fill_n(key, p.size, 0);
      std::fill_n(value, p.value_size, 0);
    }
  }
}

template <class T>
void Group<T>::store_query_gradients(Range range, const T* from, T* dq, HeadStrides strides) const {
  const auto& p = problem_;
  const Rotation<T> rotation(p, inputs_.query_cos, inputs_.query_sin, example_ * p.query_rotations);
  for (int64_t i = range.begin; i < range.end; ++i, from += p.row) {
    rotation.apply(from, dq + offset_of(i, strides), queries_[i].step, p.scale, -1);
  }
}

template <class T>
void Group<T>::clear_masked_queries(T* to, HeadStrides strides, int64_t size) const {
  if (query_count == problem_.group_queries()) return;
  const int64_t width = problem_.heads / problem_.key_heads;
  for (int64_t step = 0; step < problem_.queries; ++step) {
    if (is_present(inputs_.query_mask, example_ * problem_.queries + step)) continue;
    for (int64_t head = head_ * width; head < (head_ + 1) * width; ++head) {
      std::fill_n(to + strides.at(example_, step, head), size, 0);
    }
  }
}

template <class T>
QueryLanes<T> Group<T>::lanes_from(int64_t first) const {
  const auto& p = problem_;
  QueryLanes<T> lanes{{}, queries_[first].reach, {}};
  for (int i = 0; i < kLanes<T>; ++i) {
    const Query& query = queries_[std::min(first + i, query_count - 1)];
    lanes.reach[i] = query.reach;
    if (!p.dropout) continue;
    lanes.first_draw[i] = ((example_ * p.heads + query.head) * p.queries + query.step) * p.keys;
  }
  return lanes;
}

template class Group<float>;
template class Group<double>;

}  // namespace lamina::LAMINA_ISA
