// What a whole chunk does to the state, or to its gradient.
#pragma once

#include "cells/activations.h"
#include "common/strip.h"
#include "matrix_state/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A pack of one slot after the chunk, from the pack before it and the chunk's product.
template <class V>
ELMAN_DEVICE V folded(const Carry& carry, int64_t slot, int64_t sequence, V before, V change) {
  const auto decay = [&](int row) { return *carry.decay.at<typename V::Real>(row, sequence, slot); };
  const Gate<V> gate{decay(0), decay(1)};
  return decay(2) != 0 ? change : gate.apply(before, change);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
