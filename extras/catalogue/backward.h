// Backward formulas. g is the incoming gradient, x the forward input and y the forward output.
#pragma once

#include "catalogue/entry.h"

namespace elman::catalogue {

inline std::tuple<Tensor, Tensor, Tensor> backward_layernorm(In g, In x, In gamma, In mean, In rstd) {
  // The fused op's own derivative takes mean and rstd as functions of x, but here they are arguments.
  if (x.sym_numel() > 0 && std::ranges::none_of(std::array{g, x, gamma, mean, rstd}, is_tracked)) {
    return at::native_layer_norm_backward_symint(g.contiguous(), x, {x.sym_size(1)}, mean.contiguous().unsqueeze(1),
                                                 rstd.contiguous().unsqueeze(1), gamma, gamma, {true, true, true});
  }
  const Tensor h = (x - mean.unsqueeze(1)) * rstd.unsqueeze(1), u = g * gamma;
  return {rstd.unsqueeze(1) * (u - u.mean(1, true) - h * (u * h).mean(1, true)), (g * h).sum(0), g.sum(0)};
}

inline Entries backward_family() {
  return {
      {"backward_add", kDoubleOrFloat, "g[*]", [](In g) { return std::tuple(g.clone(), g.clone()); }},
      {"backward_mul", kDoubleOrFloat, "g[*] a[*] b[*]", [](In g, In a, In b) { return std::tuple(g * b, g * a); }},
      {"backward_exp", kDoubleOrFloat, "g[*] y[*]", [](In g, In y) { return g * y; }},
      {"backward_log", kDoubleOrFloat, "g[*] x[*]", [](In g, In x) { return g / x; }},
      {"backward_sqrt", kDouble, "g[*] y[*]", [](In g, In y) { return g / (2 * y); }},
      {"backward_reciprocal", kDouble, "g[*] y[*]", [](In g, In y) { return -g * y.square(); }},
      {"backward_relu", kDoubleOrFloat, "g[*] x[*]", [](In g, In x) { return at::threshold_backward(g, x, 0); }},
      {"backward_sigmoid", kDouble, "g[*] y[*]", [](In g, In y) { return at::sigmoid_backward(g, y); }},
      {"backward_tanh", kDouble, "g[*] y[*]", [](In g, In y) { return at::tanh_backward(g, y); }},
      {"backward_gelu", kDouble, "g[*] x[*]", [](In g, In x) { return at::gelu_backward(g, x, "tanh"); }},
      {"backward_softmax", kDoubleOrFloat, "g[B,F] y[B,F]",
       [](In g, In y) { return at::_softmax_backward_data(g, y, 1, y.scalar_type()); }},
      {"backward_layernorm", kDouble, "g[B,F] x[B,F] gamma[F] mean[B] rstd[B]", backward_layernorm},
      {"backward_phi_residual", kDouble, "g[*]", "float scale=1.618033988749895",
       [](In g, double scale) { return std::tuple(g.clone(), g * scale); }},
  };
}

}  // namespace elman::catalogue
