// Gather and scatter. Every index is checked, even where its term is masked.
#pragma once

#include "catalogue/gpu.h"

namespace elman::catalogue {

inline Tensor gather(In src, In idx) { return src.index_select(0, idx); }

// dst[idx_i] = src_i where `active`, if that is given. Of colliding writes the last wins, on any device.
inline Tensor overwrite(In dst, In idx, In src, Maybe active = {}) {
  if (length(idx) == 0) return dst.clone();
  TORCH_CHECK_INDEX(length(dst) > 0, "elman: an index is out of range, since dst is empty");
  const Tensor writers = at::arange(length(idx), idx.options());
  const Tensor winners = at::full({length(dst)}, -1, idx.options())
                             .scatter_reduce_(0, idx, active ? at::where(*active, writers, -1) : writers, "amax");
  return at::where(winners.ge(0), gather(src, winners.clamp_min(0)), dst);
}

inline Tensor scatter_on_gpu(In dst, In idx, In src) {
  Tensor out = at::empty(dst.sizes(), dst.options());
  const Tensor winners = at::empty(dst.sizes(), dst.options().dtype(at::kUInt32));
  const auto dtype = dst.scalar_type() == at::kDouble ? kernels::DType::kFloat64 : kernels::DType::kFloat32;
  run_own_kernel(kernels::OrderedScatter{dtype, dst.numel(), idx.numel(), dst.const_data_ptr(), src.const_data_ptr(),
                                         idx.const_data_ptr<int64_t>(), out.mutable_data_ptr(),
                                         winners.mutable_data_ptr<std::uint32_t>()},
                 dst.device());
  return out;
}

// ATen's CPU kernel writes a vector in order. A compiler's may not, and its derivative reaches the writes that lose.
inline Tensor scatter(In dst, In idx, In src) {
  if (suit_own_kernel({dst, idx, src}) && idx.numel() <= kernels::OrderedScatter::kMostWrites) {
    return scatter_on_gpu(dst, idx, src);
  }
  const bool in_order = dst.is_cpu() && !at::areAnyTensorSubclassLike({dst, idx, src}) && !is_tracked(src);
  return in_order && length(dst) > 0 ? dst.scatter(0, idx, src) : overwrite(dst, idx, src);
}

// The period of the Fibonacci numbers modulo p. It takes up to 6 p steps to find.
inline int64_t pisano_period(int64_t p) {
  constexpr int64_t kLargest = 100'000'000;
  TORCH_CHECK(p >= 2 && p <= kLargest, "elman::gather_pisano_hooked: p must lie in [2, ", kLargest, "], but is ", p);
  int64_t period = 1;
  for (int64_t a = 1, b = 1; a != 0 || b != 1; ++period) a = std::exchange(b, a + b < p ? a + b : a + b - p);
  return period;
}

// 2 R + 2 for the roots R of E8, in lexicographic order: [240, 8] digits in base 5.
inline std::vector<int64_t> e8_rows() {
  constexpr int kNumbers = 5 * 5 * 5 * 5 * 5 * 5 * 5 * 5;
  std::vector<int64_t> rows;
  for (int number = 0; number < kNumbers; ++number) {
    std::array<int64_t, 8> digits{};
    std::array<int, 5> counts{};
    for (int place = 7, rest = number; place >= 0; --place, rest /= 5) {
      digits[place] = rest % 5;
      ++counts[rest % 5];
    }
    const bool whole = counts[2] == 6 && counts[0] + counts[4] == 2;
    const bool halves = counts[1] + counts[3] == 8 && counts[1] % 2 == 0;
    if (whole || halves) rows.insert(rows.end(), digits.begin(), digits.end());
  }
  return rows;
}

inline Tensor gather_e8_roots(In src) {
  static const std::vector<int64_t> kRows = e8_rows();
  return src.gather(0, table(kRows, src).view({240, 8})).sum(1);
}

inline Tensor gather_transcendence_gate(In src, In idx) {
  std::vector<double> factors(49, 1);
  for (const int k : {3, 5, 7, 11, 13, 17, 23, 29, 43, 47}) factors[k] = std::pow(kPhi, k);
  factors[4] = 0.9 * std::pow(kPhi, 4);
  return gather(src, idx) * gather(table(factors, src), idx.clamp(0, 48));
}

inline Entries indexing_family() {
  constexpr const char *kGather = "src[m] idx:long[n]", *kScatter = "dst[m] idx:long[n] src[n]";
  return {
      {"gather", kDoubleOrFloat, kGather, gather},
      {"scatter", kDoubleOrFloat, kScatter, scatter},
      {"scatter_add", kDoubleOrFloat, kScatter, [](In dst, In idx, In src) { return dst.index_add(0, idx, src); }},
      {"gather_phi_weighted", kDouble, "src[m] idx:long[n] w?[n]",
       [](In src, In idx, Maybe w) {
         if (!w) return kGeo.times(gather(src, idx));
         // Masked before the product too, or a NaN out of reach would come back as a gradient.
         const Tensor reached = positions(0, length(idx), idx).lt(kGeo.reach);
         return kGeo.times(gather(src, idx)) * at::where(reached, *w, 0);
       }},
      {"scatter_golden", kDouble, kScatter,
       [](In dst, In idx, In src) { return dst.index_add(0, idx, kGauss.times(src)); }},
      {"scatter_mersenne_stable", kDouble, kScatter,
       [](In dst, In idx, In src) {
         return overwrite(dst, idx, src, idx.unsqueeze(1).eq(table(kMersenne, idx)).any(1));
       }},
      {"gather_lucas_shadow", kDouble, kGather, [](In src, In idx) { return kAlt.times(gather(src, idx)); }},
      {"gather_pisano_hooked", kDouble, kGather, "int p",
       [](In src, In idx, int64_t p) { return gather(src, idx.remainder(pisano_period(p))); }},
      {"gather_e8_roots", kDouble, "src[5,8]", gather_e8_roots},
      {"scatter_golden_cone", kDouble, kScatter,
       [](In dst, In idx, In src) { return overwrite(dst, idx, src, positions(0, length(idx), idx).lt(36)); }},
      {"gather_transcendence_gate", kDouble, kGather, gather_transcendence_gate},
      {"scatter_consciousness_threshold", kDouble, "dst[m] idx:long[n] src[n] score?[n]", "float threshold=24.",
       [](In dst, In idx, In src, Maybe score, double threshold) {
         return overwrite(dst, idx, src, score.value_or(src).gt(threshold));
       }},
  };
}

}  // namespace elman::catalogue
