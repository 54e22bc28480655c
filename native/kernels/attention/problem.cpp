#include "kernels/attention/problem.h"

#include "kernels/products/pairs.h"
#include "kernels/products/tile.h"

namespace lamina::LAMINA_ISA {
namespace {

// The fewest parts for each group that keep the threads busy for seven eighths of the time.
int parts_for(int64_t groups, int threads, int64_t most) {
  int parts = 1;
  while (parts < most && 8 * groups * parts < 7 * round_up(groups * parts, threads)) ++parts;
  return parts;
}

template <class T>
int64_t count_present(const T* mask, int64_t example, int64_t steps) {
  if (!mask) return steps;
  return std::count_if(mask + example * steps, mask + (example + 1) * steps,
                       [](T x) { return x != 0; });
}

}  // namespace

template <class T>
AttentionProblem<T>::AttentionProblem(const Spec& spec)
    : capacity(spec.flag("capacity") ? spec.integer("capacity") : 0),
      q(HeadStrides::of(spec, "strides", 0)),
      k(HeadStrides::of(spec, "strides", 1)),
      v(HeadStrides::of(spec, "strides", 2)),
      query_rotations(spec.ints("rotations").at(0)),
      key_rotations(spec.ints("rotations").at(1)),
      site(spec.ints("draw").at(0)),
      per_row(spec.ints("draw").at(1)),
      scale(spec.real("scale")),
      causal(spec.flag("causal")),
      interleaved(spec.flag("interleaved")),
      dropout(spec.flag("dropout")),
      paired(uses_pairs(spec)) {
  const auto& shape = spec.ints("shape");
  batch = shape.at(0), queries = shape.at(1), keys = shape.at(2);
  heads = shape.at(3), key_heads = shape.at(4), size = shape.at(5), value_size = shape.at(6);
  y = {queries * heads * value_size, heads * value_size, value_size};
  log_sums = {queries * heads, heads, 1};
  row = whole_vectors<T>(size), value_row = whole_vectors<T>(value_size);

  // Under a causal mask each query wastes half a panel of keys, so short series take narrow ones.
  panel = causal && group_queries() < 16 * kPanel<T> ? 2 * kLanes<T> : kPanel<T>;
  // These are the depth of the products that sum over queries, and reuse each block of keys.
  query_block = even_block(group_queries(), 64, panel);
  // A block of keys or of values, and its tile of scores, take half of the first level.
  const int64_t seen = std::max(keys, capacity), widest = std::max(row, value_row);
  const int64_t fitting = caches().l1 / 2 / sizeof(T) / (widest + panel);
  key_block = even_block(seen, std::max(fitting, 3 * kRowGrain), kRowGrain);

  const int64_t lanes = whole_vectors<T>(group_queries());
  threads = threads_for_products<T>(groups() * lanes * seen * (row + value_row), spec.threads);
  parts = parts_for(groups(), threads, divide_up(group_queries(), query_block));
  threads = std::clamp<int64_t>(groups() * parts, 1, threads);
  looks_ahead =
      parts == 1 && !capacity && (group_queries() + keys) * (row + value_row) <= l2_holds<T>() / 4;
}

template <class T>
void AttentionProblem<T>::look_at_queries(Lookahead& next, int64_t group, const T* data,
                                          HeadStrides strides, int64_t width,
                                          Lookahead::Use use) const {
  const int64_t count = heads / key_heads;
  next.add(data + strides.at(group / key_heads, 0, group % key_heads * count),
           strides.head == width ? count * width : width, queries, strides.step, use);
}

template <class T>
void AttentionProblem<T>::look_at_keys(Lookahead& next, int64_t group, const T* data,
                                       HeadStrides strides, int64_t width,
                                       Lookahead::Use use) const {
  next.add(data + strides.at(group / key_heads, 0, group % key_heads), width, keys, strides.step,
           use);
}

template <class T>
int64_t AttentionProblem<T>::fetches() const {
  const int64_t seen = causal ? keys / 2 : keys;
  return tile_count<T>({seen, group_queries(), size}) +
         tile_count<T>({group_queries(), value_size, seen});
}

template <class T>
Range AttentionProblem<T>::tasks_of(int thread, const T* query_mask, const T* key_mask) const {
  if (threads == 1 || (!query_mask && !key_mask))
    return share_of(groups() * parts, thread, threads);
  const auto cost = [&](int64_t example) {
    return (count_present(query_mask, example, queries) +
            kLanes<T>)*(count_present(key_mask, example, keys) + kLanes<T>);
  };
  const int64_t each = key_heads * parts;
  int64_t total = 0;
  for (int64_t example = 0; example < batch; ++example) total += each * cost(example);
  // A task belongs to the thread in whose share of the total its middle lies.
  const auto [from, to] = share_of(total, thread, threads);
  Range tasks{0, 0};
  for (int64_t example = 0, before = 0; example < batch && before < to; ++example) {
    const int64_t one = cost(example);
    for (int64_t i = 0; i < each; ++i, before += one) {
      tasks.begin += before + one / 2 < from;
      tasks.end += before + one / 2 < to;
    }
  }
  return tasks;
}

template struct AttentionProblem<float>;
template struct AttentionProblem<double>;

}  // namespace lamina::LAMINA_ISA
