#include "scan/discretize.h"

#include <cmath>

#include "common/for_each.h"

namespace elman::kernels {
namespace {

struct Number {
  double re, im = 0;

  ELMAN_DEVICE friend Number operator+(Number a, Number b) { return {a.re + b.re, a.im + b.im}; }
  ELMAN_DEVICE friend Number operator-(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
  ELMAN_DEVICE friend Number operator*(Number a, Number b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  [[nodiscard]] ELMAN_DEVICE Number conj() const { return {re, -im}; }
  [[nodiscard]] ELMAN_DEVICE double norm() const { return re * re + im * im; }
};

// exp(z), phi(z) = (exp(z) - 1) / z, and phi's derivative.
struct Hold {
  Number exp, phi, phi_slope;
};

ELMAN_DEVICE Hold hold(Number z) {
  constexpr double kSeriesRadius = 0.25;  // beyond it the closed forms lose two digits at most
  constexpr int kTerms = 13;
  if (z.norm() < kSeriesRadius * kSeriesRadius) {
    // phi = 1 + z/2 (1 + z/3 (1 + ...)), by Horner's rule, with its derivative in the same loop.
    Number phi{1}, slope{0};
    ELMAN_UNROLL
    for (int k = kTerms; k >= 2; --k) {
      slope = (phi + z * slope) * Number{1.0 / k};
      phi = Number{1} + z * phi * Number{1.0 / k};
    }
    return {Number{1} + z * phi, phi, slope};
  }
  const Number exp = Number{::exp(z.re)} * Number{::cos(z.im), ::sin(z.im)}, inverse = z.conj() * Number{1 / z.norm()};
  const Number phi = (exp - Number{1}) * inverse;
  return {exp, phi, (exp - phi) * inverse};
}

template <class R>
struct DiscretizeTask {
  using V = PackOf<double>;
  static constexpr int kWidth = 1;
  Discretize job;

  ELMAN_DEVICE void operator()(int64_t step, int64_t sequence, Channels channels) const {
    const auto get = [&](const View& view) {
      const Complex<R> value = *view.at<Complex<R>>(step, sequence, channels.first);
      return Number{value.re, value.im};
    };
    const auto put = [&](const View& view, Number value) {
      *view.at<Complex<R>>(step, sequence, channels.first) = {static_cast<R>(value.re), static_cast<R>(value.im)};
    };

    const Number lambda = get(job.lambda), dt{*job.dt.at<R>(step, sequence, channels.first)}, z = lambda * dt;
    const auto [exp, phi, phi_slope] = hold(z);
    if (!job.backward) {
      put(job.keep, exp);
      put(job.leak, Number{0} - z * phi);
      put(job.gain, dt * phi);
      return;
    }
    const Number grad_keep = get(job.keep), grad_gain = get(job.gain);
    put(job.grad_lambda, dt * (grad_keep * exp.conj() + dt * grad_gain * phi_slope.conj()));
    const Number grad_dt = (grad_keep * lambda.conj() + grad_gain) * exp.conj();
    *job.grad_dt.at<R>(step, sequence, channels.first) = static_cast<R>(grad_dt.re);
  }
};

}  // namespace

template <>
Status execute<kTarget>(const Discretize& job, const Context& context) {
  return visit_wide(job.dtype, [&]<class R>(R) {
    return for_each_pack(context, {job.steps, job.sequences, job.channels}, DiscretizeTask<R>{job});
  });
}

}  // namespace elman::kernels
