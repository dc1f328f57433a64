// The LSTM, with PyTorch's order of gates:
//
//   i = sigmoid(z0),  f = sigmoid(z1),  g = tanh(z2),  o = sigmoid(z3),  c = f c + i g,  h = o tanh(c)
#pragma once

#include "cells/dense_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
class Lstm : public DenseStepBase<V> {
 public:
  static constexpr DenseLayout kLayout{.inputs = 4, .products = 4, .states = 2};

  ELMAN_DEVICE Array<V, 2> forward(const Array<V, 4>& z, const Array<V, 2>& old) {
    const Gate<V> i = sigmoid_gate(z[0]), f = sigmoid_gate(z[1]), o = sigmoid_gate(z[3]);
    const V g = tanh(z[2]), c = f.keep * old[1] + i.keep * g, squashed = tanh(c);
    slopes_ = {g * i.slope(), old[1] * f.slope(), i.keep * tanh_slope(g), squashed * o.slope()};
    h_by_c_ = o.keep * tanh_slope(squashed);
    forget_ = f.keep;
    return {o.keep * squashed, c};
  }

  [[nodiscard]] ELMAN_DEVICE Gradients<V, 4, 2> backward(const Array<V, 2>& grad) const {
    const V grad_c = grad[1] + grad[0] * h_by_c_;
    return {{grad_c * slopes_[0], grad_c * slopes_[1], grad_c * slopes_[2], grad[0] * slopes_[3]},
            {V(0), grad_c * forget_}};
  }

 private:
  Array<V, 4> slopes_{};  // of c by z0 to z2, and of h by z3
  V h_by_c_{}, forget_{};
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
