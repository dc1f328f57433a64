// minLSTM: f = sigmoid(z0), i = sigmoid(z1), h = (f h + i Write(z2)) / (f + i).
#pragma once

#include "cells/scan_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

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

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
