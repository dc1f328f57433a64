#include "matrix_state/serial.h"

namespace elman::kernels {

template <>
Status execute<kTarget>(const Serial& job, const Context& context) {
  return visit_serial_step(
      job, [&]<class S, class Step>(S, std::type_identity<Step>) { return run_serial_phases<S, Step>(job, context); });
}

}  // namespace elman::kernels
