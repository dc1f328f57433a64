// The bare scan: h = z0 h + z1.
#pragma once

#include "cells/scan_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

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

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
