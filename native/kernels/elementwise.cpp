// Feeds tensors to the machine, a block at a time. The spec's entries:
//   "shape"        the shape that all streams are broadcast to
//   "roles"        what each stream is for: a Role
//   "strides"      each stream's strides in turn
//   "draws"        the site and the elements per row of each draw in turn
//   "constants"    reals, whose slots follow the streams'
//   "temporaries"  how many more slots there are
//   "steps"        the opcode and the three slots of each step in turn
//   "cuts"         where tensors begin, if the streams are several laid end to end. Threads share
//                  each by itself, as the kernels before and after do, so that it stays in their
//                  caches.
//   "masked_rows"  if not 0, the elements are that many rows, and a last operand is their mask
// An output may be the very same memory as an input that no step reads after it is stored.
#include "kernels/chain.h"
#include "kernels/kernels.h"
#include "kernels/layout.h"
#include "kernels/machine.h"
#include "kernels/padding.h"
#include "kernels/random.h"

namespace lamina::LAMINA_ISA {
namespace {

enum class Role {
  input,
  draw,  // random numbers, whose operand is the key
  output,
  total,  // an output that is summed into one element
};

struct OperandWalk {
  Role role;
  Layout layout;
  Draw draw{};
};

template <class T>
class Elementwise final : public Kernel, public Chain {
 public:
  explicit Elementwise(const Spec& spec)
      : count_(element_count(spec.ints("shape"))),
        masked_rows_(spec.flag("masked_rows") ? spec.integer("masked_rows") : 0),
        temporaries_(spec.integer("temporaries")) {
    const auto &shape = spec.ints("shape"), &steps = spec.ints("steps");
    auto draw = spec.ints("draws").begin();
    for (const int64_t role : spec.ints("roles")) {
      const int64_t* strides = spec.ints("strides").data() + streams_.size() * shape.size();
      streams_.push_back({static_cast<Role>(role), Layout(shape, strides)});
      if (streams_.back().role == Role::draw) {
        streams_.back().draw = {uint32_t(draw[0]), uint32_t(draw[1])};
        draw += 2;
      } else if (streams_.back().layout.contiguous()) {
        dense_.push_back(static_cast<int>(streams_.size()) - 1);
      }
    }
    for (const double value : spec.reals("constants")) {
      fill(constants_.emplace_back().values, kTile<T>, static_cast<T>(value));
    }
    int64_t cost = streams_.size();
    for (size_t i = 0; i < steps.size(); i += 4) {
      steps_.push_back({Opcode(steps[i]), int(steps[i + 1]), int(steps[i + 2]), int(steps[i + 3])});
      cost += steps_.back().op >= Opcode::over_root ? 8 : 1;
    }
    // The products of a small network run on one thread, to which its weights would have to return.
    const int64_t least = (spec.ints("cuts").empty() ? 4 : 32) * kElementsPerThread;
    threads_ = threads_for(count_ * cost, least, spec.threads);
    share_out(spec.ints("cuts"));
    const size_t slots = streams_.size() + constants_.size() + temporaries_;
    tables_bytes_ = round_up(streams_.size() * sizeof(Stage) + slots * sizeof(Slot<T>), 64);
    block_ = std::min(kBlock, round_up(count_, kTile<T>)) + kSlack;
    thread_bytes_ = tables_bytes_ + (streams_.size() * block_ + temporaries_ * kTile<T>)*sizeof(T);
  }

  size_t scratch_bytes() const override { return threads_ * thread_bytes_; }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(threads_, [&](int thread, int) {
      std::byte* const own = scratch + thread * thread_bytes_;
      start(own);
      if (masked_rows_) {
        const int64_t width = count_ / masked_rows_;
        PresentRows<T>(operands[streams_.size()], masked_rows_)
            .for_runs(thread, threads_, [&](Range rows) {
              run_part(operands, own, {rows.begin * width, rows.end * width});
            });
      } else {
        for (const Range part : parts_[thread]) run_part(operands, own, part);
      }
    });
    for (size_t s = 0; s < streams_.size(); ++s) {
      if (streams_[s].role != Role::total) continue;
      double total = 0;
      for (int thread = 0; thread < threads_; ++thread) {
        total += reinterpret_cast<Stage*>(scratch + thread * thread_bytes_)[s].total;
      }
      *static_cast<T*>(operands[s]) = static_cast<T>(total);
    }
  }

  int64_t grain() const override { return kTile<T>; }
  size_t thread_bytes() const override { return thread_bytes_; }
  std::span<const int> dense_streams() const override { return dense_; }

  void start(std::byte* scratch) const override {
    Stage* const stages = reinterpret_cast<Stage*>(scratch);
    T* spare = reinterpret_cast<T*>(scratch + tables_bytes_);
    Slot<T>* slot = reinterpret_cast<Slot<T>*>(stages + streams_.size()) + streams_.size();
    for (size_t s = 0; s < streams_.size(); ++s, spare += block_) stages[s] = {spare, -1, 0, 0};
    for (const Tile<T>& tile : constants_) *slot++ = {const_cast<T*>(tile.values), 0};
    for (int64_t t = 0; t < temporaries_; ++t, spare += kTile<T>) *slot++ = {spare, 0};
  }

