// Attention of too few queries to fill a vector, as in generating text. The lanes of the scores are
// then keys. Reading the keys and values is most of the work, so each is read once, in order.
#pragma once

#include "kernels/attention/group.h"

namespace lamina::LAMINA_ISA {

template <class T>
struct DenseRows {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
};

template <class T>
struct FewQueries {
  DenseRows<T> queries, keys, values;
  DenseRows<T> scores;   // room for whole vectors of keys
  DenseRows<T> results;  // not yet divided by the sums, and with room for whole vectors
  T *maxima, *sums;

  void attend(const Group<T>& group, int64_t size, int64_t value_size) const;
};

}  // namespace lamina::LAMINA_ISA
