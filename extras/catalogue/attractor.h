// Attractor memory. X holds states, c is a centre, and w has a weight for each state.
#pragma once

#include "catalogue/entry.h"

namespace elman::catalogue {

inline void memory_update(In mem, In scores, In count, In state, double s, double threshold) {
  const at::NoGradGuard no_grad;
  TORCH_CHECK(mem.sym_size(0) > 0, "elman::attractor_memory_update: mem must have a row, but has shape ",
              mem.sym_sizes());
  at::_assert_async(count.ge(0), "elman::attractor_memory_update: count must be at least 0");
  if (!(s > threshold)) return;
  const Tensor row = count.remainder(length(mem)).unsqueeze(0);
  mem.index_copy_(0, row, state.unsqueeze(0).clone());  // the state may be a row of the memory
  scores.index_fill_(0, row, s);
  count.add_(1);
}

inline void memory_decay(In scores, double rate, double floor) {
  const at::NoGradGuard no_grad;
  scores.mul_(rate);
  scores.masked_fill_(scores.lt(floor), 0);
}

// Of A [..., K, D], with the positive ones among the weights v [..., K].
inline Tensor centroid(In A, In v) {
  const Tensor counts = v.gt(0).unsqueeze(-1), weights = at::where(counts, v.unsqueeze(-1), 0), total = weights.sum(-2);
  return divide_or_zero((weights * at::where(counts, A, 0)).sum(-2), total, total.gt(1e-10));
}

inline Tensor centroid_batch(In A, In v, In idx) {
  const Tensor rows = idx.clamp_min(-1).flatten() + 1;  // negative indices get an added row with no weight
  return centroid(at::constant_pad_nd(A, {0, 0, 1, 0}).index_select(0, rows).unflatten_symint(0, idx.sym_sizes()),
                  at::constant_pad_nd(v, {1, 0}).index_select(0, rows).view_symint(idx.sym_sizes()));
}

inline Tensor pull(In X, In c, In w) { return w.unsqueeze(1) * (c - X); }

inline Entries attractor_family() {
  return {
      {"attractor_memory_update", kDouble, "mem![C,D] scores![C] count!:long[] state[D]",
       "float s, float threshold=0.85", memory_update},
      {"attractor_memory_decay", kDouble, "scores![C]", "float rate=0.99, float floor=0.1", memory_decay},
      {"hooking_coefficient", kDouble, "a[*] b[*]", [](In a, In b) { return (a * b / kPhi).exp(); }},
      {"hooking_coefficient_batch", kDouble, "X[B,D]",
       [](In X) { return (X.mm(X.t()) / (static_cast<double>(length(X, 1) + 1) * kPhi)).exp(); }},
      {"attractor_centroid", kDouble, "A[K,D] v[K]", centroid},
      {"attractor_centroid_batch", kDouble, "A[K,D] v[K] idx:long[B,J]", centroid_batch},
      {"attractor_distance", kDouble, "X[B,D] c[D]",
       [](In X, In c) {
         const Tensor d = norm_along(X - c, 1);
         return std::tuple(d, (d / -kPhi).exp());
       }},
      {"attractor_distance_per_feature", kDouble, "X[B,D] c[D]",
       [](In X, In c) {
         const Tensor e = X - c;
         return e * (e.abs() / -kPhi).exp();
       }},
      {"retrocausal_harmonize", kDouble, "X[B,D] c[D] w[B]", "float lam",
       [](In X, In c, In w, double lam) { return X.lerp(c, w.unsqueeze(1) * lam); }},
      {"retrocausal_harmonize_full", kDouble, "X[B,D] H[B,D] c[D] w[B]", "float lam",
       [](In X, In H, In c, In w, double lam) { return H.lerp(X + pull(X, c, w), lam); }},
      {"syntony_gradient", kDouble, "X[B,D] c[D] s[B]", [](In X, In c, In s) { return pull(X, c, (1 - s).square()); }},
      {"hybrid_backward_dispatch", kDouble, "g[B,D] X[B,D] c[D] w[B]", "int layer, int threshold_layer, float lam",
       [](In g, In X, In c, In w, int64_t layer, int64_t threshold_layer, double lam) {
         return layer < threshold_layer ? g.clone() : g.lerp(pull(X, c, w), lam);
       }},
  };
}

}  // namespace elman::catalogue
