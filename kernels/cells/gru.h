// The GRU, as PyTorch and cuDNN define it. The reset gate covers the last product and its bias, so these stay apart
// from their input z2, as z3:
//
//   r = sigmoid(z0),  u = sigmoid(z1),  n = tanh(z2 + r z3),  h = u h + (1 - u) n
#pragma once

#include "cells/dense_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
class Gru : public DenseStepBase<V> {
 public:
  static constexpr DenseLayout kLayout{.inputs = 3, .products = 3, .apart = 1, .reads_h = true};

  ELMAN_DEVICE Array<V, 1> forward(const Array<V, 4>& z, const Array<V, 1>& old) {
    const Gate<V> r = sigmoid_gate(z[0]), u = sigmoid_gate(z[1]);
    const V n = tanh(z[2] + r.keep * z[3]), by_z2 = u.leak * tanh_slope(n);
    slopes_ = {by_z2 * z[3] * r.slope(), (old[0] - n) * u.slope(), by_z2, by_z2 * r.keep};
    update_ = u.keep;
    return {u.keep * old[0] + u.leak * n};
  }

  [[nodiscard]] ELMAN_DEVICE Gradients<V, 4, 1> backward(const Array<V, 1>& grad) const {
    return {{grad[0] * slopes_[0], grad[0] * slopes_[1], grad[0] * slopes_[2], grad[0] * slopes_[3]},
            {grad[0] * update_}};
  }

 private:
  Array<V, 4> slopes_{};
  V update_{};
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
