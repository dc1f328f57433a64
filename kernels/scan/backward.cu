#include "scan/launch.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

Status launch_backward_scan(const Scan& job, const Context& context) {
  return launch_scan<BackwardSweep>(job, context);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
