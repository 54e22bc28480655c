// The machine that runs a fused chain of elementwise operations without compiling it. Its
// accumulator is a tile of vectors held in registers, so it decodes one step per tile, and values
// that the next step consumes never touch memory.
#pragma once

#include <cmath>
#include <span>

#include "kernels/loops.h"
#include "runtime/opcodes.h"
#include "simd/erf.h"
#include "simd/math.h"

namespace lamina::LAMINA_ISA {

// Leaves half of sixteen registers for operands.
inline constexpr int kTileVectors = 8;

template <class T>
inline constexpr int64_t kTile = kTileVectors * kLanes<T>;

template <class T>
struct alignas(64) Tile {
  T values[kTile<T>];
};

// An operand of a step: either a whole block of elements, or one tile that serves for all of it.
template <class T>
struct Slot {
  T* data;
  int64_t mask;  // all ones for a block, and zero for a tile

  T* at(int64_t element) const { return data + (element & mask); }
};

struct Step {
  Opcode op;
  int a, b, c;  // slots
};

// The functions that are too long to repeat for each vector of the accumulator.
template <class T>
__attribute__((noinline)) void apply_function(Opcode op, T* x, const T* a, int64_t count) {
  const auto map = [&](auto f) {
    for_vectors<T>(count, [&](int64_t i, auto lanes) { store(x + i, f(lanes.get(x + i))); });
  };
  // The tile has room for whole groups.
  const auto map_groups = [&](auto f) {
    for (T* first = x; first < x + count; first += kTurns * kLanes<T>) {
      Vec<T> group[kTurns];
      LAMINA_UNROLL for (int v = 0; v < kTurns; ++v) group[v] = load(first + v * kLanes<T>);
      f(group);
      LAMINA_UNROLL for (int v = 0; v < kTurns; ++v) store(first + v * kLanes<T>, group[v]);
    }
  };
  const auto each = [&](auto f) {
    for (int64_t i = 0; i < count; ++i) x[i] = f(x[i], a[i]);
  };
  switch (op) {
    case Opcode::exp:
      return map_groups([](auto& group) LAMINA_INLINE_LAMBDA { exp_each(group); });
    case Opcode::expm1:
      return map([](Vec<T> v) { return expm1(v); });
    case Opcode::log:
      return map([](Vec<T> v) { return log(v); });
    case Opcode::log1p:
      return map([](Vec<T> v) { return log1p(v); });
    case Opcode::tanh:
      return map_groups([](auto& group) LAMINA_INLINE_LAMBDA { squash_each<kTurns>(group); });
    case Opcode::sigmoid:
      return map_groups([](auto& group) LAMINA_INLINE_LAMBDA { squash_each<0>(group); });
    case Opcode::sin:
      return map([](Vec<T> v) { return sin(v); });
    case Opcode::cos:
      return map([](Vec<T> v) { return cos(v); });
    case Opcode::erf:
      return map([](Vec<T> v) { return erf(v); });
    case Opcode::erf_plus_one:
      return erf_plus_one(x, count);
    case Opcode::floor:
      return map([](Vec<T> v) { return floor(v); });
    case Opcode::atan:
      return each([](T v, T) { return std::atan(v); });
    case Opcode::pow:
      return each([](T v, T power) { return std::pow(v, power); });
    default:
      __builtin_unreachable();
  }
}

// Runs the steps on `count` elements. It works on whole tiles, so slots must have room for them.
template <class T>
void execute(std::span<const Step> steps, const Slot<T>* slots, int64_t count) {
  using V = Vec<T>;
  for (int64_t element = 0; element < count; element += kTile<T>) {
    V acc[kTileVectors] = {};
    for (const Step& step : steps) {
      T* const a = slots[step.a].at(element);
      const auto put = [&](T* to) LAMINA_INLINE_LAMBDA {
#pragma GCC unroll kTileVectors
        for (int v = 0; v < kTileVectors; ++v) store(to + v * kLanes<T>, acc[v]);
      };
      const auto set_from = [&](const T* first, const T* second, auto f) LAMINA_INLINE_LAMBDA {
#pragma GCC unroll kTileVectors
        for (int v = 0; v < kTileVectors; ++v) {
          acc[v] = f(acc[v], load(first + v * kLanes<T>), load(second + v * kLanes<T>));
        }
      };
      const auto set = [&](auto f)
                           LAMINA_INLINE_LAMBDA { set_from(a, slots[step.b].at(element), f); };
      // The steps that updaters are made of. Slots a and b hold scalars, which stay in registers.
      const auto weighted = [&](auto f) LAMINA_INLINE_LAMBDA {
        const V first = broadcast(*a), second = broadcast(*slots[step.b].at(element));
        set_from(slots[step.c].at(element), a, [&](V x, V c, V) { return f(x, first, second, c); });
      };
      // Adds the elements that count to the vector in slot a.
      const auto accumulate = [&]() LAMINA_INLINE_LAMBDA {
        const auto sum = [&](auto at) LAMINA_INLINE_LAMBDA {
          store(a, load(a) +
                       (((at(0) + at(1)) + (at(2) + at(3))) + ((at(4) + at(5)) + (at(6) + at(7)))));
        };
        if (count - element >= kTile<T>) return sum([&](int v) { return acc[v]; });
        sum([&](int v) {
          return lane_numbers<V>() < T(count - element - v * kLanes<T>) ? acc[v] : 0;
        });
      };
      const auto truth = [](Mask<T> holds) { return holds ? broadcast<T>(1) : V{}; };
      // clang-format off
      switch (step.op) {
        case Opcode::load:         set([](V, V a, V) { return a; }); break;
        case Opcode::store:        put(a); break;
        case Opcode::accumulate:   accumulate(); break;
        case Opcode::neg:          set([](V x, V, V) { return -x; }); break;
        case Opcode::abs:          set([](V x, V, V) { return abs(x); }); break;
        case Opcode::sign:         set([&](V x, V, V) { return x == x ? truth(x > 0) - truth(x < 0) : x; }); break;
        case Opcode::sqrt:         set([](V x, V, V) { return sqrt(x); }); break;
        case Opcode::square:       set([](V x, V, V) { return x * x; }); break;
        case Opcode::add:          set([](V x, V a, V) { return x + a; }); break;
        case Opcode::sub:          set([](V x, V a, V) { return x - a; }); break;
        case Opcode::sub_from:     set([](V x, V a, V) { return a - x; }); break;
        case Opcode::mul:          set([](V x, V a, V) { return x * a; }); break;
        case Opcode::div:          set([](V x, V a, V) { return x / a; }); break;
        case Opcode::div_into:     set([](V x, V a, V) { return a / x; }); break;
        case Opcode::max:          set([](V x, V a, V) { return max(x, a); }); break;
        case Opcode::min:          set([](V x, V a, V) { return min(x, a); }); break;
        case Opcode::lt:           set([&](V x, V a, V) { return truth(x < a); }); break;
        case Opcode::le:           set([&](V x, V a, V) { return truth(x <= a); }); break;
        case Opcode::gt:           set([&](V x, V a, V) { return truth(x > a); }); break;
        case Opcode::ge:           set([&](V x, V a, V) { return truth(x >= a); }); break;
        case Opcode::eq:           set([&](V x, V a, V) { return truth(x == a); }); break;
        case Opcode::where:        set([](V x, V a, V b) { return x != 0 ? a : b; }); break;
        case Opcode::keep_if:      set([](V x, V a, V b) { return a != 0 ? x : b; }); break;
        case Opcode::replace_if:   set([](V x, V a, V b) { return a != 0 ? b : x; }); break;
        case Opcode::mul_add:      set([](V x, V a, V b) { return fma(x, a, b); }); break;
        case Opcode::add_product:  set([](V x, V a, V b) { return fma(a, b, x); }); break;
        case Opcode::average:      weighted([](V x, V a, V b, V c) { return fma(a, x, b * c); }); break;
        case Opcode::average_square: weighted([](V x, V a, V b, V c) { return fma(a, x, b * (c * c)); }); break;
        case Opcode::over_root:    weighted([](V x, V a, V b, V c) { return a * c / (sqrt(x) + b); }); break;
        // clang-format on
        default: {
          Tile<T> spilled;
          put(spilled.values);
          apply_function(step.op, spilled.values, a, std::min(kTile<T>, count - element));
          set_from(spilled.values, a, [](V, V result, V) { return result; });
        }
      }
    }
  }
}

}  // namespace lamina::LAMINA_ISA
