// The sLSTM of the xLSTM paper (arXiv 2405.04517), whose input gate is an exponential:
//
//   i = exp(z0),  f = sigmoid(z1),  C = f C + i tanh(z2),  N = f N + i,  h = sigmoid(z3) C / N
//
// C and N would overflow, so the paper carries c = C exp(-m), n = N exp(-m) and a stabiliser m. Any m gives the same h.
// Here m = log N, so n is 1, c is a weighted mean, and no maximum puts a kink in the states. Before the first step, n
// is 0.
#pragma once

#include <limits>

#include "cells/dense_cell.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V>
class Slstm : public DenseStepBase<V> {
 public:
  static constexpr DenseLayout kLayout{.inputs = 4, .products = 4, .states = 4};  // h, c, n, m

  ELMAN_DEVICE Array<V, 4> forward(const Array<V, 4>& z, const Array<V, 4>& old) {
    const V log_kept = if_zero(old[2], kLogZero, old[3] - log_add_exp(V(0), -z[1]));  // log(f N)
    const Gate<V> o = sigmoid_gate(z[3]);
    share_logit_ = log_kept - z[0];
    share_ = sigmoid_gate(share_logit_);
    const V value = tanh(z[2]), c = share_.apply(old[1], share_.leak * value);
    c_by_log_kept_ = share_.slope() * (old[1] - value);
    log_kept_by_z1_ = sigmoid_gate(z[1]).leak;
    c_by_z2_ = share_.leak * tanh_slope(value);
    h_by_c_ = o.keep;
    h_by_z3_ = c * o.slope();
    return {o.keep * c, c, V(1), log_add_exp(log_kept, z[0])};
  }

  [[nodiscard]] ELMAN_DEVICE Gradients<V, 4, 4> backward(const Array<V, 4>& grad) const {
    const V grad_c = grad[1] + grad[0] * h_by_c_, through_c = grad_c * c_by_log_kept_;
    const V grad_log_kept = grad[3] * share_.keep + through_c;
    return {{grad[3] * share_.leak - through_c, grad_log_kept * log_kept_by_z1_, grad_c * c_by_z2_, grad[0] * h_by_z3_},
            {V(0), share_.apply(grad_c, 0), V(0), grad_log_kept}};
  }

  // The slopes are exponentials of two logits, log(f N) - z0 and z1, which 16 bits hold too roughly when the memory is
  // long. So these are saved as z[0] and z[1], and their rounding errors in the places of the old n and m.
  template <class Rounded>
  ELMAN_DEVICE void save(Array<V, 4>& z, Array<V, 4>& old, const Rounded& rounded) const {
    z[0] = bounded(share_logit_), z[1] = bounded(z[1]);
    old[2] = z[0] - rounded(z[0]), old[3] = z[1] - rounded(z[1]);
  }

  // Makes of what save() left an equivalent step from n = 1 and m = 0, which has the same slopes.
  ELMAN_DEVICE void restore(Array<V, 4>& z, Array<V, 4>& old) const {
    z[1] = z[1] + old[3];
    z[0] = -log_add_exp(V(0), -z[1]) - (z[0] + old[2]);
    old[2] = 1, old[3] = 0;
  }

 private:
  // A gate is wide open or shut long before this.
  ELMAN_DEVICE static V bounded(V logit) {
    constexpr float kBound = 1000;
    return if_below(logit, -kBound, V(-kBound), if_below(-logit, -kBound, V(kBound), logit));
  }

  static constexpr auto kLogZero = -std::numeric_limits<typename V::Real>::infinity();

  Gate<V> share_{};  // of the past in the new N, and of this step
  V share_logit_{}, c_by_log_kept_{}, log_kept_by_z1_{}, c_by_z2_{}, h_by_c_{}, h_by_z3_{};
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
