#include "scan/launch.cuh"

namespace elman::kernels {

template <>
Status execute<kTarget>(const Scan& job, const Context& context) {
  return job.backward ? launch_backward_scan(job, context) : launch_scan<ForwardSweep>(job, context);
}

}  // namespace elman::kernels
