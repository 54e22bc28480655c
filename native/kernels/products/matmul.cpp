// Matrix products. Each thread takes one cell of a grid and packs what it needs for itself, a
// cache-sized block at a time, so threads seldom wait for each other and scratch memory is small.
#include "kernels/products/dots.h"
#include "kernels/products/factories.h"
#include "kernels/products/grid.h"
#include "kernels/products/pairs.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Matmul final : public Kernel {
 public:
  explicit Matmul(const Spec& spec) : relu_(spec.flag("relu")), paired_(uses_pairs(spec)) {
    const auto& shape = spec.ints("shape");
    batch_ = shape.at(0), m_ = shape.at(1), n_ = shape.at(2), k_ = shape.at(3);
    a_ = strides_of(spec, "a_strides"), b_ = strides_of(spec, "b_strides");
    out_ = {spec.ints("out_strides").at(0), spec.ints("out_strides").at(1), 1};
    if (n_ == 1) b_.column = 1;
    grid_ = choose_grid<T>({batch_, {m_, n_, k_}, a_.row < a_.column, b_.row < b_.column},
                           spec.threads);
    part_ = largest_part<T>({m_, n_, k_}, grid_);
    plan_blocks(choose_method());
  }

  Packing packing() const override {
    if (batch_ != 1 || k_ * n_ == 0) return {};
    // Panels that are mostly padding would lose to dot products.
    if (method_ == Method::dots && 4 * n_ <= 3 * whole_vectors<T>(n_)) return {};
    return {1,
            "panels",
            {k_, n_, b_.row, b_.column, paired_},
            !paired_,
            k_ * whole_vectors<T>(n_) * sizeof(T)};
  }

  void prepack(const void* b, void* packed) const override {
    pack_right({static_cast<const T*>(b), b_.row, b_.column}, k_, n_, static_cast<T*>(packed));
  }

  void expect_packed() override { plan_blocks(Method::prepacked); }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    T* const out = static_cast<T*>(operands[2]);
    const Epilogue<T> epilogue = Epilogue<T>::of(operands, relu_);
    if (grid_.threads() == 1) {
      return run_cell(operands, {{0, batch_}, {0, m_}, {0, n_}, {0, k_}, scratch, 0}, out,
                      epilogue);
    }
    parallel(grid_.threads(), [&](int thread, int) {
      const Cell cell = cell_of(thread, scratch);
      if (grid_.depth == 1) return run_cell(operands, cell, out, epilogue);
      run_cell(operands, cell, terms_.in(scratch, thread / (grid_.rows * grid_.columns)), {});
    });
    if (grid_.depth > 1) add_terms(scratch, out, epilogue);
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

  // One thread's work.
  struct Cell {
    Range items, rows, columns, depth;
    std::byte* scratch;
    int thread;
  };

  Cell cell_of(int thread, std::byte* scratch) const {
    const int layer = thread / (grid_.rows * grid_.columns);
    return {share_of(batch_, layer / grid_.depth, grid_.items),
            share_of(m_, thread / grid_.columns % grid_.rows, grid_.rows),
            column_share<T>(n_, thread % grid_.columns, grid_.columns),
            share_of(k_, layer % grid_.depth, grid_.depth, kLanes<T>),
            scratch,
            thread};
  }

  Method choose_method() const {
    if (paired_) return Method::packed;
    if (a_.column == 1 && b_.row == 1 && dots_pay<T>(part_)) return Method::dots;
    if (b_.column != 1 || b_.row == 0) return Method::packed;
    // A copy pays only if it is used by several tiles, and b is not in the first level anyway.
    const bool small = k_ * std::abs(b_.row) * sizeof(T) <= caches().l1 / 2;
    return small || part_.rows <= 12 ? Method::in_place : Method::packed;
  }

  void plan_blocks(Method method) {
    method_ = method;
    scratch_ = {};
    if (grid_.depth > 1) terms_ = scratch_.add<T>(m_ * out_.row, grid_.depth);
    if (method == Method::dots) return;
    // In place, each row of b is a stream for the prefetcher, which follows only so many.
    const bool streamed = method == Method::in_place && k_ * n_ * sizeof(T) > caches().l1;
    block_.depth = paired_ ? even_block(part_.depth, 2 * kDepthBlock, 2)
                           : even_block(part_.depth, streamed ? 48 : kDepthBlock);
    // Half of the second level holds a block of a, and an eighth one of b or of the result.
    block_.rows =
        even_block(part_.rows, std::min<int64_t>(l2_holds<T>() / 2 / block_.depth, 480), kRowGrain);
    block_.columns = even_block(part_.columns,
                                l2_holds<T>() / 8 / std::max(block_.depth, block_.rows), kPanel<T>);
    // A copy of a pays over many panels if each step in depth is a new cache line, or if its rows
    // are a multiple of 2 kB apart, and so compete for a fraction of the cache's sets.
    const bool scattered =
        a_.column != 1 && block_.depth * std::abs(a_.column) * sizeof(T) > caches().l1;
    const bool crowded = a_.row * sizeof(T) % 2048 == 0 && block_.rows * a_.row > l2_holds<T>() / 2;
    copies_a_ = paired_ || ((scattered || crowded) && part_.columns > 4 * kPanel<T>);
    looks_ahead_ = part_.rows > 12 && m_ * k_ + k_ * n_ + m_ * n_ > l2_holds<T>() / 2;
    const int64_t rows = std::min(block_.rows, m_);
    a_stride_ = copies_a_ ? odd_lines<T>(block_.depth) : a_.row;
    a_rows_ = evenly_spaced(rows, a_stride_);
    a_depth_ = evenly_spaced(block_.depth, copies_a_ ? 1 : a_.column);
    out_rows_ = evenly_spaced(rows, out_.row);
    if (copies_a_) a_copy_ = scratch_.add<T>(rows * a_stride_, grid_.threads());
    if (method == Method::packed || (method == Method::in_place && n_ % kLanes<T> != 0)) {
      b_copy_ = scratch_.add<T>(block_.depth * (block_.columns + kLanes<T>), grid_.threads());
    }
  }

  void run_cell(void* const* operands, const Cell& cell, T* result,
                const Epilogue<T>& epilogue) const {
    const Range rows = cell.rows, columns = cell.columns, depth = cell.depth;
    if (columns.begin == columns.end) return;
    for (int64_t item = cell.items.begin; item < cell.items.end; ++item) {
      const Matrix<T> a{static_cast<const T*>(operands[0]) + item * a_.batch, a_.row, a_.column};
      const Matrix<T> b{static_cast<const T*>(operands[1]) + item * b_.batch, b_.row, b_.column};
      const int64_t step = method_ == Method::dots ? m_ : block_.rows;
      for (int64_t row = rows.begin; row < rows.end; row += step) {
        const int64_t height = std::min(step, rows.end - row);
        const int64_t offset = item * out_.batch + row * out_.row;
        T* out = result + offset;
        if (method_ == Method::dots) {
          multiply_by_dots(a.from(row, depth.begin), b.from(depth.begin, columns.begin),
                           out + columns.begin, out_.row, epilogue.from(offset, columns.begin),
                           {height, columns.end - columns.begin, depth.end - depth.begin});
        } else {
          multiply_band(a.from(row, 0), b, {out, out_rows_.data(), epilogue.from(offset, 0)},
                        height, cell);
        }
      }
    }
  }

  // One block of rows.
  void multiply_band(Matrix<T> a, Matrix<T> b, const Target<T>& out, int64_t rows,
                     const Cell& cell) const {
    const Range columns = cell.columns;
    const auto [first, last] = cell.depth;
    T *a_copy = a_copy_.in(cell.scratch, cell.thread),
      *b_copy = b_copy_.in(cell.scratch, cell.thread);
    for (int64_t k = first; k == first || k < last; k += block_.depth) {
      const int64_t depth = std::min(block_.depth, last - k);
      const Epilogue<T> epilogue = out.epilogue.for_term(k == first, k + depth == last, out.data);
      if (copies_a_)
        (paired_ ? pair_rows<T> : copy_rows<T>)(a.from(0, k), rows, depth, a_copy, a_stride_);
      const Left<T> left{copies_a_ ? a_copy : a.from(0, k).data, a_rows_.data(), a_depth_.data()};
      for (int64_t column = columns.begin, width; column < columns.end; column += width) {
        width = next_block<T>(columns.end - column, block_.columns);
        Right<T> right = Right<T>::in_place(b.from(k, column).data, b_.row);
        if (method_ == Method::prepacked) {
          right = Right<T>::packed(b.data, k_, paired_).from(paired_ ? k / 2 : k, column);
        } else if (method_ == Method::in_place && width % kLanes<T> != 0 && width > 2 * kPanel<T>) {
          width = (width / kPanel<T> - 1) * kPanel<T>;  // only the ragged end needs a copy
        } else if (method_ == Method::packed || width % kLanes<T> != 0) {
          right = pack_right(b.from(k, column), depth, width, b_copy);
        }
        const Extent extent{rows, width, paired_ ? pair_count(depth) : depth};
        Lookahead next;
        if (looks_ahead_) {
          const bool wraps = column + width == columns.end;
          const int64_t next_k = wraps ? k + depth : k,
                        next_column = wraps ? columns.begin : column + width;
          const int64_t next_depth = std::min(block_.depth, last - next_k);
          const int64_t next_width = next_block<T>(columns.end - next_column, block_.columns);
          if (method_ == Method::packed && next_depth)
            look_at(next, b.from(next_k, next_column), next_depth, next_width);
          if (wraps && next_depth) look_at(next, a.from(0, next_k), rows, next_depth);
          if (next_k == first)
            next.add(out.data + next_column, next_width, rows, out_.row, Lookahead::Use::write);
          next.pace(tile_count<T>(extent));
        }
        multiply(left, right, {out.data + column, out.rows, epilogue.from(0, column)}, extent,
                 looks_ahead_ ? &next : nullptr);
      }
    }
  }

  Right<T> pack_right(Matrix<T> b, int64_t depth, int64_t columns, T* to) const {
    pack(b, depth, columns, to);
    if (paired_) pair_panels(to, depth, columns);
    return Right<T>::packed(to, depth, paired_);
  }

  // Joins the results of the parts of the depth, always in the same order.
  void add_terms(std::byte* scratch, T* out, const Epilogue<T>& epilogue) const {
    parallel(
        threads_for(m_ * n_ * grid_.depth, 8'000, grid_.threads()), [&](int thread, int threads) {
          const Range rows = share_of(m_, thread, threads);
          for (int64_t row = rows.begin * out_.row; row < rows.end * out_.row; row += out_.row) {
            for_each_vector<T>(n_, [&](int64_t column, auto lanes) LAMINA_INLINE_LAMBDA {
              Vec<T> sum{};
              for (int term = 0; term < grid_.depth; ++term)
                sum += load_lanes(terms_.in(scratch, term) + row + column, lanes);
              epilogue.write(out, row, column, sum, lanes);
            });
          }
        });
  }

  static void look_at(Lookahead& next, Matrix<T> block, int64_t rows, int64_t columns) {
    if (block.column_stride == 1) {
      next.add(block.data, columns, rows, block.row_stride);
    } else if (block.row_stride == 1) {
      next.add(block.data, rows, columns, block.column_stride);
    }
  }

  const bool relu_, paired_;
  int64_t batch_, m_, n_, k_;
  Strides a_, b_, out_;
  Grid grid_;
  Extent part_{}, block_{};  // the most that a thread does in all, and at a time
  Method method_{};
  bool copies_a_ = false, looks_ahead_ = false;
  int64_t a_stride_ = 0;
  Offsets a_rows_, a_depth_, out_rows_;
  ScratchPlan scratch_;
  Buffer<T> a_copy_, b_copy_, terms_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Spec& spec) { return make_typed<Matmul>(spec); }

}  // namespace lamina::LAMINA_ISA
