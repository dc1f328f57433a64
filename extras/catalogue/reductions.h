// Reductions. x may have any shape, and is read in row-major order.
#pragma once

#include "catalogue/entry.h"

namespace elman::catalogue {

template <const Decay& kDecay>
Tensor weighted_sum(In x) {
  return kDecay.head(x.flatten()).sum();
}

inline void expect_values(const char* op, In x, int64_t fewest) {
  TORCH_CHECK(x.sym_numel() >= fewest, "elman::", op, ": x must have at least ", fewest, " values, but has ",
              x.sym_numel());
}

// -sum p ln p, leaving out the terms that are `absent`.
inline Tensor entropy(In p, In absent) {
  const Tensor kept = at::where(absent, 1, p);
  return -(kept * kept.log()).sum();
}

inline Tensor syntony(In x) {
  if (x.sym_numel() == 0) return x.sum();
  const Tensor largest = x.detach().abs().amax(), usable = largest.ne(0);  // so that no square overflows
  const Tensor energy = divide_or_zero(x, largest, usable).square(), p = divide_or_zero(energy, energy.sum(), usable);
  return entropy(p, p.eq(0));
}

inline Tensor syntony_deviation(In x, double target) {
  expect_values("reduce_syntony_deviation", x, 2);
  return (1 - target - entropy(x, x.gt(0).logical_not()) / std::log(length(x.flatten()))).abs();
}

inline Tensor sum_mersenne_stable(In x) {
  std::vector<int64_t> present = kMersenne;
  std::erase_if(present, [&](int64_t i) { return x.sym_numel() <= i; });
  return x.flatten().index_select(0, table(present, x)).sum();
}

inline Tensor sum_q_corrected(In x, int64_t N, int64_t sign) {
  constexpr double kQ = 0.027395146920;
  TORCH_CHECK(N >= 1, "elman::reduce_sum_q_corrected: N must be at least 1, but is ", N);
  TORCH_CHECK(sign == 1 || sign == -1, "elman::reduce_sum_q_corrected: sign must be 1 or -1, but is ", sign);
  return x.sum() * (1 + static_cast<double>(sign) * kQ / static_cast<double>(N));
}

inline Tensor euclidean_norm(In x) { return norm_along(x, std::nullopt); }

inline Entries reduction_family() {
  return {
      {"reduce_sum", {at::kDouble, at::kFloat, at::kComplexDouble}, "x[*]", [](In x) { return x.sum(); }},
      {"reduce_mean", kDoubleOrFloat, "x[*]", [](In x) { return x.mean(); }},
      {"reduce_max", kDoubleOrFloat, "x[*]", [](In x) { return expect_values("reduce_max", x, 1), x.amax(); }},
      {"reduce_min", kDoubleOrFloat, "x[*]", [](In x) { return expect_values("reduce_min", x, 1), x.amin(); }},
      {"reduce_norm_l2", kDoubleOrFloat, "x[*]", euclidean_norm},
      {"reduce_norm", {at::kComplexDouble}, "z[*]", euclidean_norm},
      {"reduce_e8_norm", kDouble, "x[*]",
       [](In x) { return expect_values("reduce_e8_norm", x, 240), euclidean_norm(x.flatten().narrow(0, 0, 240)); }},
      {"reduce_sum_rows", kDouble, "x[R,C]", [](In x) { return x.sum(1); }},
      {"reduce_sum_cols", kDouble, "x[R,C]", [](In x) { return x.sum(0); }},
      {"reduce_sum_golden_weighted", kDouble, "x[*]", weighted_sum<kGauss>},
      {"reduce_sum_phi_scaled", kDouble, "x[*]", weighted_sum<kGeo>},
      {"reduce_sum_lucas_shadow", kDouble, "x[*]", weighted_sum<kAlt>},
      {"reduce_sum_mersenne_stable", kDouble, "x[*]", sum_mersenne_stable},
      {"reduce_sum_q_corrected", kDouble, "x[*]", "int N, int sign=1", sum_q_corrected},
      {"reduce_variance_golden_target", kDouble, "x[*]", "float target=" ELMAN_INVERSE_PHI,
       [](In x, double target) { return (x - target).square().sum(); }},
      {"reduce_syntony", kDouble, "x[*]", syntony},
      {"reduce_syntony_deviation", kDouble, "x[*]", "float target=" ELMAN_INVERSE_PHI, syntony_deviation},
      {"reduce_consciousness_count", kDouble, "x[*]", "float threshold=24.",
       [](In x, double threshold) { return x.gt(threshold).sum(); }},
  };
}

}  // namespace elman::catalogue
