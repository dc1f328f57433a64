// The element of the scan, and its associative operation: composition.
#pragma once

#include "cells/activations.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// What a run of steps does to the state: h becomes keep h + add. If the run has a cut (a reset), h becomes just `add`.
// The cut is a flag, as in a segmented scan, because a keep of zero would let NaN through.
//
// Unless kContracts promises |keep| <= 1, a product of keeps may overflow where the state, being zero, does not.
template <class V, bool kContracts>
struct AffineMap {
  Gate<V> gate{1, 0};
  V add = 0;
  bool cut = false;

  [[nodiscard]] ELMAN_DEVICE V apply(V h) const {
    const V next = gate.apply(h, add);
    if constexpr (kContracts) {
      return cut ? add : next;
    } else {
      return cut ? add : if_zero(h, add, next);
    }
  }

  // Takes one more step's gate into the product.
  ELMAN_DEVICE void multiply(Gate<V> next) {
    Gate<V> both = gate.then(next);
    if constexpr (!kContracts) {
      // The same number, from the form that does not magnify the old leak's rounding.
      both.leak = if_below(abs(next.keep), 1.5F, both.leak, next.then(gate).leak);
    }
    gate = both;
  }

  [[nodiscard]] ELMAN_DEVICE AffineMap then(const AffineMap& next) const {
    AffineMap both{precise_gate(), next.apply(add), cut || next.cut};
    both.multiply(next.precise_gate());
    if constexpr (!kContracts) {
      both.gate.keep = if_zero(gate.keep, 0, if_zero(next.gate.keep, 0, both.gate.keep));
    }
    return both;
  }

  // A keep near 1 gathers the rounding of every step, and always the same one if the gates are constant. The leak does
  // not.
  [[nodiscard]] ELMAN_DEVICE Gate<V> precise_gate() const {
    return {if_below(abs(gate.leak), 0.5F, 1 - gate.leak, gate.keep), gate.leak};
  }
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
