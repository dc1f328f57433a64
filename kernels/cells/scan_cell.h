// What the scan cells share. Each one's formulas, for the CPU and the GPU, are a struct in a file of its own, with
//
//   kInputs             how many values z it takes for each step and channel, biases already added,
//   step(z)             the step h = keep h + add that they stand for,
//   slopes(z, step, h)  the derivative of the new state by each of them, given the old state.
//
// The scan does the rest: loads, biases, masks, the carry, the self-gate and the chain rule.
#pragma once

#include "cells/activations.h"
#include "common/job.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
struct Step {
  Gate<V> gate;
  V add;
};

// The state moves towards `target` by as much as the gate leaks.
template <class V>
ELMAN_DEVICE Step<V> blend(Gate<V> gate, V target) {
  return {gate, gate.leak * target};
}

struct GatedCell {
  static constexpr int kInputs = 2;
  static constexpr bool kContracts = true;  // |keep| <= 1
  static constexpr bool kCanSelfGate = false;
  static constexpr bool kTakesBiases = true, kTakesReal = true, kTakesComplex = false;
  static constexpr bool kTakesWideFirst = false;  // beside 16-bit inputs, the first may be float32
};

// What a write gate writes: a function of its input, and that function's slope.
template <class V>
struct Written {
  V value, slope;
};

struct Unchanged {
  template <class V>
  ELMAN_DEVICE static Written<V> of(V z) {
    return {z, 1};
  }
};

// z + 0.5 from zero on, and sigmoid(z) below.
struct Positive {
  template <class V>
  ELMAN_DEVICE static Written<V> of(V z) {
    const Gate<V> sigmoid = sigmoid_gate(z);
    return {if_negative(z, sigmoid.keep, z + 0.5F), if_negative(z, sigmoid.slope(), 1)};
  }
};

struct UngatedCell : GatedCell {
  static constexpr bool kContracts = false;
};

// Calls visitor(T{}, First{}), where First is the type of the first input and T that of all else. Only the types that
// the cell takes are compiled.
template <class Cell, class Visitor>
Status visit_types(DType dtype, DType first, const Visitor& visitor) {
  const auto alike = [&](auto type) { return visitor(type, type); };
  if constexpr (Cell::kTakesWideFirst) {
    if (first != dtype) return visit_16_bit(dtype, [&](auto type) { return visitor(type, float{}); });
  }
  if constexpr (Cell::kTakesComplex) {
    if (dtype >= DType::kComplex64) return visit_complex(dtype, alike);
  }
  if constexpr (Cell::kTakesReal) {
    if (dtype < DType::kComplex64) return visit_real(dtype, alike);
  }
  return {"the cell does not take this type"};
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
