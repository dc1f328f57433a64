// Copies of a model's graph with quicker ops in the place of libtorch's. Each is a function of (self, arguments...).
// The module itself stays as it is, and so does the dispatcher, which the host's own models use too.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>

namespace elman::detail {

// With Elman's kernels for aten::lstm, gru, rnn_tanh, rnn_relu and their cell ops. Null if the method calls none.
std::unique_ptr<torch::jit::Function> with_our_layers(const torch::jit::Method& method);

// The same, and for inference only, with one op for each aten::linear and aten::rms_norm. One step of a small model on
// the CPU spends most of its time in libtorch's dispatcher, where those are five and twenty ops deep.
std::unique_ptr<torch::jit::Function> with_quick_steps(const torch::jit::Method& method);

}  // namespace elman::detail