  void run_rows(void* const* streams, std::byte* scratch, int64_t first,
                std::span<const int64_t> rows, int64_t length) const override {
    for (size_t i = 0; i < rows.size();) {
      Range part{first + rows[i], first + rows[i]};
      for (; i < rows.size() && first + rows[i] == part.end; ++i) part.end += length;
      run_part(streams, scratch, part);
    }
  }

 private:
  // A dozen staged streams fit in the first cache.
  static constexpr int64_t kBlock = 2048 / sizeof(T);

  // Room after a block for a vector that overshoots it.
  static constexpr int64_t kSlack = 64 / sizeof(T);

  // Where a stream's block is held when the machine cannot use the tensor's own memory.
  struct Stage {
    T* block;
    int64_t phase;   // where in its period the block begins, so that a repeat is not copied again
    int64_t staged;  // how many elements of that repeat it holds
    double total;
  };

  void share_out(std::vector<int64_t> cuts) {
    parts_.resize(threads_);
    cuts.push_back(count_);
    int64_t begin = 0;
    for (const int64_t cut : cuts) {
      // A tensor of a few blocks cannot be shared evenly, and goes with the next.
      const int64_t end = cut == count_ ? cut : cut / kBlock * kBlock;
      if (end - begin < 8 * threads_ * kBlock && end != count_) continue;
      for (int thread = 0; thread < threads_; ++thread) {
        const Range share = share_of(end - begin, thread, threads_, kBlock);
        parts_[thread].push_back({begin + share.begin, begin + share.end});
      }
      begin = end;
    }
  }

  void run_part(void* const* operands, std::byte* scratch, Range part) const {
    Stage* const stages = reinterpret_cast<Stage*>(scratch);
    Slot<T>* const slots = reinterpret_cast<Slot<T>*>(stages + streams_.size());
    for (int64_t begin = part.begin, count; begin < part.end; begin += count) {
      // A last tile that is not full is a block of its own, so only it must be staged.
      count = std::min(kBlock, part.end - begin);
      if (count > kTile<T>) count -= count % kTile<T>;
      for (size_t s = 0; s < streams_.size(); ++s) {
        slots[s] = open(streams_[s], static_cast<T*>(operands[s]), stages[s], begin, count);
      }
      execute<T>(steps_, slots, count);
      for (size_t s = 0; s < streams_.size(); ++s) {
        if (streams_[s].role >= Role::output && slots[s].data == stages[s].block) {
          close(streams_[s], static_cast<T*>(operands[s]), stages[s], begin, count);
        }
      }
    }
  }

  static Slot<T> open(const OperandWalk& stream, T* data, Stage& stage, int64_t begin,
                      int64_t count) {
    if (stream.role == Role::draw) {
      stream.draw.fill(stage.block, reinterpret_cast<const uint32_t*>(data), begin, count);
      return {stage.block, -1};
    }
    if (stream.role == Role::total) {
      store(stage.block, Vec<T>{});
      return {stage.block, 0};
    }
    const Layout& layout = stream.layout;
    if (layout.run_stride() == 1 && count >= kTile<T>) {
      if (layout.contiguous()) return {data + begin, -1};
      if (begin % layout.run_length() + count <= layout.run_length()) {
        return {data + layout.offset_of(begin), -1};
      }
    }
    if (stream.role == Role::output) return {stage.block, -1};
    if (layout.period() == 1) {
      if (std::exchange(stage.phase, 0) != 0) fill(stage.block, kTile<T>, *data);
      return {stage.block, 0};
    }
    const int64_t phase = begin % layout.period();
    if (std::exchange(stage.phase, phase) != phase || count > stage.staged) {
      stage.staged = count;
      layout.for_runs(begin, count, [&](int64_t offset, int64_t done, int64_t length) {
        stage_run(data + offset, layout.run_stride(), stage.block + done, length);
      });
    }
    return {stage.block, -1};
  }

  // Stores whole vectors, which is much quicker for short runs. The next run overwrites the excess.
  static LAMINA_INLINE void stage_run(const T* from, int64_t stride, T* to, int64_t count) {
    if (stride == 0) {
      fill(to, round_up(count, kLanes<T>), *from);
    } else if (stride == 1) {
      for_vectors<T>(count, [&](int64_t i, auto lanes) { store(to + i, lanes.get(from + i)); });
    } else {
      copy_run(from, stride, to, 1, count);
    }
  }

  static void close(const OperandWalk& stream, T* data, Stage& stage, int64_t begin,
                    int64_t count) {
    if (stream.role == Role::total) {
      stage.total += sum_lanes(load(stage.block));
      return;
    }
    stream.layout.for_runs(begin, count, [&](int64_t offset, int64_t done, int64_t length) {
      copy_run<T>(stage.block + done, 1, data + offset, stream.layout.run_stride(), length);
    });
  }

  int64_t count_, masked_rows_, temporaries_, block_;
  std::vector<int> dense_;
  std::vector<OperandWalk> streams_;
  std::vector<Tile<T>> constants_;
  std::vector<Step> steps_;
  int threads_;
  std::vector<std::vector<Range>> parts_;  // of each thread
  size_t tables_bytes_, thread_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const Spec& spec) { return make_typed<Elementwise>(spec); }

std::unique_ptr<Chain> make_chain(Spec spec) {
  spec.int_lists["shape"] = spec.ints("chain_shape");
  if (spec.dtype == DType::float32) return std::make_unique<Elementwise<float>>(spec);
  return std::make_unique<Elementwise<double>>(spec);
}

}  // namespace lamina::LAMINA_ISA
