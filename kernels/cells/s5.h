// S5: h = z0 h + z2. The caller also gives z1 = 1 - z0, with the digits that z0 has lost near 1.
#pragma once

#include "cells/scan_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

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

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
