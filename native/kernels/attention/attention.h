// Scaled dot-product attention, tiled so that the scores are never stored whole (Dao et al. 2022,
// arXiv:2205.14135). engine/composites/attention.py defines the results. Operands in [brackets] may
// be null.
//
// Both kernels begin with the same operands:
//   q, k, v                      (batch, steps, heads, size), contiguous along the last axis
//   [query mask], [key mask]     (batch, steps)
//   [cos], [sin] for queries, [cos], [sin] for keys     (batch or 1, steps, size)
//   [keep], [key]                dropout's scalar share of weights to keep, and the random key
// and take the same entries:
//   "shape"      batch, queries, keys, heads, key heads, size, value size
//   "strides"    batch, step and head, for each of q, k and v
//   "rotations"  the batch strides of the queries' and the keys' cos and sin
//   "draw"       dropout's site and elements per row
//   the real "scale", and the flags "causal", "interleaved", "dropout" and "bfloat16"
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

// "attention" goes on with y, [log-sum-exp (batch, queries, heads)]. Given a "capacity" above 0,
// then come lengths (batch), the cached keys and values (batch, key heads, capacity, size), and the
// same two with the new keys and values appended, which should be the same memory.
std::unique_ptr<Kernel> make_attention(const Spec& spec);

// "attention_grad" goes on with y, log-sum-exp, dy, dq, dk, dv. "gradient_strides" are as
// "strides".
std::unique_ptr<Kernel> make_attention_grad(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
