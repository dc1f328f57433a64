// The formulas of discretize.h, for one mode and one time step.
#pragma once

#include <cmath>

#include "common/target.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

struct Number {
  double re, im = 0;

  ELMAN_DEVICE friend Number operator+(Number a, Number b) { return {a.re + b.re, a.im + b.im}; }
  ELMAN_DEVICE friend Number operator-(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
  ELMAN_DEVICE friend Number operator*(Number a, Number b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  [[nodiscard]] ELMAN_DEVICE Number conj() const { return {re, -im}; }
  [[nodiscard]] ELMAN_DEVICE double norm() const { return re * re + im * im; }

  template <class R>
  [[nodiscard]] ELMAN_DEVICE Complex<R> rounded() const {
    return {static_cast<R>(re), static_cast<R>(im)};
  }
};

// With z = Lambda dt: exp(z), phi(z) = (exp(z) - 1) / z, and phi's derivative.
struct Hold {
  Number dt, z, exp, phi, phi_slope;

  [[nodiscard]] ELMAN_DEVICE Number keep() const { return exp; }
  [[nodiscard]] ELMAN_DEVICE Number leak() const { return Number{0} - z * phi; }
  [[nodiscard]] ELMAN_DEVICE Number gain() const { return dt * phi; }
};

ELMAN_DEVICE Hold hold(Number lambda, double step) {
  constexpr double kSeriesRadius = 0.25;  // beyond it the closed forms lose two digits at most
  constexpr int kTerms = 13;
  const Number dt{step}, z = lambda * dt;
  if (z.norm() < kSeriesRadius * kSeriesRadius) {
    // phi = 1 + z/2 (1 + z/3 (1 + ...)), by Horner's rule, with its derivative in the same loop.
    Number phi{1}, slope{0};
    ELMAN_UNROLL
    for (int k = kTerms; k >= 2; --k) {
      slope = (phi + z * slope) * Number{1.0 / k};
      phi = Number{1} + z * phi * Number{1.0 / k};
    }
    return {dt, z, Number{1} + z * phi, phi, slope};
  }
  const Number exp = Number{::exp(z.re)} * Number{::cos(z.im), ::sin(z.im)}, inverse = z.conj() * Number{1 / z.norm()};
  const Number phi = (exp - Number{1}) * inverse;
  return {dt, z, exp, phi, (exp - phi) * inverse};
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
