// E62: minGRU's step, which writes tanh(z1).
#pragma once

#include "cells/min_gru.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

struct Tanh {
  template <class V>
  ELMAN_DEVICE static Written<V> of(V z) {
    const V value = tanh(z);
    return {value, tanh_slope(value)};
  }
};

struct SelectiveWrite : WriteGated<Tanh> {
  static constexpr bool kCanSelfGate = true;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
