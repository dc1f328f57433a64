// Decides whether we or PyTorch compute a call to one of PyTorch's recurrent ops.
#pragma once

#include <ATen/core/Tensor.h>

#include "accelerate/call_summary.h"

namespace elman::ops {

// The arguments of aten::lstm or a sibling, in either overload, or of a cell op.
struct AtenCall {
  std::string_view cell;
  at::Tensor x;
  at::Tensor batch_sizes;  // defined if x is packed
  at::TensorList states;   // h, and c for an LSTM
  at::TensorList params;
  bool has_biases = false;
  int64_t layers = 1;
  double dropout = 0;  // 0 outside training
  bool bidirectional = false;
  bool batch_first = false;
  bool cell_op = false;
};

// Safe for any arguments, wrong ones included.
CallSummary describe(const AtenCall& aten);

// With `whatever_the_speed`, PyTorch keeps only what our kernels cannot compute.
Route choose_route(const AtenCall& aten, const CallSummary& call, bool whatever_the_speed);

}  // namespace elman::ops
