// The rows of kernels/cells/table.def, as the ops see them. Schemas, argument checks and the choice of a kernel all
// follow from these.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "cells/list.h"

namespace elman::ops {

using Tensors = std::vector<at::Tensor>;

// Which public ops a cell has.
enum class Form : std::uint8_t {
  kGated,    // a layer `name`, and `name_recurrence` for inputs that are already projected (cells.cpp)
  kStacked,  // `name`, for whole stacks of layers with PyTorch's parameters (stack.cpp)
  kOwnOp,    // `name`, with the usual last arguments and an implementation of its own
  kVariant,  // none: another cell's option leads here
};

struct Operand {
  enum Kind : std::uint8_t {
    kWeight,     // projects x. There is one for each of the cell's inputs, in their order
    kBias,       // optional. Biases belong to the last inputs
    kRecurrent,  // multiplies the state
    kTensor,     // anything else
  };
  Kind kind;
  const char* name;
};

// An argument between `reverse` and `algorithm`.
struct Option {
  enum Kind : std::uint8_t { kNone, kSelfGate, kScale, kVariant };
  Kind kind = kNone;
  const char* schema = "";
};

struct MatrixStateCell {};

// The states after one step of x [B, I], in ops that PyTorch can differentiate twice. `parameters` are W_ih, W_hh and
// perhaps b_ih and b_hh.
using TorchStep = Tensors (*)(const at::Tensor& x, const Tensors& states, at::TensorList parameters);

struct CellRow {
  std::string_view name;
  std::variant<kernels::ScanCell, kernels::DenseCell, MatrixStateCell> kernel;
  Form form;

  Option option{};
  std::vector<const char*> inputs{};  // of the recurrence
  std::vector<Operand> operands{};    // of the layer, after x; or all of them, for Form::kOwnOp
  std::string_view variant{};         // the row that an Option::kVariant leads to
  // The slope jumps at zero, and rounding an input before its bias is added would put values on the wrong side.
  bool exact_sign = false;
  bool takes_complex = false;
  bool has_heads = false;  // the recurrent weight may be block-diagonal

  // For Form::kStacked.
  std::vector<const char*> states{"h"};
  bool projects = false;     // it takes PyTorch's W_hr
  bool sets_option = false;  // of its formulas
  TorchStep torch_step = nullptr;

  [[nodiscard]] const Operand* recurrent() const;
  [[nodiscard]] bool has_matrix_state() const { return std::holds_alternative<MatrixStateCell>(kernel); }
};

std::span<const CellRow> cell_rows();
const CellRow& row_of(std::string_view cell);

}  // namespace elman::ops
