#include "kernels/attention/block_product.h"

#include "kernels/products/pairs.h"

namespace lamina::LAMINA_ISA {

template <class T>
BlockProduct<T>::BlockProduct(Extent most, Strides strides, bool paired, ScratchPlan& plan)
    : strides_(strides),
      paired_(paired),
      packs_(paired || strides.b_row < whole_vectors<T>(most.columns)),
      copy_row_(odd_lines<T>(most.depth)),
      a_rows_(evenly_spaced(most.rows, paired ? copy_row_ : strides.a_row)),
      a_depth_(evenly_spaced(most.depth, paired ? 1 : strides.a_depth)),
      out_rows_(evenly_spaced(most.rows, strides.out_row)) {
  if (paired_) a_copy_ = plan.add<T>(most.rows * copy_row_);
  if (packs_) b_copy_ = plan.add<T>(most.depth * whole_vectors<T>(most.columns));
}

template <class T>
void BlockProduct<T>::run(const T* a, const T* b, T* out, Extent extent, bool add,
                          ThreadScratch scratch) const {
  Right<T> right = Right<T>::in_place(b, strides_.b_row);
  if (packs_) {
    pack<T>({b, strides_.b_row, 1}, extent.depth, extent.columns, scratch[b_copy_]);
    right = Right<T>::packed(scratch[b_copy_], extent.depth, paired_);
  }
  if (paired_) {
    pair_panels(scratch[b_copy_], extent.depth, extent.columns);
    pair_rows<T>({a, strides_.a_row, strides_.a_depth}, extent.rows, extent.depth, scratch[a_copy_],
                 copy_row_);
    a = scratch[a_copy_];
    extent.depth = pair_count(extent.depth);
  }
  multiply<T>({a, a_rows_.data(), a_depth_.data()}, right,
              {out, out_rows_.data(), {.addend = add ? out : nullptr}}, extent, scratch.next);
}

template class BlockProduct<float>;
template class BlockProduct<double>;

}  // namespace lamina::LAMINA_ISA
