// What the runtime does with a model's TorchScript graph. The module itself stays as it is, and so does the dispatcher,
// which the host's own models use too.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>
#include <string>

namespace elman::detail {

// A function of (self, arguments...) with Elman's kernels for aten::lstm, gru, rnn_tanh, rnn_relu and their cell ops.
// Null if the method calls none.
std::unique_ptr<torch::jit::Function> with_our_layers(const torch::jit::Method& method);

// The name of a node that reads a tensor, or has an effect, without the dispatcher seeing it. Empty if there is none.
std::string find_unobservable(const torch::jit::Method& method);

}  // namespace elman::detail
