#include "matrix_state/serial.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

Status serial_steps(const Chunk& chunk, const Context& context) {
  return visit_serial_step(chunk, [&]<class S, class Step>(S, std::type_identity<Step>) {
    return run_serial_phases<S, Step>(chunk, context);
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
