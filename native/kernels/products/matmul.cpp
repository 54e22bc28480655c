// Matrix products. Each thread owns a rectangle of the result and packs what it needs for itself,
// a cache-sized block at a time, so threads never wait for each other and scratch memory is small.
#include "kernels/products/dots.h"
#include "kernels/products/factories.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Matmul final : public Kernel {
 public:
  explicit Matmul(const Spec& spec) : relu_(spec.flag("relu")) {
    const auto& shape = spec.ints("shape");
    batch_ = shape.at(0), m_ = shape.at(1), n_ = shape.at(2), k_ = shape.at(3);
    a_ = strides_of(spec, "a_strides"), b_ = strides_of(spec, "b_strides");
    out_ = {spec.ints("out_strides").at(0), spec.ints("out_strides").at(1), 1};
    if (n_ == 1) b_.column = 1;
    split_among(spec.threads);
    plan_blocks(choose_method());
  }

  void prepack(void* const* constants) override {
    // Panels that are mostly padding would lose to dot products.
    if (!constants[1] || batch_ != 1 || k_ * n_ == 0) return;
    if (method_ == Method::dots && 4 * n_ <= 3 * whole_vectors<T>(n_)) return;
    kept_.resize(k_ * divide_up(n_, kLanes<T>));
    pack<T>({static_cast<const T*>(constants[1]), b_.row, b_.column}, k_, n_,
            reinterpret_cast<T*>(kept_.data()));
    plan_blocks(Method::prepacked);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    if (threads_ == 1) return run_part(operands, scratch, 0, {0, batch_}, {0, m_}, {0, n_});
    parallel(threads_, [&](int thread, int) {
      const int rectangles = row_parts_ * column_parts_, rectangle = thread % rectangles;
      run_part(operands, scratch, thread,
               share_of(batch_, thread / rectangles, threads_ / rectangles),
               share_of(m_, rectangle / column_parts_, row_parts_),
               column_share<T>(n_, rectangle % column_parts_, column_parts_));
    });
  }

 private:
  // How b is read.
  enum class Method { dots, in_place, packed, prepacked };

  struct Strides {
    int64_t batch, row, column;
  };

  static Strides strides_of(const Spec& spec, const char* name) {
    const auto& strides = spec.ints(name);
    return {strides.at(0), strides.at(1), strides.at(2)};
  }

  // Picks the grid of threads whose largest rectangle is quickest to multiply and to fetch.
  void split_among(int limit) {
    // However few the rows and however shallow the sums, b must be read and the result written.
    const int64_t work = batch_ * std::max<int64_t>(m_, 6) * whole_vectors<T>(n_) * (k_ + 4);
    threads_ = threads_for_products<T>(work, limit);
    double best = -1;
    for (int rows = threads_; rows >= 1; --rows) {
      for (int columns = 1; rows * columns <= threads_; ++columns) {
        if (threads_ % (rows * columns) != 0) continue;
        const double height = divide_up(m_, rows);
        const double width = widest_share<T>(n_, columns);
        const double cost = divide_up(batch_, threads_ / (rows * columns)) *
                            (height * width + 8 * (height + width));
        if (best < 0 || cost < best) best = cost, row_parts_ = rows, column_parts_ = columns;
      }
    }
    part_ = {divide_up(m_, row_parts_), widest_share<T>(n_, column_parts_), k_};
  }

  Method choose_method() const {
    if (a_.column == 1 && b_.row == 1 && dots_pay<T>(part_)) return Method::dots;
    if (b_.column != 1 || b_.row == 0) return Method::packed;
    // A copy pays only if it is used by several tiles, and b is not in the first level anyway.
    const bool small = k_ * std::abs(b_.row) * sizeof(T) <= caches().l1 / 2;
    return small || part_.rows <= 12 ? Method::in_place : Method::packed;
  }

  void plan_blocks(Method method) {
    method_ = method;
    scratch_ = {};
    if (method == Method::dots) return;
    // In place, each row of b is a stream for the prefetcher, which follows only so many.
    const bool streamed = method == Method::in_place && k_ * n_ * sizeof(T) > caches().l1;
    block_.depth = even_block(k_, streamed ? 48 : kDepthBlock);
    // Half of the second level holds a block of a, and an eighth one of b.
    block_.rows = even_block(part_.rows, std::min<int64_t>(l2_holds<T>() / 2 / block_.depth, 1024),
                             kRowGrain);
    block_.columns = even_block(part_.columns, l2_holds<T>() / 8 / block_.depth, kPanel<T>);
    // A copy of a pays over many panels if each step in depth is a new cache line, or if its rows
    // are a multiple of 2 kB apart, and so compete for a fraction of the cache's sets.
    const bool scattered =
        a_.column != 1 && block_.depth * std::abs(a_.column) * sizeof(T) > caches().l1;
    const bool crowded = a_.row * sizeof(T) % 2048 == 0 && block_.rows * a_.row > l2_holds<T>() / 2;
    copies_a_ = (scattered || crowded) && part_.columns > 4 * kPanel<T>;
    looks_ahead_ = part_.rows > 12 && m_ * k_ + k_ * n_ + m_ * n_ > l2_holds<T>() / 2;
    const int64_t rows = std::min(block_.rows, m_);
    a_stride_ = copies_a_ ? odd_lines<T>(block_.depth) : a_.row;
    a_rows_ = evenly_spaced(rows, a_stride_);
    a_depth_ = evenly_spaced(block_.depth, copies_a_ ? 1 : a_.column);
    out_rows_ = evenly_spaced(rows, out_.row);
    if (copies_a_) a_copy_ = scratch_.add<T>(rows * a_stride_, threads_);
    if (method == Method::packed || (method == Method::in_place && n_ % kLanes<T> != 0)) {
      b_copy_ = scratch_.add<T>(block_.depth * (block_.columns + kLanes<T>), threads_);
    }
  }

  void run_part(void* const* operands, std::byte* scratch, int thread, Range items, Range rows,
                Range columns) const {
    if (columns.begin == columns.end) return;
    const Epilogue<T> epilogue = Epilogue<T>::of(operands, relu_);
    for (int64_t item = items.begin; item < items.end; ++item) {
      const Matrix<T> a{static_cast<const T*>(operands[0]) + item * a_.batch, a_.row, a_.column};
      const Matrix<T> b{static_cast<const T*>(operands[1]) + item * b_.batch, b_.row, b_.column};
      const int64_t step = method_ == Method::dots ? m_ : block_.rows;
      for (int64_t row = rows.begin; row < rows.end; row += step) {
        const int64_t height = std::min(step, rows.end - row);
        const int64_t offset = item * out_.batch + row * out_.row;
        T* out = static_cast<T*>(operands[2]) + offset;
        if (method_ == Method::dots) {
          multiply_by_dots(a.from(row, 0), b.from(0, columns.begin), out + columns.begin, out_.row,
                           epilogue.from(offset, columns.begin),
                           {height, columns.end - columns.begin, k_});
        } else {
          multiply_band(a.from(row, 0), b, {out, out_rows_.data(), epilogue.from(offset, 0)},
                        height, columns, scratch, thread);
        }
      }
    }
  }

  // One block of rows.
  void multiply_band(Matrix<T> a, Matrix<T> b, const Target<T>& out, int64_t rows, Range columns,
                     std::byte* scratch, int thread) const {
    for (int64_t k = 0; k == 0 || k < k_; k += block_.depth) {
      const int64_t depth = std::min(block_.depth, k_ - k);
      const Epilogue<T> epilogue = out.epilogue.for_term(k == 0, k + depth == k_, out.data);
      Left<T> left{a.from(0, k).data, a_rows_.data(), a_depth_.data()};
      if (copies_a_) {
        copy_rows(a.from(0, k), rows, depth, a_copy_.in(scratch, thread), a_stride_);
        left.data = a_copy_.in(scratch, thread);
      }
      for (int64_t column = columns.begin, width; column < columns.end; column += width) {
        width = next_block<T>(columns.end - column, block_.columns);
        Right<T> right = Right<T>::in_place(b.from(k, column).data, b_.row);
        if (method_ == Method::prepacked) {
          right = Right<T>::packed(reinterpret_cast<const T*>(kept_.data()), k_).from(k, column);
        } else if (method_ == Method::in_place && width % kLanes<T> != 0 && width > 2 * kPanel<T>) {
          width = (width / kPanel<T> - 1) * kPanel<T>;  // only the ragged end needs a copy
        } else if (method_ == Method::packed || width % kLanes<T> != 0) {
          pack(b.from(k, column), depth, width, b_copy_.in(scratch, thread));
          right = Right<T>::packed(b_copy_.in(scratch, thread), depth);
        }
        const Extent extent{rows, width, depth};
        Lookahead next;
        if (looks_ahead_) {
          const bool wraps = column + width == columns.end;
          const int64_t next_k = wraps ? k + depth : k,
                        next_column = wraps ? columns.begin : column + width;
          const int64_t next_depth = std::min(block_.depth, k_ - next_k);
          const int64_t next_width = std::min(block_.columns, columns.end - next_column);
          if (method_ == Method::packed && next_depth)
            look_at(next, b.from(next_k, next_column), next_depth, next_width);
          if (wraps && next_depth) look_at(next, a.from(0, next_k), rows, next_depth);
          if (next_k == 0) next.add(out.data + next_column, next_width, rows, out_.row);
          next.pace(tile_count<T>(extent));
        }
        multiply(left, right, {out.data + column, out.rows, epilogue.from(0, column)}, extent,
                 looks_ahead_ ? &next : nullptr);
      }
    }
  }

  static void look_at(Lookahead& next, Matrix<T> block, int64_t rows, int64_t columns) {
    if (block.column_stride == 1) {
      next.add(block.data, columns, rows, block.row_stride);
    } else if (block.row_stride == 1) {
      next.add(block.data, rows, columns, block.column_stride);
    }
  }

  const bool relu_;
  int64_t batch_, m_, n_, k_;
  Strides a_, b_, out_;
  int threads_ = 1, row_parts_ = 1, column_parts_ = 1;
  Extent part_{}, block_{};  // the most that a thread does in all, and at a time
  Method method_{};
  bool copies_a_ = false, looks_ahead_ = false;
  int64_t a_stride_ = 0;
  Offsets a_rows_, a_depth_, out_rows_;
  ScratchPlan scratch_;
  Buffer<T> a_copy_, b_copy_;
  std::vector<Vec<T>> kept_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Spec& spec) { return make_typed<Matmul>(spec); }

}  // namespace lamina::LAMINA_ISA
