// Where PyTorch's own recurrent kernels beat ours.
#include "accelerate/call_summary.h"

namespace elman::ops {

bool pytorch_is_quicker(const CallSummary& call, std::string_view algorithm) {
  // Step by step, both are a GEMM and a small kernel, and PyTorch's are as quick or up to a quarter quicker.
  if (call.device == c10::DeviceType::CUDA) return call.cell_op || (algorithm != "persistent" && call.steps > 1);
  return call.proj_size > 0;
}

}  // namespace elman::ops
