// Complex numbers and their phases.
#pragma once

#include "catalogue/reductions.h"

namespace elman::catalogue {

inline Tensor rotate(In z, double theta) { return z * c10::polar(1.0, theta); }
inline Tensor turn(In angles) { return (angles * c10::complex<double>(0, 1)).exp(); }

// sgn multiplies by 1 / |z|, which overflows for a subnormal z, as |z| does for the largest. Powers of two are exact.
inline Tensor normalize_phase(In z) { return at::where(z.abs() < 1, z * 0x1p60, z * 0x1p-8).sgn(); }

inline Tensor quantize_phase(In z, int64_t k) {
  TORCH_CHECK(k >= 1, "elman::quantize_phase_pi: k must be at least 1, but is ", k);
  const double step = std::numbers::pi / static_cast<double>(k);
  return z.abs() * turn(round_away(z.angle() / step) * step);
}

inline Entries complex_family() {
  const Types wide{at::kComplexDouble}, both{at::kComplexDouble, at::kComplexFloat};
  return {
      {"arg", both, "z[*]", [](In z) { return z.angle(); }},
      {"normalize_phase", both, "z[*]", normalize_phase},
      {"rotate_phase", both, "z[*]", "float theta", rotate},
      {"golden_rotate", wide, "z[*]", [](In z) { return rotate(z, std::numbers::pi / kPhi); }},
      {"phase_syntony", wide, "z[*] s:real[*]", [](In z, In s) { return z * turn(s * std::numbers::pi); }},
      {"quantize_phase_pi", wide, "z[*]", "int k=1", quantize_phase},
      {"conj", both, "z[*]", [](In z) { return z.conj_physical(); }},
      {"probability", both, "z[*]", [](In z) { return at::real(z).square() + at::imag(z).square(); }},
      {"hermitian_inner", wide, "a[n] b[n]", [](In a, In b) { return a.vdot(b); }},
      {"phi_weighted_sum", wide, "z[n]", weighted_sum<kGeo>},
      {"berry_phase", wide, "z[n] dz?[n]", [](In z, Maybe dz) { return -at::imag(z.vdot(dz ? *dz : z.roll(-1) - z)); }},
      {"normalize_wavefunction", wide, "z[n]",
       [](In z) {
         const Tensor scaled = z / safe_scale(z), size = at::linalg_vector_norm(scaled);
         return divide_or_zero(scaled, size, size.ne(0));
       }},
  };
}

}  // namespace elman::catalogue
