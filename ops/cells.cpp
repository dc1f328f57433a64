// The public ops of the gated cells and the linear scan. Each checks its arguments, projects if it is a whole layer,
// and runs the recurrence.
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "arguments.h"
#include "boxed.h"
#include "complex_pairs.h"
#include "projection.h"

namespace elman::ops {
namespace {

// A matrix state's first two inputs are as wide as its rows, and the others have a value for each row. This is the
// input whose width input i must have.
size_t sets_width(const CellRow& row, size_t i) { return row.has_matrix_state() && i >= 2 ? 2 : 0; }

// Reads the arguments from h0 on. `first` and `last` are the widths of the cell's first and last input.
Call call_of(const CellRow& row, BoxedArguments& boxed, const Arguments& arguments, const Tensor& weight,
             const c10::SymInt& first, const c10::SymInt& last) {
  Sequence sequence{boxed.tensor(), boxed.tensor(), boxed.tensor(), boxed.next().toBool(), {}};
  const c10::IValue option = row.option.kind == Option::kNone ? c10::IValue() : boxed.next();
  sequence.algorithm = boxed.next().toStringView();

  const Family& family = family_of(row.name);
  if (const Operand* recurrent = row.recurrent()) family.check_weight(arguments, {recurrent->name, weight}, last);
  const bool varies = row.option.kind == Option::kVariant && option.toBool();
  Call call =
      arguments.call(varies ? row.variant : row.name, sequence, family.state_shape(first, last), arguments.type());
  call.weight = weight;
  call.self_gate = row.option.kind == Option::kSelfGate && option.toBool();
  if (row.option.kind == Option::kScale) call.scale = option.toDouble();
  return call;
}

Tensors results_of(const Call& call) { return call_forward(call, /*save=*/false); }

Tensors recurrence(const CellRow& row, std::string_view op, BoxedArguments boxed) {
  Tensors inputs(row.inputs.size());
  for (Tensor& input : inputs) input = boxed.tensor();
  const Tensor weight = row.recurrent() != nullptr ? boxed.tensor() : Tensor();

  const Arguments arguments(op, {row.inputs[0], inputs[0]});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Named input{row.inputs[i], inputs[i]};
    arguments.expect_dimensions(input, 3);
    arguments.expect(input, {arguments.steps(), arguments.sequences(), inputs[sets_width(row, i)].sym_size(2)},
                     arguments.type());
  }
  Call call = call_of(row, boxed, arguments, weight, inputs.front().sym_size(2), inputs.back().sym_size(2));
  call.inputs = std::move(inputs);
  return results_of(call);
}

// Takes from the biases what the input's type can hold. The remainders keep all the gradient.
Tensors take_shifts(Call& call, at::ScalarType type) {
  Tensors shifts;
  for (Tensor& bias : call.biases) {
    shifts.push_back(bias.detach().to(type));
    bias = bias.sub(shifts.back());
  }
  return shifts;
}

// The recurrence adds the biases, in the state's precision.
Tensors layer(const CellRow& row, std::string_view op, BoxedArguments boxed) {
  const Tensor x = boxed.tensor();
  const Arguments arguments(op, {"x", x});
  std::vector<Named> weights, biases;
  Tensor recurrent;
  for (const auto& [kind, name] : row.operands) {
    if (kind == Operand::kRecurrent) {
      recurrent = boxed.tensor();
    } else {
      (kind == Operand::kBias ? biases : weights).push_back({name, boxed.tensor()});
    }
  }

  Tensors matrices;
  for (const Named& weight : weights) {
    arguments.expect(weight, {arguments.rows(weights[sets_width(row, matrices.size())], 2), x.sym_size(2)},
                     arguments.type());
    matrices.push_back(weight.tensor);
  }
  const c10::SymInt width = matrices.back().sym_size(0);
  Call call = call_of(row, boxed, arguments, recurrent, matrices.front().sym_size(0), width);

  if (std::ranges::any_of(biases, &Tensor::defined, &Named::tensor)) {
    for (const auto& [name, bias] : biases) {
      call.biases.push_back(bias.defined() ? bias : at::zeros_symint({width}, x.options()));
      arguments.expect({name, call.biases.back()}, {width}, {arguments.type(), state_type(arguments.type())});
    }
  }
  const bool exact_sign = row_of(call.cell).exact_sign && x.element_size() == 2;
  call.inputs = project(call, x, std::move(matrices), exact_sign ? take_shifts(call, x.scalar_type()) : Tensors());
  return results_of(call);
}

Result linear_scan(const Tensor& a, const Tensor& b, const OptionalTensor& h0, const OptionalTensor& lengths,
                   const OptionalTensor& reset, bool reverse, std::string_view algorithm) {
  const Arguments arguments("linear_scan", {"b", b}, /*may_be_complex=*/true);
  arguments.expect_broadcast({"a", a}, b.sym_size(2), {b.scalar_type(), state_type(b.scalar_type())});
  Call call = arguments.call("linear_scan", {h0, lengths, reset, reverse, algorithm}, {b.sym_size(2)}, b.scalar_type());
  call.inputs = {a, b};
  while (call.inputs[0].dim() < 3) call.inputs[0] = call.inputs[0].unsqueeze(0);
  if (!b.is_complex() || !may_have_gaps(b, b.sym_size(2))) return recur(call);

  const auto packed = [&](const Tensor& steps) {
    return in_memory_order(call, at::view_as_complex(without_gaps(pairs_of(in_memory_order(call, steps)))));
  };
  for (Tensor& input : call.inputs) input = packed(input);
  const auto [states, h_n] = recur(call);
  return {packed(states), h_n};
}

std::string chosen_algorithm(std::string_view cell, const Tensor& x, int64_t hidden_size) {
  constexpr std::string_view kSuffix = "_recurrence";
  if (cell.ends_with(kSuffix)) cell.remove_suffix(kSuffix.size());
  const Arguments arguments("chosen_algorithm", {"x", x}, row_of(cell).takes_complex);
  TORCH_CHECK(hidden_size >= 0, "elman::chosen_algorithm: hidden_size must be at least 0, but is ", hidden_size);
  return std::string(family_of(cell).choose(x, hidden_size));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(elman, library) {
  for (const CellRow& row : cell_rows()) {
    if (row.form != Form::kGated) continue;
    implement(library, std::string(row.name), row, layer);
    implement(library, c10::str(row.name, "_recurrence"), row, recurrence);
  }
  library.impl("linear_scan", c10::DispatchKey::CompositeImplicitAutograd, linear_scan);
  library.impl("chosen_algorithm", c10::DispatchKey::CompositeImplicitAutograd, chosen_algorithm);
}

}  // namespace elman::ops
