// Kernels that read 8-bit weights, in float32 plans. Operands, epilogues, masks and chains are as
// in products/products.h.
//
// A matrix of weights is `integer * scales[channel] * gains[input]`, with its channels padded to
// a multiple of kPanelColumns and its inputs to one of kChunk. The integers are stored plus 128,
// as bytes of shape (panel, chunk, word, channel of the panel, 4). The four bytes of word j are the
// chunk's inputs j, j + 16, j + 32 and j + 48, so that rows reach that order with no shuffle.
//
// "int8_matmul"   a, w, out, [bias], [addend], [gate], scales, gains, [mask], a chain's streams
//     "shape"       m, n, k
//     "a_stride"    between the rows of a, which are contiguous
// "int8_conv"     the same, with the entries of "conv" for one group. A window's inputs go tap by
//                 tap. Refuses a shape for which Winograd's method in float32 is quicker.
// "int8_gather"   w, indices, out, scales, gains. A row of the table is a channel.
//     "table"       rows, lookups, columns
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace lamina::LAMINA_ISA {

inline constexpr int64_t kPanelColumns = 16, kChunk = 64, kChunkWords = kChunk / 4;

// Whether this instruction set, on this processor, sums products of bytes in one instruction.
bool has_byte_dots();

std::unique_ptr<Kernel> make_int8_product(const Spec& spec);
std::unique_ptr<Kernel> make_int8_gather(const Spec& spec);

}  // namespace lamina::LAMINA_ISA
