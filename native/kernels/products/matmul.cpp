// Matrix products. Each thread takes one cell of a grid and packs what it needs for itself, a
// cache-sized block at a time, so threads seldom wait for each other and scratch memory is small.
#include "kernels/chain.h"
#include "kernels/padding.h"
#include "kernels/products/dots.h"
#include "kernels/products/factories.h"
#include "kernels/products/few_rows.h"
#include "kernels/products/grid.h"
#include "kernels/products/pairs.h"

namespace lamina::LAMINA_ISA {
namespace {

template <class T>
class Matmul final : public Kernel {
 public:
  explicit Matmul(const Spec& spec)
      : relu_(spec.flag("relu")),
        paired_(uses_pairs(spec)),
        masks_rows_(spec.flag("masks_rows")),
        masks_depth_(spec.flag("masks_depth")),
        most_threads_(spec.threads),
        chain_(spec.flag("chained") ? make_chain(spec) : nullptr) {
    const auto& shape = spec.ints("shape");
    batch_ = shape.at(0), m_ = shape.at(1), n_ = shape.at(2), k_ = shape.at(3);
    a_ = strides_of(spec, "a_strides"), b_ = strides_of(spec, "b_strides");
    out_ = {spec.ints("out_strides").at(0), spec.ints("out_strides").at(1), 1};
    if (n_ == 1) b_.column = 1;
    plan_grid(b_.row < b_.column);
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

  void expect_packed() override {
    plan_grid(true);  // Panels lie one after another, as a transposed factor's columns do.
    // Weights of this size, with the rest of a network's, do not stay in a core's caches.
    const bool large = k_ * n_ * sizeof(T) > 4 * caches().l1;
    const bool few = large && m_ <= kFewRows && a_.column == 1 && !paired_;
    plan_blocks(few ? Method::few_rows : Method::prepacked);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }

  void run(void* const* operands, std::byte* scratch) const override {
    parallel(grid_.threads(),
             [&](int thread, int) { run_cell(cell_of(operands, scratch, thread)); });
    if (grid_.depth > 1) add_terms(operands, scratch);
  }

 private:
  // How b is read.
  enum class Method { dots, in_place, packed, prepacked, few_rows };

  struct Strides {
    int64_t batch, row, column;
  };

  static Strides strides_of(const Spec& spec, const char* name) {
    const auto& strides = spec.ints(name);
    return {strides.at(0), strides.at(1), strides.at(2)};
  }

  // One thread's work. Along a masked axis, its range is of the list `present`.
  struct Cell {
    Range items, rows, columns, depth;
    const int64_t* present;
    void* const* operands;
    std::byte* scratch;
    int thread;

    template <class U>
    U* own(const Buffer<U>& buffer) const {
      return buffer.in(scratch, thread);
    }
  };

  // A block of rows. With padding between them, `numbers` says which they are.
  struct Band {
    int64_t rows;
    const int64_t* numbers;
    Matrix<T> a;  // from its first row
    const int64_t* a_rows;
    Target<T> out;
    int64_t offset;  // of its first row in the result
  };

  Cell cell_of(void* const* operands, std::byte* scratch, int thread) const {
    int64_t m = m_, k = k_, *present = present_.in(scratch, thread);
    if (masks_rows_) m = PresentRows<T>(operands[6], m_).list(present);
    if (masks_depth_) k = PresentRows<T>(operands[6], k_).list(present);
    if (grid_.threads() == 1)
      return {{0, batch_}, {0, m}, {0, n_}, {0, k}, present, operands, scratch, 0};
    const int layer = thread / (grid_.rows * grid_.columns);
    return {share_of(batch_, layer / grid_.depth, grid_.items),
            share_of(m, thread / grid_.columns % grid_.rows, grid_.rows),
            column_share<T>(n_, thread % grid_.columns, grid_.columns),
            share_of(k, layer % grid_.depth, grid_.depth, kLanes<T>),
            present,
            operands,
            scratch,
            thread};
  }

  void* const* streams(void* const* operands) const {
    return operands + 6 + (masks_rows_ || masks_depth_);
  }

  void plan_grid(bool b_transposed) {
    grid_ = choose_grid<T>({batch_, {m_, n_, k_}, a_.row < a_.column, b_transposed}, most_threads_);
    part_ = largest_part<T>({m_, n_, k_}, grid_);
  }

  Method choose_method() const {
    if (paired_ || masks_depth_) return Method::packed;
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
    if (masks_rows_ || masks_depth_) present_ = add_for_each_thread<int64_t>(masks_rows_ ? m_ : k_);
    if (chain_) chain_scratch_ = add_for_each_thread<std::byte>(chain_->thread_bytes());
    if (method == Method::dots) {
      block_.rows = m_;
      if (chain_) out_rows_ = evenly_spaced(m_, out_.row);
      return;
    }
    // In place, each row of b is a stream for the prefetcher, which follows only so many.
    const bool streamed = method == Method::in_place && k_ * n_ * sizeof(T) > caches().l1;
    block_.depth = paired_ ? even_block(part_.depth, 2 * kDepthBlock, 2)
                           : even_block(part_.depth, streamed ? 48 : kDepthBlock);
    // Half of the second level holds a block of a, and an eighth one of b or of the result.
    block_.rows =
        even_block(part_.rows, std::min<int64_t>(l2_holds<T>() / 2 / block_.depth, 480), kRowGrain);
    // A chain wants long rows, and takes a few at a time, so b's block may then be larger.
    block_.columns =
        chain_ ? even_block(part_.columns, l2_holds<T>() / 4 / block_.depth, chain_->grain())
               : even_block(part_.columns, l2_holds<T>() / 8 / std::max(block_.depth, block_.rows),
                            kPanel<T>);
    // A copy of a pays over many panels if each step in depth is a new cache line, or if its rows
    // are a multiple of 2 kB apart, and so compete for a fraction of the cache's sets.
    const bool scattered =
        a_.column != 1 && block_.depth * std::abs(a_.column) * sizeof(T) > caches().l1;
    const bool crowded = a_.row * sizeof(T) % 2048 == 0 && block_.rows * a_.row > l2_holds<T>() / 2;
    copies_a_ = paired_ || ((scattered || crowded) && part_.columns > 4 * kPanel<T>);
    if (method == Method::few_rows) copies_a_ = false;
    looks_ahead_ = part_.rows > 12 && m_ * k_ + k_ * n_ + m_ * n_ > l2_holds<T>() / 2;
    const int64_t rows = std::min(block_.rows, m_);
    a_stride_ = copies_a_ ? odd_lines<T>(block_.depth) : a_.row;
    a_rows_ = evenly_spaced(rows, a_stride_);
    a_depth_ = evenly_spaced(block_.depth, copies_a_ ? 1 : a_.column);
    out_rows_ = evenly_spaced(rows, out_.row);
    if (copies_a_) a_copy_ = add_for_each_thread<T>(rows * a_stride_);
    if (method == Method::packed || (method == Method::in_place && n_ % kLanes<T> != 0)) {
      b_copy_ = add_for_each_thread<T>(block_.depth * (block_.columns + kLanes<T>));
    }
    if (masks_rows_) tables_ = add_for_each_thread<int64_t>(2 * rows);
    if (masks_depth_) {
      tables_ = add_for_each_thread<int64_t>(block_.depth);
      const int64_t widest = std::max(rows, block_.columns + kLanes<T>);
      gathered_ = add_for_each_thread<T>(block_.depth * odd_lines<T>(widest));
    }
  }

  template <class U>
  Buffer<U> add_for_each_thread(int64_t count) {
    return scratch_.add<U>(count, grid_.threads());
  }

  void run_cell(const Cell& cell) const {
    const Range rows = cell.rows, columns = cell.columns, depth = cell.depth;
    if (columns.begin == columns.end) return;
    if (chain_) chain_->start(cell.own(chain_scratch_));
    const int64_t step =
        masks_rows_ ? even_block(rows.end - rows.begin, block_.rows, kRowGrain) : block_.rows;
    for (int64_t item = cell.items.begin; item < cell.items.end; ++item) {
      const Matrix<T> b{static_cast<const T*>(cell.operands[1]) + item * b_.batch, b_.row,
                        b_.column};
      for (int64_t row = rows.begin; row < rows.end;) {
        const Band band = band_of(cell, item, row, std::min(step, rows.end - row));
        row += band.rows;
        if (method_ != Method::dots && method_ != Method::few_rows) {
          multiply_band(band, b, cell);
          continue;
        }
        const Extent extent{band.rows, columns.end - columns.begin, depth.end - depth.begin};
        const Matrix<T> a = band.a.from(0, depth.begin);
        const Target<T> out{band.out.data + columns.begin, band.out.rows,
                            band.out.epilogue.from(0, columns.begin)};
        if (method_ == Method::dots) {
          multiply_by_dots(a, b.from(depth.begin, columns.begin), out.data, out_.row, out.epilogue,
                           extent);
        } else {
          multiply_few_rows<T>({a.data, band.a_rows, a_depth_.data()},
                               Right<T>::packed(b.data, k_).from(depth.begin, columns.begin), out,
                               extent, block_.depth);
        }
        finish(band, {0, band.rows}, columns.begin, extent.columns, cell);
      }
    }
  }

  // At most `rows` rows from number `row` of the cell's.
  Band band_of(const Cell& cell, int64_t item, int64_t row, int64_t rows) const {
    const int64_t *numbers = nullptr, *a_rows = a_rows_.data(), *out_rows = out_rows_.data();
    if (masks_rows_) {
      const int64_t* const listed = cell.present + row;
      row = listed[0];
      if (method_ == Method::dots) {  // They take no tables, so only one run at a time.
        const int64_t most = std::exchange(rows, 1);
        while (rows < most && listed[rows] == row + rows) ++rows;
      } else if (listed[rows - 1] != row + rows - 1) {
        int64_t* const tables = cell.own(tables_);
        for (int64_t i = 0; i < rows; ++i) {
          tables[i] = (listed[i] - row) * a_.row;
          tables[rows + i] = (listed[i] - row) * out_.row;
        }
        numbers = listed, a_rows = tables, out_rows = tables + rows;
      }
    }
    const int64_t offset = item * out_.batch + row * out_.row;
    const T* a = static_cast<const T*>(cell.operands[0]) + item * a_.batch + row * a_.row;
    Target<T> out{static_cast<T*>(cell.operands[2]) + offset, out_rows,
                  Epilogue<T>::of(cell.operands, relu_).from(offset, 0)};
    if (grid_.depth > 1) {
      out = {terms_.in(cell.scratch, cell.thread / (grid_.rows * grid_.columns)) + offset,
             out_rows};
    }
    return {rows, numbers, {a, a_.row, a_.column}, a_rows, out, offset};
  }

  void multiply_band(const Band& band, Matrix<T> b, const Cell& cell) const {
    const Range columns = cell.columns;
    const Target<T>& out = band.out;
    const auto [first, last] = cell.depth;
    for (int64_t k = first; k == first || k < last; k += block_.depth) {
      const int64_t depth = std::min(block_.depth, last - k);
      const Epilogue<T> epilogue = out.epilogue.for_term(k == first, k + depth == last, out.data);
      const Left<T> left = left_block(band, k, depth, cell);
      for (int64_t column = columns.begin, width; column < columns.end; column += width) {
        width = next_block<T>(columns.end - column, block_.columns);
        Right<T> right = Right<T>::in_place(b.from(k, column).data, b_.row);
        if (method_ == Method::prepacked) {
          right = Right<T>::packed(b.data, k_, paired_).from(paired_ ? k / 2 : k, column);
        } else if (method_ == Method::in_place && width % kLanes<T> != 0 && width > 2 * kPanel<T>) {
          width = (width / kPanel<T> - 1) * kPanel<T>;  // only the ragged end needs a copy
        } else if (method_ == Method::packed || width % kLanes<T> != 0) {
          right = pack_right(along_depth(b.from(0, column), k, depth, width, cell), depth, width,
                             cell.own(b_copy_));
        }
        // A chain takes rows while they are still in the first level.
        const bool chains = chain_ && k + depth == last;
        const int64_t step =
            chains ? even_block(band.rows, caches().l1 / sizeof(T) / width, kRowGrain / 2)
                   : band.rows;
        for (int64_t row = 0; row < band.rows; row += step) {
          const Range rows{row, std::min(row + step, band.rows)};
          const Extent extent{rows.end - row, width, paired_ ? pair_count(depth) : depth};
          Lookahead next;
          if (looks_ahead_) {
            if (chains) look_at_streams(next, band, rows, column, width, cell);
            look_past(next, band, b, rows, {k, k + depth}, {column, column + width}, cell);
            next.pace(tile_count<T>(extent));
          }
          multiply<T>({left.data, left.rows + row, left.depth}, right,
                      {out.data + column, out.rows + row, epilogue.from(0, column)}, extent,
                      looks_ahead_ ? &next : nullptr);
          if (chains) finish(band, rows, column, width, cell);
        }
      }
    }
  }

  // Runs the chain on a part of a band, unless that is only one of several terms.
  void finish(const Band& band, Range rows, int64_t column, int64_t width, const Cell& cell) const {
    if (!chain_ || grid_.depth > 1) return;
    chain_->run_rows(streams(cell.operands), cell.own(chain_scratch_), band.offset + column,
                     {band.out.rows + rows.begin, band.out.rows + rows.end}, width);
  }

  Left<T> left_block(const Band& band, int64_t k, int64_t depth, const Cell& cell) const {
    if (!copies_a_ && !masks_depth_) return {band.a.from(0, k).data, band.a_rows, a_depth_.data()};
    if (!copies_a_) {
      int64_t* const table = cell.own(tables_);
      for (int64_t i = 0; i < depth; ++i) table[i] = cell.present[k + i] * a_.column;
      return {band.a.data, band.a_rows, table};
    }
    const auto copy = paired_ ? pair_rows<T> : copy_rows<T>;
    T* const to = cell.own(a_copy_);
    const Matrix<T> a = transposed(along_depth(transposed(band.a), k, depth, band.rows, cell));
    if (band.numbers) {
      for (int64_t i = 0; i < band.rows; ++i) {
        copy(a.from(band.numbers[i] - band.numbers[0], 0), 1, depth, to + i * a_stride_, a_stride_);
      }
    } else {
      copy(a, band.rows, depth, to, a_stride_);
    }
    return {to, a_rows_.data(), a_depth_.data()};
  }

  static Matrix<T> transposed(Matrix<T> x) { return {x.data, x.column_stride, x.row_stride}; }

  // Rows [k, k + depth) of a factor whose rows are the depth: gathered, if padding lies between.
  Matrix<T> along_depth(Matrix<T> x, int64_t k, int64_t depth, int64_t width,
                        const Cell& cell) const {
    if (!masks_depth_ || depth == 0) return x.from(k, 0);
    const int64_t* const listed = cell.present + k;
    if (listed[depth - 1] == listed[0] + depth - 1) return x.from(listed[0], 0);
    T* const to = cell.own(gathered_);
    const int64_t stride = odd_lines<T>(width);
    for (int64_t i = 0, end; i < depth; i = end) {
      for (end = i + 1; end < depth && listed[end] == listed[end - 1] + 1;) ++end;
      copy_rows(x.from(listed[i], 0), end - i, width, to + i * stride, stride);
    }
    return {to, stride, 1};
  }

  // What the chain will read and write for these rows, and where the next rows' product goes.
  void look_at_streams(Lookahead& next, const Band& band, Range rows, int64_t column, int64_t width,
                       const Cell& cell) const {
    if (band.numbers) return;
    const int64_t count = rows.end - rows.begin;
    for (const int stream : chain_->dense_streams()) {
      const T* data = static_cast<const T*>(streams(cell.operands)[stream]);
      if (data == cell.operands[2]) continue;
      next.add(data + band.offset + rows.begin * out_.row + column, width, count, out_.row);
    }
    next.add(band.out.data + rows.end * out_.row + column, width,
             std::min(count, band.rows - rows.end), out_.row, Lookahead::Use::write);
  }

  // These rows' share of what the next block needs. Along a masked axis it is only a guess.
  void look_past(Lookahead& next, const Band& band, Matrix<T> b, Range rows, Range depth,
                 Range columns, const Cell& cell) const {
    const bool wraps = columns.end == cell.columns.end;
    const int64_t k = wraps ? depth.end : depth.begin;
    const int64_t column = wraps ? cell.columns.begin : columns.end;
    const int64_t next_depth = std::min(block_.depth, cell.depth.end - k);
    const int64_t width = next_block<T>(cell.columns.end - column, block_.columns);
    if (next_depth == 0) return;
    const int64_t place = masks_depth_ ? cell.present[k] : k;
    const int64_t first = place + next_depth * rows.begin / band.rows;
    const int64_t count = place + next_depth * rows.end / band.rows - first;
    if (method_ == Method::packed) look_at(next, b.from(first, column), count, width);
    if (method_ == Method::prepacked) {
      const int64_t step = paired_ ? kPanel<T> / 2 : kPanel<T>;
      next.add(b.data + column * k_ + first * step, count * step, width / kPanel<T>,
               k_ * kPanel<T>);
    }
    if (band.numbers || rows.begin != 0) return;
    if (wraps) look_at(next, band.a.from(0, place), band.rows, next_depth);
    if (k == cell.depth.begin)
      next.add(band.out.data + column, width, rows.end, out_.row, Lookahead::Use::write);
  }

  Right<T> pack_right(Matrix<T> b, int64_t depth, int64_t columns, T* to) const {
    pack(b, depth, columns, to);
    if (paired_) pair_panels(to, depth, columns);
    return Right<T>::packed(to, depth, paired_);
  }

  // Joins the results of the parts of the depth, always in the same order.
  void add_terms(void* const* operands, std::byte* scratch) const {
    T* const out = static_cast<T*>(operands[2]);
    const Epilogue<T> epilogue = Epilogue<T>::of(operands, relu_);
    const PresentRows<T> present(masks_rows_ ? operands[6] : nullptr, m_);
    parallel(threads_for(m_ * n_ * grid_.depth, 8'000, grid_.threads()),
             [&](int thread, int threads) {
               std::byte* const own = chain_scratch_.in(scratch, thread);
               if (chain_) chain_->start(own);
               present.for_runs(thread, threads, [&](Range rows) {
                 const int64_t begin = rows.begin * out_.row, end = rows.end * out_.row;
                 for (int64_t row = begin; row < end; row += out_.row) {
                   for_each_vector<T>(n_, [&](int64_t column, auto lanes) LAMINA_INLINE_LAMBDA {
                     Vec<T> sum{};
                     for (int term = 0; term < grid_.depth; ++term)
                       sum += load_lanes(terms_.in(scratch, term) + row + column, lanes);
                     epilogue.write(out, row, column, sum, lanes);
                   });
                 }
                 if (chain_ && begin < end)
                   chain_->run_rows(streams(operands), own, 0, {&begin, 1}, end - begin);
               });
             });
  }

  static void look_at(Lookahead& next, Matrix<T> block, int64_t rows, int64_t columns) {
    if (block.column_stride == 1) {
      next.add(block.data, columns, rows, block.row_stride);
    } else if (block.row_stride == 1) {
      next.add(block.data, rows, columns, block.column_stride);
    }
  }

  const bool relu_, paired_, masks_rows_, masks_depth_;
  const int most_threads_;
  const std::unique_ptr<Chain> chain_;
  int64_t batch_, m_, n_, k_;
  Strides a_, b_, out_;
  Grid grid_;
  Extent part_{}, block_{};  // the most that a thread does in all, and at a time
  Method method_{};
  bool copies_a_ = false, looks_ahead_ = false;
  int64_t a_stride_ = 0;
  Offsets a_rows_, a_depth_, out_rows_;
  ScratchPlan scratch_;
  Buffer<T> a_copy_, b_copy_, gathered_, terms_;
  Buffer<int64_t> present_, tables_;
  Buffer<std::byte> chain_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Spec& spec) { return make_typed<Matmul>(spec); }

}  // namespace lamina::LAMINA_ISA
