#include "table.h"

#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/rnn_relu_cell_native.h>
#include <ATen/ops/rnn_tanh_cell_native.h>

#include <algorithm>

namespace elman::ops {
namespace {

using kernels::DenseCell, kernels::ScanCell;

constexpr Option kSelfGate{Option::kSelfGate, "bool self_gate=True, "};
constexpr Option kPositive{Option::kVariant, "bool positive=False, "};
constexpr Option kScale{Option::kScale, "float scale=1.0, "};

Operand weight(const char* name) { return {Operand::kWeight, name}; }
Operand bias(const char* name) { return {Operand::kBias, name}; }
Operand recurrent(const char* name) { return {Operand::kRecurrent, name}; }
Operand tensor(const char* name) { return {Operand::kTensor, name}; }

// These go round the dispatcher, where accelerate() may have put our own kernels.
template <auto kCell, class State>
auto torch_cell(const at::Tensor& x, const State& state, at::TensorList parameters) {
  const auto bias = [&](size_t i) { return i < parameters.size() ? std::optional(parameters[i]) : std::nullopt; };
  return kCell(x, state, parameters[0], parameters[1], bias(2), bias(3));
}

template <auto kCell>
Tensors torch_step(const at::Tensor& x, const Tensors& states, at::TensorList parameters) {
  return {torch_cell<kCell>(x, states[0], parameters)};
}

Tensors torch_lstm_step(const at::Tensor& x, const Tensors& states, at::TensorList parameters) {
  auto [h, c] = torch_cell<at::native::lstm_cell>(x, states, parameters);
  return {std::move(h), std::move(c)};
}

}  // namespace

const Operand* CellRow::recurrent() const {
  const auto found = std::ranges::find(operands, Operand::kRecurrent, &Operand::kind);
  return found == operands.end() ? nullptr : &*found;
}

std::span<const CellRow> cell_rows() {
  static const CellRow kRows[] = {
#define ELMAN_OTHER_CELL(cell, ...) {.name = #cell, __VA_ARGS__},
#define ELMAN_SCAN_CELL(cell, Formulas, ...) ELMAN_OTHER_CELL(cell, .kernel = ScanCell::k##Formulas, __VA_ARGS__)
#define ELMAN_DENSE_CELL(cell, Formulas, ...) ELMAN_OTHER_CELL(cell, .kernel = DenseCell::k##Formulas, __VA_ARGS__)
#include "cells/table.def"
  };
  return kRows;
}

const CellRow& row_of(std::string_view cell) {
  const auto found = std::ranges::find(cell_rows(), cell, &CellRow::name);
  if (found != cell_rows().end()) return *found;
  std::vector<std::string_view> names;
  for (const CellRow& row : cell_rows()) {
    if (row.form != Form::kVariant) names.push_back(row.name);
  }
  TORCH_CHECK(false, "elman: cell must be one of ", c10::Join(", ", names), ", but got '", cell, "'");
}

}  // namespace elman::ops
