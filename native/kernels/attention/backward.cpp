// The weights are made again, a tile at a time, from the scores and the saved log-sum-exp. Then
//   d scores = weights * (d weights - the sum of dy * y)
// and three more products give the gradients of the queries, the keys and the values.
#include "kernels/attention/attention.h"
#include "kernels/attention/weights.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class AttentionGrad final : public Kernel {
 public:
  explicit AttentionGrad(const Spec& spec)
      : p_(spec),
        dq_(HeadStrides::of(spec, "gradient_strides", 0)),
        dk_(HeadStrides::of(spec, "gradient_strides", 1)),
        dv_(HeadStrides::of(spec, "gradient_strides", 2)),
        tile_row_(odd_lines<T>(p_.query_block)),
        lists_(p_, plan_),
        score_(with_panel(p_.size, p_.row)),
        weight_gradient_(with_panel(p_.value_size, p_.value_row)),
        key_gradient_(over_queries(p_.size, p_.row)),
        value_gradient_(over_queries(p_.value_size, p_.value_row)),
        query_gradient_({p_.panel, p_.size, p_.key_block}, {1, tile_row_, p_.row, p_.row},
                        p_.paired, plan_) {
    const auto add = [&](int64_t count) { return plan_.add<T>(count); };
    keys_ = add(p_.keys * p_.row), values_ = add(p_.keys * p_.value_row);
    q_rows_ = add(p_.query_block * p_.row), q_panels_ = add(p_.query_block * p_.size);
    dy_rows_ = add(p_.query_block * p_.value_row), dy_panels_ = add(p_.query_block * p_.value_size);
    weights_ = add(p_.key_block * tile_row_), d_scores_ = add(p_.key_block * tile_row_);
    dq_rows_ = add(p_.query_block * p_.row);
    log_sums_ = add(p_.query_block), means_ = add(p_.query_block);
    sums_ = p_.parts > 1 ? shared_.add<T>(sums_size(p_.keys), p_.groups() * p_.parts)
                         : add(sums_size(p_.keys));
  }

  size_t scratch_bytes() const override {
    return p_.threads * thread_stride(plan_) + shared_.bytes();
  }

  void run(void* const* operands, std::byte* memory) const override {
    const AttentionInputs<T> inputs(operands);
    T* const* own = reinterpret_cast<T* const*>(operands + inputs.kCount);
    std::byte* const shared = memory + p_.threads * thread_stride(plan_);
    const auto store_sums = [&](const Group<T>& group, const T* sums) {
      group.store_key_gradients(sums, sums + group.key_count * p_.row, own[4], dk_, own[5], dv_);
    };
    parallel(p_.threads, [&](int thread, int) {
      const auto [begin, end] = p_.tasks_of(thread, inputs.query_mask, inputs.key_mask);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task % p_.parts;
        Lookahead next;
        const bool looks = p_.looks_ahead && task + 1 < end;
        if (looks) look_at(next, task + 1, inputs, own);
        const ThreadScratch scratch{memory + thread * thread_stride(plan_),
                                    looks ? &next : nullptr};
        const Group<T> group(p_, inputs, task / p_.parts, 0, lists_, scratch);
        T* sums = p_.parts > 1 ? sums_.in(shared, task) : scratch[sums_];
        std::fill_n(sums, sums_size(group.key_count), 0);
        if (task == begin || part == 0) {
          group.load_keys(scratch[keys_], p_.row, scratch[values_], p_.value_row);
        }
        if (part == 0) group.clear_masked_queries(own[3], dq_, p_.size);
        const Work work{group, own[0], own[1], own[2], sums, scratch};
        for (int64_t first = part * p_.query_block; first < group.query_count;
             first += p_.parts * p_.query_block) {
          const Range block{first, std::min(first + p_.query_block, group.query_count)};
          load_block(work, block);
          for (int64_t key = 0; key == 0 || key < group.reach_before(block.end);
               key += p_.key_block) {
            add_tile(work, block, key);
          }
          group.store_query_gradients(block, scratch[dq_rows_], own[3], dq_);
        }
        if (p_.parts == 1) store_sums(group, sums);
      }
    });
    if (p_.parts == 1) return;
    parallel(p_.threads, [&](int thread, int threads) {
      const auto [begin, end] = share_of(p_.groups(), thread, threads);
      for (int64_t index = begin; index < end; ++index) {
        const Group<T> group(p_, inputs, index, 0, lists_,
                             {memory + thread * thread_stride(plan_)});
        T* total = sums_.in(shared, index * p_.parts);
        for (int part = 1; part < p_.parts; ++part) {
          const T* term = sums_.in(shared, index * p_.parts + part);
          for (int64_t i = 0, size = sums_size(group.key_count); i < size; i += kLanes<T>) {
            store(total + i, load(total + i) + load(term + i));
          }
        }
        store_sums(group, total);
      }
    });
  }

 private:
  struct Work {
    const Group<T>& group;
    const T *y, *log_sums, *dy;
    T* sums;  // the gradients of the keys, and then those of the values
    ThreadScratch scratch;
  };

  void look_at(Lookahead& next, int64_t group, const AttentionInputs<T>& inputs,
               T* const* own) const {
    constexpr auto kWrite = Lookahead::Use::write;
    p_.look_at_keys(next, group, inputs.k, p_.k, p_.size);
    p_.look_at_keys(next, group, inputs.v, p_.v, p_.value_size);
    p_.look_at_queries(next, group, inputs.q, p_.q, p_.size);
    p_.look_at_queries(next, group, own[0], p_.y, p_.value_size);
    p_.look_at_queries(next, group, own[2], p_.y, p_.value_size);
    p_.look_at_queries(next, group, own[3], dq_, p_.size, kWrite);
    p_.look_at_keys(next, group, own[4], dk_, p_.size, kWrite);
    p_.look_at_keys(next, group, own[5], dv_, p_.value_size, kWrite);
    next.pace(p_.fetches() * 5 / 2);
  }

  int64_t sums_size(int64_t keys) const { return keys * (p_.row + p_.value_row); }

  // A block of keys or values by a panel, into a tile.
  BlockProduct<T> with_panel(int64_t size, int64_t row) {
    return {{p_.key_block, p_.panel, size}, {row, 1, p_.panel, tile_row_}, p_.paired, plan_};
  }

  // A tile by a row for each of its queries.
  BlockProduct<T> over_queries(int64_t size, int64_t row) {
    return {{p_.key_block, size, p_.query_block}, {tile_row_, 1, row, row}, p_.paired, plan_};
  }

  // Copies a block's queries and dy, as rows and as transposed panels.
  void load_block(const Work& work, Range block) const {
    const auto& [group, y, log_sums, dy, sums, scratch] = work;
    const int64_t count = block.end - block.begin, size = p_.value_size;
    const T boost = 1 / group.keep;
    T *q_rows = scratch[q_rows_], *dy_rows = scratch[dy_rows_];
    group.load_queries(block, q_rows);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = group.offset_of(block.begin + i, p_.y);
      p_.prefetch_after(y + offset, p_.y, size);
      p_.prefetch_after(dy + offset, p_.y, size);
      T* copy = dy_rows + i * p_.value_row;
      Vec<T> mean{};
      for_each_vector<T>(size, [&](int64_t j, auto lanes) LAMINA_INLINE_LAMBDA {
        const Vec<T> gradient = load_lanes(dy + offset + j, lanes);
        mean = fma(gradient, load_lanes(y + offset + j, lanes), mean);
        store(copy + j, gradient * boost);
      });
      scratch[means_][i] = sum_lanes(mean);
      scratch[log_sums_][i] = log_sums[group.offset_of(block.begin + i, p_.log_sums)];
    }
    for (int64_t i = 0; i < count; i += p_.panel) {
      const int64_t width = std::min(p_.panel, count - i);
      copy_rows<T>({q_rows + i * p_.row, 1, p_.row}, p_.size, width,
                   scratch[q_panels_] + i * p_.size, p_.panel);
      copy_rows<T>({dy_rows + i * p_.value_row, 1, p_.value_row}, size, width,
                   scratch[dy_panels_] + i * size, p_.panel);
    }
  }

  // Adds what a block of queries and the block of keys from `key` on give to all three gradients.
  void add_tile(const Work& work, Range block, int64_t key) const {
    const auto& [group, y, log_sums, dy, sums, scratch] = work;
    const int64_t count = block.end - block.begin;
    const T *keys = scratch[keys_] + key * p_.row, *values = scratch[values_] + key * p_.value_row;
    T *weights = scratch[weights_], *d_scores = scratch[d_scores_];
    const auto rows_of = [&](int64_t panel) {
      const int64_t end = std::min(block.begin + panel + p_.panel, block.end);
      return std::min(p_.key_block, group.reach_before(end) - key);
    };
    for (int64_t i = 0; i < count; i += p_.panel) {
      const int64_t width = std::min(p_.panel, count - i), rows = rows_of(i);
      if (rows <= 0 && key > 0) continue;
      score_.run(keys, scratch[q_panels_] + i * p_.size, weights + i,
                 {rows, whole_vectors<T>(width), p_.size}, false, scratch);
      weight_gradient_.run(values, scratch[dy_panels_] + i * p_.value_size, d_scores + i,
                           {rows, whole_vectors<T>(width), p_.value_size}, false, scratch);
      for (int64_t lane = i; lane < i + width; lane += kLanes<T>) {
        weigh(work, {key, key + rows}, block.begin, lane);
      }
      query_gradient_.run(d_scores + i, keys, scratch[dq_rows_] + i * p_.row,
                          {width, p_.size, rows}, key > 0, scratch);
    }
    // Each run of keys sums over the queries from the first panel that sees it.
    T *dk = sums + key * p_.row, *dv = sums + group.key_count * p_.row + key * p_.value_row;
    for (int64_t i = 0, done = 0; i < count; i += p_.panel) {
      const int64_t rows = rows_of(i) - done, corner = done * tile_row_ + i;
      if (rows <= 0) continue;
      value_gradient_.run(weights + corner, scratch[dy_rows_] + i * p_.value_row,
                          dv + done * p_.value_row, {rows, p_.value_size, count - i}, true,
                          scratch);
      key_gradient_.run(d_scores + corner, scratch[q_rows_] + i * p_.row, dk + done * p_.row,
                        {rows, p_.size, count - i}, true, scratch);
      done += rows;
    }
  }

  // For a vector of queries, from number `first + i` on: turns scores into weights, and the
  // weights' gradients into the scores'.
  void weigh(const Work& work, Range keys, int64_t first, int64_t i) const {
    const int64_t stride = tile_row_, rows = keys.end - keys.begin;
    const QueryLanes<T> lanes = work.group.lanes_from(first + i);
    T *weights = work.scratch[weights_] + i, *d_scores = work.scratch[d_scores_] + i;
    const Vec<T> log_sum = load(work.scratch[log_sums_] + i), mean = load(work.scratch[means_] + i);
    hide_scores(weights, stride, keys.begin, rows, lanes);
    const auto pass = [&](auto dropout) {
      for (int64_t row = 0; row < rows; row += kScoreRows) {
        T *w = weights + row * stride, *d = d_scores + row * stride;
        Vec<T> x[kScoreRows];
        LAMINA_UNROLL for (int r = 0; r < kScoreRows; ++r) x[r] = load(w + r * stride) - log_sum;
        exponentiate(x);
        LAMINA_UNROLL for (int r = 0; r < kScoreRows; ++r) {
          Vec<T> weight = x[r], gradient = load(d + r * stride);
          if constexpr (dropout) {
            const Mask<T> kept =
                work.group.kept(lanes, std::min(keys.begin + row + r, keys.end - 1));
            weight = kept ? weight : Vec<T>{}, gradient = kept ? gradient : Vec<T>{};
          }
          store(w + r * stride, weight);
          store(d + r * stride, x[r] * (gradient - mean));
        }
      }
    };
    p_.dropout ? pass(std::true_type{}) : pass(std::false_type{});
  }

  const AttentionProblem<T> p_;
  const HeadStrides dq_, dk_, dv_;
  const int64_t tile_row_;
  ScratchPlan plan_, shared_;  // of each thread, and after them all
  const typename Group<T>::Buffers lists_;
  const BlockProduct<T> score_, weight_gradient_, key_gradient_, value_gradient_, query_gradient_;
  Buffer<T> keys_, values_, q_rows_, q_panels_, dy_rows_, dy_panels_, weights_, d_scores_, dq_rows_;
  Buffer<T> log_sums_, means_, sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention_grad(const Spec& spec) {
  return make_typed<AttentionGrad>(spec);
}

}  // namespace lamina::LAMINA_ISA
