// What the parts of accelerate() share: a call to one of PyTorch's recurrent ops, and who computes it.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace torch {
class Library;
}

namespace elman::ops {

// The sizes and options of a call. Calls that agree in all of them share a line of the report.
struct CallSummary {
  std::string_view cell;  // "lstm", "gru", "rnn_tanh" or "rnn_relu"
  bool cell_op = false;   // one step, through aten::lstm_cell or a sibling
  bool packed = false;
  bool bidirectional = false;
  bool gradients = false;  // autograd records the call
  // Sizes are 0 where they are symbolic, or where a tensor has the wrong number of dimensions.
  int64_t steps = 0, batch = 0, input_size = 0, hidden_size = 0, proj_size = 0, layers = 1;
  c10::ScalarType type = c10::ScalarType::Float;  // after autocast
  c10::DeviceType device = c10::DeviceType::CPU;

  auto operator<=>(const CallSummary&) const = default;
};

struct Route {
  bool ours = false;
  std::string detail;  // our algorithm, or why PyTorch keeps the call

  auto operator<=>(const Route&) const = default;
};

// Whether PyTorch's own kernels are quicker for a call that we would compute with `algorithm`.
bool pytorch_is_quicker(const CallSummary& call, std::string_view algorithm);

// Puts our kernels in the place of PyTorch's, for as long as the result lives.
std::unique_ptr<torch::Library> replace_aten_kernels();

// Enters a call in the report of each request that lasts.
void record(const CallSummary& call, const Route& route);

}  // namespace elman::ops
