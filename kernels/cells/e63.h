// E63:  a = sigmoid(z0),  h = a h + (1 - a) tanh(z1).  With the option, y = h silu(h).
#pragma once

#include "cells/dense_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
class E63 : public DenseStepBase<V> {
 public:
  static constexpr DenseLayout kLayout{.inputs = 2, .products = 1, .reads_h = true};

  ELMAN_DEVICE void prepare(const Array<V, 2>& z) { gate_ = sigmoid_gate(z[0]); }

  ELMAN_DEVICE Array<V, 1> forward(const Array<V, 2>& z, const Array<V, 1>& old) {
    const V target = tanh(z[1]), change = target - old[0];
    slopes_ = {-gate_.slope() * change, gate_.leak * tanh_slope(target)};
    return {old[0] + gate_.leak * change};
  }

  [[nodiscard]] ELMAN_DEVICE Gradients<V, 2, 1> backward(const Array<V, 1>& grad) const {
    return {{grad[0] * slopes_[0], grad[0] * slopes_[1]}, {gate_.apply(grad[0], 0)}};
  }

  [[nodiscard]] ELMAN_DEVICE V output(V h) const { return this->option ? self_gated(h) : h; }
  [[nodiscard]] ELMAN_DEVICE V through_output(V h, V grad_y) const {
    return this->option ? grad_y * self_gated_slope(h) : grad_y;
  }

 private:
  Gate<V> gate_{};
  Array<V, 2> slopes_{};
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
