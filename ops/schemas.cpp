// The schemas of the public ops. Saved models depend on them: add arguments only at the end, with defaults.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <string>

#include "elman/ops.h"
#include "table.h"

namespace elman::ops {
namespace {

constexpr const char* kMasks = "Tensor? lengths=None, Tensor? reset=None, bool reverse=False, ";
constexpr const char* kAlgorithm = "str algorithm=\"auto\"";

// What follows the name of an op that takes `operands`, and then the arguments of every single layer.
std::string with_one_state(const CellRow& row, const std::string& operands) {
  return c10::str("(", operands, "Tensor? h0=None, ", kMasks, row.option.schema, kAlgorithm,
                  ") -> (Tensor y, Tensor h_n)");
}

std::string layer_signature(const CellRow& row) {
  std::string operands = row.form == Form::kGated ? "Tensor x, " : "";
  for (const auto& [kind, name] : row.operands)
    operands += c10::str(kind == Operand::kBias ? "Tensor? " : "Tensor ", name, ", ");
  return with_one_state(row, operands);
}

std::string recurrence_signature(const CellRow& row) {
  std::string operands;
  for (const char* name : row.inputs) operands += c10::str("Tensor ", name, ", ");
  if (const Operand* recurrent = row.recurrent()) operands += c10::str("Tensor ", recurrent->name, ", ");
  return with_one_state(row, operands);
}

std::string stack_signature(const CellRow& row) {
  std::string first, last;
  for (const char* state : row.states) {
    first += c10::str("Tensor? ", state, "0=None, ");
    last += c10::str(", Tensor ", state, "_n");
  }
  return c10::str("(Tensor x, Tensor[] params, ", first, kMasks,
                  "int num_layers=1, bool bidirectional=False, float dropout=0.0, Tensor? batch_sizes=None, ",
                  kAlgorithm, ") -> (Tensor y", last, ")");
}

// What sets the length of the memory keeps its precision: the states (h0, c0), the decays, and float32 biases.
bool keeps_its_type(const std::string& name, const at::Tensor& tensor) {
  constexpr std::array kDecays{"a", "dt", "Lambda"};
  return name.ends_with('0') || std::ranges::find(kDecays, name) != kDecays.end() ||
         (tensor.dim() == 1 && tensor.scalar_type() == at::kFloat);
}

bool is_other_16_bit(const at::Tensor& tensor, at::ScalarType type) {
  return tensor.scalar_type() == (type == at::kHalf ? at::kBFloat16 : at::kHalf);
}

template <c10::DeviceType kDevice>
void autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::autocast_dispatch_keyset);
  const at::ScalarType type = at::autocast::get_autocast_dtype(kDevice);
  const auto& arguments = op.schema().arguments();
  auto value = stack->end() - std::ssize(arguments);
  for (const c10::Argument& argument : arguments) {
    const auto casts = [&](const at::Tensor& tensor) {
      return at::autocast::is_eligible(tensor, kDevice) && !keeps_its_type(argument.name(), tensor);
    };
    if (value->isTensor() && casts(value->toTensor())) {
      *value = at::autocast::cached_cast(type, value->toTensor(), kDevice);
    } else if (value->isTensor() && argument.name().ends_with('0') && is_other_16_bit(value->toTensor(), type)) {
      *value = value->toTensor().to(at::kFloat);
    } else if (value->isTensorList()) {
      // Not from autocast's cache: between two calls, people change an RNN's weights through `.data`.
      Tensors tensors = value->toTensorVector();
      for (at::Tensor& tensor : tensors) tensor = casts(tensor) ? tensor.to(type) : tensor;
      *value = tensors;
    }
    ++value;
  }
  op.callBoxed(stack);
}

void add_autocast(torch::Library& library, const char* name) {
  using torch::CppFunction;
  library.impl(name, c10::DispatchKey::AutocastCPU, CppFunction::makeFromBoxedFunction<autocast<at::kCPU>>());
  library.impl(name, c10::DispatchKey::AutocastCUDA, CppFunction::makeFromBoxedFunction<autocast<at::kCUDA>>());
}

void define(torch::Library& library, const std::string& name, const std::string& signature) {
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  add_autocast(library, name.c_str());
}

}  // namespace

TORCH_LIBRARY(elman, library) {
  for (const CellRow& row : cell_rows()) {
    const std::string name(row.name);
    if (row.form == Form::kGated || row.form == Form::kOwnOp) define(library, name, layer_signature(row));
    if (row.form == Form::kGated) define(library, name + "_recurrence", recurrence_signature(row));
    if (row.form == Form::kStacked) define(library, name, stack_signature(row));
  }
  library.def("chosen_algorithm(str cell, Tensor x, int hidden_size) -> str");
  add_autocast(library, "chosen_algorithm");
  library.def("_version() -> str", version);
}

}  // namespace elman::ops
