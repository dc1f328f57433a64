// The functions that cells are made of, with their slopes.
#pragma once

#include "common/pack.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// What a gate keeps of the state, and what it lets go: keep + leak = 1. Each is accurate by itself, since a small
// leak sets the length of the memory, and a small keep the size of the gradient.
template <class V>
struct Gate {
  V keep, leak;

  [[nodiscard]] ELMAN_DEVICE Gate flipped() const { return {leak, keep}; }
  [[nodiscard]] ELMAN_DEVICE V slope() const { return keep * leak; }

  // Both gates, one after the other.
  [[nodiscard]] ELMAN_DEVICE Gate then(Gate next) const { return {keep * next.keep, leak * next.keep + next.leak}; }

  // keep h + add, from whichever of the two is the more precise.
  [[nodiscard]] ELMAN_DEVICE V apply(V h, V add) const {
    return if_below(abs(leak), 0.5F, h + (add - leak * h), keep * h + add);
  }
};

// keep = sigmoid(z), leak = sigmoid(-z).
template <class V>
ELMAN_DEVICE Gate<V> sigmoid_gate(V z) {
  const V ratio = exp_of_negative(-abs(z)), large = reciprocal(ratio + 1), small = ratio * large;
  return {if_negative(z, small, large), if_negative(z, large, small)};
}

// log(exp(a) + exp(b)). The logarithm of 1 + x is the series of 2 atanh(t), where t = x / (2 + x) is at most 1 / 3.
template <class V>
ELMAN_DEVICE V log_add_exp(V a, V b) {
  using Real = typename V::Real;
  constexpr int kTerms = sizeof(Real) == 4 ? 7 : 16;
  const V x = exp_of_negative(-abs(a - b)), t = x * reciprocal(x + 2);
  V series = 0;
  ELMAN_UNROLL_EVERYWHERE
  for (int k = kTerms - 1; k >= 0; --k) series = series * (t * t) + Real(2) / static_cast<Real>(2 * k + 1);
  return if_negative(a - b, b, a) + t * series;
}

template <class V>
ELMAN_DEVICE V tanh_slope(V tanh_z) {
  return 1 - tanh_z * tanh_z;
}

// h silu(h)
template <class V>
ELMAN_DEVICE V self_gated(V h) {
  return h * h * sigmoid_gate(h).keep;
}

template <class V>
ELMAN_DEVICE V self_gated_slope(V h) {
  const Gate<V> gate = sigmoid_gate(h);
  return h * gate.keep * (h * gate.leak + 2);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
