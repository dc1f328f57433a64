// The formulas of the scan cells, for the CPU and the GPU. A cell has
//
//   kInputs             how many values z it takes for each step and channel, biases already added,
//   step(z)             the step h = keep h + add that they stand for,
//   slopes(z, step, h)  the derivative of the new state by each of them, given the old state.
//
// The scan does the rest: loads, biases, masks, the carry, the self-gate and the chain rule.
#pragma once

#include "cells/activations.h"
#include "cells/list.h"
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

// E61: a = sigmoid(z0), h = a h + (1 - a) z1.
struct DecayGated : GatedCell {
  static constexpr bool kCanSelfGate = true;

  template <class V>
  ELMAN_DEVICE static Step<V> step(const Array<V, 2>& z) {
    return blend(sigmoid_gate(z[0]), z[1]);
  }

  template <class V>
  ELMAN_DEVICE static Array<V, 2> slopes(const Array<V, 2>& z, const Step<V>& step, V h) {
    return {step.gate.slope() * (h - z[1]), step.gate.leak};
  }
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

struct Tanh {
  template <class V>
  ELMAN_DEVICE static Written<V> of(V z) {
    const V value = tanh(z);
    return {value, tanh_slope(value)};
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

// k = sigmoid(z0), h = (1 - k) h + k Write(z1).
template <class Write>
struct WriteGated : GatedCell {
  template <class V>
  ELMAN_DEVICE static Step<V> step(const Array<V, 2>& z) {
    return blend(sigmoid_gate(z[0]).flipped(), Write::of(z[1]).value);
  }

  template <class V>
  ELMAN_DEVICE static Array<V, 2> slopes(const Array<V, 2>& z, const Step<V>& step, V h) {
    const auto [value, slope] = Write::of(z[1]);
    return {step.gate.slope() * (value - h), step.gate.leak * slope};
  }
};

// E62
struct SelectiveWrite : WriteGated<Tanh> {
  static constexpr bool kCanSelfGate = true;
};

using MinGru = WriteGated<Unchanged>;
using PositiveMinGru = WriteGated<Positive>;

// f = sigmoid(z0), i = sigmoid(z1), h = (f h + i Write(z2)) / (f + i).
template <class Write>
struct NormalizedGates : GatedCell {
  static constexpr int kInputs = 3;

  // sigmoid(z) = exp(min(z, 0)) / (1 + exp(-|z|)). Only the ratio of the two numerators matters, and that is there
  // even where both underflow.
  template <class V>
  ELMAN_DEVICE static Step<V> step(const Array<V, 3>& z) {
    const V lead = if_negative(z[0], z[0], 0) - if_negative(z[1], z[1], 0), ratio = exp_of_negative(-abs(lead));
    const V forget = if_negative(lead, ratio, 1) * (exp_of_negative(-abs(z[1])) + 1);
    const V write = if_negative(lead, 1, ratio) * (exp_of_negative(-abs(z[0])) + 1);
    const V scale = reciprocal(forget + write);
    return blend({forget * scale, write * scale}, Write::of(z[2]).value);
  }

  template <class V>
  ELMAN_DEVICE static Array<V, 3> slopes(const Array<V, 3>& z, const Step<V>& step, V h) {
    const auto [value, slope] = Write::of(z[2]);
    const V by_log_ratio = step.gate.slope() * (h - value);
    return {by_log_ratio * sigmoid_gate(z[0]).leak, -by_log_ratio * sigmoid_gate(z[1]).leak, step.gate.leak * slope};
  }
};

using MinLstm = NormalizedGates<Unchanged>;
using PositiveMinLstm = NormalizedGates<Positive>;

struct UngatedCell : GatedCell {
  static constexpr bool kContracts = false;
};

// h = z0 h + z1
struct Linear : UngatedCell {
  static constexpr bool kTakesBiases = false, kTakesComplex = true, kTakesWideFirst = true;

  template <class V>
  ELMAN_DEVICE static Step<V> step(const Array<V, 2>& z) {
    return {{z[0], 1 - z[0]}, z[1]};
  }

  template <class V>
  ELMAN_DEVICE static Array<V, 2> slopes(const Array<V, 2>& /*z*/, const Step<V>& /*step*/, V h) {
    return {h, 1};
  }
};

// S5: h = z0 h + z2. The caller also gives z1 = 1 - z0, with the digits that z0 has lost near 1.
struct Discretized : UngatedCell {
  static constexpr int kInputs = 3;
  static constexpr bool kTakesBiases = false, kTakesReal = false, kTakesComplex = true;

  template <class V>
  ELMAN_DEVICE static Step<V> step(const Array<V, 3>& z) {
    return {{z[0], z[1]}, z[2]};
  }

  template <class V>
  ELMAN_DEVICE static Array<V, 3> slopes(const Array<V, 3>& /*z*/, const Step<V>& /*step*/, V h) {
    return {h, 0, 1};
  }
};

template <class Cell, class Visitor>
Status visit_types(DType dtype, DType first, const Visitor& visitor) {
  const auto alike = [&](auto type) { return visitor(Cell{}, type, type); };
  if constexpr (Cell::kTakesWideFirst) {
    if (first != dtype) return visit_16_bit(dtype, [&](auto type) { return visitor(Cell{}, type, float{}); });
  }
  if constexpr (Cell::kTakesComplex) {
    if (dtype >= DType::kComplex64) return visit_complex(dtype, alike);
  }
  if constexpr (Cell::kTakesReal) {
    if (dtype < DType::kComplex64) return visit_real(dtype, alike);
  }
  return {"the cell does not take this type"};
}

// Calls visitor(Cell{}, T{}, First{}), where First is the type of the first input and T that of all else. Only the
// types that a cell takes are compiled.
template <class Visitor>
Status visit_cell(ScanCell cell, DType dtype, DType first, const Visitor& visitor) {
  switch (cell) {
#define ELMAN_SCAN_CELL(name, Formulas, ...) \
  case ScanCell::k##Formulas:                \
    return visit_types<Formulas>(dtype, first, visitor);
#include "cells/table.def"
  }
  return {"there is no such cell"};
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
