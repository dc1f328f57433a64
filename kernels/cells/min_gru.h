// minGRU: k = sigmoid(z0), h = (1 - k) h + k Write(z1).
#pragma once

#include "cells/scan_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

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

using MinGru = WriteGated<Unchanged>;

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
