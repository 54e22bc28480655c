// Each block of queries passes over the keys that it sees, a block at a time. It keeps a running
// maximum and sum, and rescales its results whenever the maximum has grown much.

#include "kernels/attention/attention.h"
#include "kernels/attention/few_queries.h"
#include "kernels/attention/weights.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const Spec& spec)
      : p_(spec),
        bias_period_(spec.flag("bias_period") ? spec.integer("bias_period") : 0),
        bias_heads_(bias_period_ ? spec.integer("bias_heads") : 0),
        few_(2 * p_.group_queries() <= kLanes<T> && !p_.dropout && !bias_period_),
        key_row_(p_.capacity ? p_.size : p_.row),
        value_row_(p_.capacity ? p_.value_size : p_.value_row),
        score_row_(few_ ? whole_vectors<T>(std::max(p_.keys, p_.capacity)) : p_.panel),
        lists_(p_, plan_),
        score_({p_.key_block, p_.panel, p_.size}, {key_row_, 1, p_.panel, p_.panel}, p_.paired,
               plan_),
        mix_({p_.panel, p_.value_size, p_.key_block}, {1, p_.panel, value_row_, p_.value_row},
             p_.paired, plan_) {
    const auto add = [&](int64_t count) { return plan_.add<T>(count); };
    if (!p_.capacity) keys_ = add(p_.keys * p_.row), values_ = add(p_.keys * p_.value_row);
    query_rows_ = add(p_.panel * p_.row);
    query_panels_ = add(p_.query_block * p_.size);
    scores_ = add(score_row_ * (few_ ? p_.group_queries() : p_.key_block));
    results_ = add(p_.query_block * p_.value_row);
    maxima_ = add(p_.query_block), sums_ = add(p_.query_block);
  }

  size_t scratch_bytes() const override { return p_.threads * thread_stride(plan_); }

  void run(void* const* operands, std::byte* memory) const override {
    const AttentionInputs<T> inputs(operands);
    T* const* own = reinterpret_cast<T* const*>(operands + inputs.kCount);
    const Cache cache = p_.capacity ? Cache{own[2], own[3], own[4], own[5], own[6]} : Cache{};
    const auto group_of = [&](int64_t index, ThreadScratch scratch) {
      return Group<T>(p_, inputs, index, length_of(cache, index), lists_, scratch);
    };
    if (p_.capacity && p_.parts > 1) {
      parallel(p_.threads, [&](int thread, int threads) {
        const auto [begin, end] = share_of(p_.groups(), thread, threads);
        for (int64_t i = begin; i < end; ++i)
          append(group_of(i, {memory + thread * thread_stride(plan_)}), i, cache);
      });
    }
    parallel(p_.threads, [&](int thread, int) {
      const auto [begin, end] = p_.tasks_of(thread, inputs.query_mask, inputs.key_mask);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t index = task / p_.parts, part = task % p_.parts;
        Lookahead next;
        const bool looks = p_.looks_ahead && task + 1 < end;
        if (looks) look_at(next, index + 1, inputs, own[0]);
        const ThreadScratch scratch{memory + thread * thread_stride(plan_),
                                    looks ? &next : nullptr};
        const Group<T> group = group_of(index, scratch);
        Work work{group, scratch[keys_], scratch[values_], own[0], own[1], scratch};
        if (bias_period_) work.bias = own[2] + bias_offset(index);
        if (p_.capacity) {
          if (p_.parts == 1) append(group, index, cache);
          work.keys = cache.keys + index * p_.capacity * key_row_;
          work.values = cache.values + index * p_.capacity * value_row_;
        } else if (task == begin || part == 0) {
          group.load_keys(work.keys, key_row_, work.values, value_row_);
        }
        attend(work, part);
      }
    });
  }

 private:
  struct Cache {
    const T *lengths, *old_keys, *old_values;
    T *keys, *values;
  };

  struct Work {
    const Group<T>& group;
    T *keys, *values, *y, *log_sums;
    ThreadScratch scratch;
    const T* bias = nullptr;  // a row for each key, of a number for each query
  };

  // With a bias there are no masks, and each group is one head.
  int64_t bias_offset(int64_t group) const {
    const int64_t example = group / p_.heads % bias_period_, head = group % p_.heads % bias_heads_;
    return (example * bias_heads_ + head) * p_.keys * p_.queries;
  }

  void add_bias(const T* bias, T* scores, int64_t rows, int64_t width) const {
    for (int64_t r = 0; r < rows; ++r, bias += p_.queries, scores += p_.panel) {
      for_each_vector<T>(width, [&](int64_t i, auto lanes) LAMINA_INLINE_LAMBDA {
        store(scores + i, load(scores + i) + load_lanes(bias + i, lanes));
      });
    }
  }

  void look_at(Lookahead& next, int64_t group, const AttentionInputs<T>& inputs, T* y) const {
    p_.look_at_keys(next, group, inputs.k, p_.k, p_.size);
    p_.look_at_keys(next, group, inputs.v, p_.v, p_.value_size);
    p_.look_at_queries(next, group, inputs.q, p_.q, p_.size);
    p_.look_at_queries(next, group, y, p_.y, p_.value_size, Lookahead::Use::write);
    next.pace(p_.fetches());
  }

  int64_t length_of(const Cache& cache, int64_t group) const {
    const T length = p_.capacity ? cache.lengths[group / p_.key_heads] : 0;
    return length > 0 ? static_cast<int64_t>(std::min<double>(length, p_.capacity)) : 0;
  }

  void append(const Group<T>& group, int64_t index, const Cache& cache) const {
    const int64_t first = index * p_.capacity, end = first + length_of(cache, index);
    const auto bring = [&](const T* old, T* rows, int64_t size) {
      if (old != rows) std::copy_n(old + first * size, p_.capacity * size, rows + first * size);
    };
    bring(cache.old_keys, cache.keys, key_row_);
    bring(cache.old_values, cache.values, value_row_);
    group.load_keys(cache.keys + end * key_row_, key_row_, cache.values + end * value_row_,
                    value_row_);
  }

  void attend(const Work& work, int64_t part) const {
    const Group<T>& group = work.group;
    if (part == 0) group.clear_masked_queries(work.y, p_.y, p_.value_size);
    if (part == 0 && work.log_sums) group.clear_masked_queries(work.log_sums, p_.log_sums, 1);
    T *maxima = work.scratch[maxima_], *sums = work.scratch[sums_];
    for (int64_t first = part * p_.query_block; first < group.query_count;
         first += p_.parts * p_.query_block) {
      const int64_t count = std::min(p_.query_block, group.query_count - first);
      std::fill_n(maxima, whole_vectors<T>(count), kNoMaximum<T>);
      std::fill_n(sums, whole_vectors<T>(count), 0);
      few_ ? attend_few(work) : attend_by_tiles(work, {first, first + count});
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        const Vec<T> sum = load(sums + i);
        if (work.log_sums) store(maxima + i, sum == 0 ? sum : load(maxima + i) + log(sum));
        store(sums + i, sum == 0 ? sum : 1 / (sum * group.keep));
      }
      for (int64_t i = 0; i < count; ++i) {
        scale_row(work.scratch[results_] + i * p_.value_row,
                  work.y + group.offset_of(first + i, p_.y), p_.value_size, sums[i]);
        if (work.log_sums) work.log_sums[group.offset_of(first + i, p_.log_sums)] = maxima[i];
      }
    }
  }

  void attend_by_tiles(const Work& work, Range block) const {
    const auto& [group, keys, values, y, log_sums, scratch, bias] = work;
    T *scores = scratch[scores_], *panels = scratch[query_panels_], *results = scratch[results_];
    const int64_t count = block.end - block.begin;
    for (int64_t i = 0; i < count; i += p_.panel) {
      const int64_t width = std::min(p_.panel, count - i);
      group.load_queries({block.begin + i, block.begin + i + width}, scratch[query_rows_]);
      copy_rows<T>({scratch[query_rows_], 1, p_.row}, p_.size, width, panels + i * p_.size,
                   p_.panel);
    }
    for (int64_t key = 0; key == 0 || key < group.reach_before(block.end); key += p_.key_block) {
      for (int64_t i = 0; i < count; i += p_.panel) {
        const int64_t width = std::min(p_.panel, count - i);
        const int64_t rows =
            std::min(p_.key_block, group.reach_before(block.begin + i + width) - key);
        if (rows <= 0 && key > 0) continue;
        score_.run(keys + key * key_row_, panels + i * p_.size, scores,
                   {rows, whole_vectors<T>(width), p_.size}, false, scratch);
        if (bias) add_bias(bias + key * p_.queries + block.begin + i, scores, rows, width);
        for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
          weigh(work, scores + lane, {key, key + rows}, block.begin, i + lane);
        }
        mix_.run(scores, values + key * value_row_, results + i * p_.value_row,
                 {width, p_.value_size, rows}, key > 0, scratch);
      }
    }
  }

  // Turns the scores of a vector of queries, from number `first + i` on, into unnormalised weights.
  void weigh(const Work& work, T* scores, Range keys, int64_t first, int64_t i) const {
    const int64_t stride = p_.panel, rows = keys.end - keys.begin;
    const QueryLanes<T> lanes = work.group.lanes_from(first + i);
    T *maxima = work.scratch[maxima_] + i, *sums = work.scratch[sums_] + i;
    hide_scores(scores, stride, keys.begin, rows, lanes);

    const auto larger = [](Vec<T> a, Vec<T> b) LAMINA_INLINE_LAMBDA { return a > b ? a : b; };
    const Vec<T> before = load(maxima);
    Vec<T> largest = before, sum{};
    for (const T* row = scores; row < scores + rows * stride; row += kScoreRows * stride) {
      const Vec<T> low = larger(load(row), load(row + stride));
      largest =
          larger(larger(low, larger(load(row + 2 * stride), load(row + 3 * stride))), largest);
    }
    // Weights a few thousand times too large do no harm, and then most blocks need no rescaling.
    largest = largest > before + 8 ? largest : before;
    for (T* row = scores; row < scores + rows * stride; row += kScoreRows * stride) {
      Vec<T> x[kScoreRows];
      LAMINA_UNROLL for (int r = 0; r < kScoreRows; ++r) x[r] = load(row + r * stride) - largest;
      exponentiate(x);
      LAMINA_UNROLL for (int r = 0; r < kScoreRows; ++r) store(row + r * stride, x[r]);
      sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    for (int64_t r = 0; p_.dropout && r < rows; ++r) {
      T* row = scores + r * stride;
      store(row, work.group.kept(lanes, keys.begin + r) ? load(row) : Vec<T>{});
    }

    Vec<T> shrink[] = {before - largest};
    exponentiate(shrink);
    store(maxima, largest);
    store(sums, fma(load(sums), shrink[0], sum));
    if (keys.begin == 0 || !any(before != largest)) return;
    T* result = work.scratch[results_] + i * p_.value_row;
    for (int64_t lane = 0, size = p_.value_row; lane < kLanes<T>; ++lane, result += size) {
      scale_row(result, result, size, shrink[0][lane]);
    }
  }

  void attend_few(const Work& work) const {
    const auto& [group, keys, values, y, log_sums, scratch, bias] = work;
    group.load_queries({0, group.query_count}, scratch[query_rows_]);
    const FewQueries<T> few{{scratch[query_rows_], p_.row},
                            {keys, key_row_},
                            {values, value_row_},
                            {scratch[scores_], score_row_},
                            {scratch[results_], p_.value_row},
                            scratch[maxima_],
                            scratch[sums_]};
    few.attend(group, p_.size, p_.value_size);
  }

  const AttentionProblem<T> p_;
  const int64_t bias_period_, bias_heads_;
  const bool few_;
  const int64_t key_row_, value_row_, score_row_;
  ScratchPlan plan_;
  const typename Group<T>::Buffers lists_;
  const BlockProduct<T> score_, mix_;
  Buffer<T> keys_, values_, query_rows_, query_panels_, scores_, results_, maxima_, sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Spec& spec) { return make_typed<Attention>(spec); }

}  // namespace lamina::LAMINA_ISA
