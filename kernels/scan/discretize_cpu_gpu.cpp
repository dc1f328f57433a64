#include "scan/discretize.h"

#include "common/for_each.h"
#include "scan/zero_order_hold.h"

namespace elman::kernels {
namespace {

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
      *view.at<Complex<R>>(step, sequence, channels.first) = value.rounded<R>();
    };

    const Number lambda = get(job.lambda);
    const Hold held = hold(lambda, *job.dt.at<R>(step, sequence, channels.first));
    if (!job.backward) {
      put(job.keep, held.keep());
      put(job.leak, held.leak());
      put(job.gain, held.gain());
      return;
    }
    const Number grad_keep = get(job.keep), grad_gain = get(job.gain);
    put(job.grad_lambda, held.dt * (grad_keep * held.exp.conj() + held.dt * grad_gain * held.phi_slope.conj()));
    const Number grad_dt = (grad_keep * lambda.conj() + grad_gain) * held.exp.conj();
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
