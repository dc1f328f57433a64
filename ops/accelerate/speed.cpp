// Where PyTorch's own recurrent kernels beat ours, as measured on an H100 and an AMD EPYC.
#include <ATen/cpu/Utils.h>

#include "accelerate/call_summary.h"

namespace elman::ops {
namespace {

bool cpu_multiplies_bfloat16() {
  static const bool multiplies = at::cpu::get_cpu_capabilities()["avx512_bf16"] == c10::IValue(true);
  return multiplies;
}

}  // namespace

bool pytorch_is_quicker(const CallSummary& call, std::string_view algorithm) {
  // Step by step, both are a GEMM and a small kernel, and theirs take up to a quarter less.
  const bool step_by_step = algorithm != "persistent" && call.steps > 1;
  if (call.device == c10::DeviceType::CUDA) return call.cell_op || step_by_step;

  // On the CPU, only oneDNN's LSTM is a match. We widen bfloat16 to float32.
  if (call.cell != "lstm" || call.cell_op || call.packed || call.proj_size > 0) return false;
  if (call.type == c10::kBFloat16) return call.steps > 1 && call.hidden_size >= 128 && cpu_multiplies_bfloat16();
  return call.type == c10::kFloat && step_by_step && call.hidden_size >= 128;
}

}  // namespace elman::ops
