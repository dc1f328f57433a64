// The simple (Elman) RNN:  h = tanh(z0);  or with the option, h = relu(z0).
#pragma once

#include "cells/dense_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
class SimpleRnn : public DenseStepBase<V> {
 public:
  static constexpr DenseLayout kLayout{.inputs = 1, .products = 1};

  ELMAN_DEVICE Array<V, 1> forward(const Array<V, 1>& z, const Array<V, 1>& /*old*/) {
    const V h = this->option ? if_negative(z[0], 0, z[0]) : tanh(z[0]);
    slope_ = this->option ? if_zero(h, 0, 1) : tanh_slope(h);
    return {h};
  }

  [[nodiscard]] ELMAN_DEVICE Gradients<V, 1, 1> backward(const Array<V, 1>& grad) const {
    return {{grad[0] * slope_}, {V(0)}};
  }

 private:
  V slope_{};
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
