// Where PyTorch's own recurrent kernels beat ours.
#include "accelerate/call_summary.h"

namespace elman::ops {

bool pytorch_is_quicker(const CallSummary& call, std::string_view algorithm) {
  if (call.device == c10::DeviceType::CUDA) return call.cell_op || call.proj_size > 0 || algorithm != "persistent";
  return call.proj_size > 0;
}

}  // namespace elman::ops
