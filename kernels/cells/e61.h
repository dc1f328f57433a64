// E61: a = sigmoid(z0), h = a h + (1 - a) z1.
#pragma once

#include "cells/scan_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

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

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
