#include "recurrence.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "arguments.h"
#include "dispatch.h"

namespace elman::ops {
namespace {

Tensor new_sequence(const c10::SymInt& steps, const c10::SymInt& sequences, const c10::SymInt& width, bool batch_first,
                    const at::TensorOptions& options) {
  const std::array strides{batch_first ? width : sequences * width, batch_first ? steps * width : width,
                           c10::SymInt(1)};
  return at::empty_strided_symint({steps, sequences, width}, strides, options);
}

Tensors new_results(const Call& call, const Shapes& shapes, bool save) {
  Tensors results{call.new_steps(shapes.output), at::empty_symint(shapes.state, call.wide())};
  if (save) std::ranges::move(family_of(call.cell).new_saved(call, shapes), std::back_inserter(results));
  return results;
}

bool gives(const Call& call, int64_t wanted, size_t index) {
  if (index == call.inputs.size()) return call.weight.defined() && (wanted >> index & 1) != 0;
  return (wanted >> index & 1) != 0 || !family_of(call.cell).skips_gradients();
}

Tensors new_gradients(const Call& call, const Shapes& shapes, int64_t wanted) {
  const auto nothing = [&] { return at::empty({0}, call.wide()); };
  Tensors grads;
  for (const Tensor& input : call.inputs) {
    grads.push_back(
        gives(call, wanted, grads.size())
            ? new_sequence(input.sym_size(0), input.sym_size(1), input.sym_size(2), call.batch_first, input.options())
            : nothing());
  }
  c10::SymInt biased = 0;
  for (const Tensor& bias : call.biases) biased += bias.sym_size(0);
  const bool of_weight = gives(call, wanted, grads.size());
  grads.push_back(at::empty_symint({biased}, call.wide()));
  grads.push_back(of_weight ? at::empty_symint(call.weight.sym_sizes(), call.weight.options()) : nothing());
  grads.push_back(at::empty_symint(shapes.state, call.wide()));
  return grads;
}

// With no step or no state, the state passes through and all else is zero.
void pass_through(const Tensors& results, const Tensor& state, const Tensor& from) {
  for (const Tensor& result : results) result.zero_();
  if (from.defined()) state.copy_(from);
}

Call with_named_algorithm(Call call, const Tensor& state) {
  const Family& family = family_of(call.cell);
  if (call.algorithm == "auto" && !family.takes_auto()) call.algorithm = family.choose(call.main(), state.size(-1));
  return call;
}

Tensors forward(ELMAN_CALL_PARAMETERS, bool save) {
  const Call call = ELMAN_CALL;
  const Running running(call.main());
  const Family& family = family_of(cell);
  const Shapes shapes = family.shapes(call);
  Tensors results = new_results(call, shapes, save);
  const Forward pass{shapes.split(call.inputs), results[0], results[1], {results.begin() + 2, results.end()}};
  if (pass.y.numel() == 0 || pass.h_n.numel() == 0) {
    pass_through(results, pass.h_n, call.h0);
  } else {
    family.forward(with_named_algorithm(call, pass.h_n), pass);
  }
  return results;
}

Tensors backward(ELMAN_CALL_PARAMETERS, at::TensorList saved, const OptionalTensor& grad_y,
                 const OptionalTensor& grad_h_n, int64_t wanted) {
  const Call call = ELMAN_CALL;
  const Running running(call.main());
  const Family& family = family_of(cell);
  const Shapes shapes = family.shapes(call);
  Tensors grads = new_gradients(call, shapes, wanted);

  const size_t count = call.inputs.size();
  const auto if_given = [&](size_t bit, const Tensor& grad) { return gives(call, wanted, bit) ? grad : Tensor(); };
  Tensors grad_inputs;
  for (size_t i = 0; i < count; ++i) grad_inputs.push_back(if_given(i, grads[i]));
  Backward pass{shapes.split(call.inputs),
                saved.vec(),
                or_undefined(grad_y),
                or_undefined(grad_h_n),
                shapes.split(grad_inputs),
                grads[count],
                if_given(count, grads[count + 1]),
                grads[count + 2]};
  if (!pass.grad_y.defined()) {
    pass.grad_y = at::zeros_symint({shapes.output}, call.main().options())
                      .expand_symint({call.main().sym_size(0), call.main().sym_size(1), shapes.output});
  }
  if (pass.grad_y.numel() == 0 || pass.grad_h0.numel() == 0) {
    pass_through(grads, pass.grad_h0, pass.grad_h_n);
  } else {
    family.backward(with_named_algorithm(call, pass.grad_h0), pass);
  }
  return grads;
}

Tensors forward_meta(ELMAN_CALL_PARAMETERS, bool save) {
  const Call call = ELMAN_CALL;
  return new_results(call, family_of(cell).shapes(call), save);
}

Tensors backward_meta(ELMAN_CALL_PARAMETERS, at::TensorList /*saved*/, const OptionalTensor& /*grad_y*/,
                      const OptionalTensor& /*grad_h_n*/, int64_t wanted) {
  const Call call = ELMAN_CALL;
  return new_gradients(call, family_of(cell).shapes(call), wanted);
}

template <auto& kLike, class... Rest>
Tensors call_private(const char* name, const Call& of, const Rest&... rest) {
  return call<kLike>(name, of.cell, of.inputs_and_biases(), std::ssize(of.biases), or_none(of.weight), or_none(of.h0),
                     or_none(of.lengths), or_none(of.reset), of.reverse, of.self_gate, of.batch_first, of.scale,
                     of.algorithm, rest...);
}

}  // namespace

Tensors Call::inputs_and_biases() const {
  Tensors tensors = inputs;
  tensors.insert(tensors.end(), biases.begin(), biases.end());
  return tensors;
}

Tensor Call::new_steps(const c10::SymInt& width) const {
  return new_sequence(main().sym_size(0), main().sym_size(1), width, batch_first, main().options());
}

kernels::Bias Call::bias(size_t index) const {
  if (index >= biases.size()) return {};
  return {view_of(biases[index]), biases[index].scalar_type() != main().scalar_type()};
}

Tensors Shapes::split(const Tensors& tensors) const {
  if (tensors.size() == inputs.size()) return tensors;
  return tensors[0].defined() ? tensors[0].split_with_sizes_symint(inputs, 2) : Tensors(inputs.size());
}

void Family::check_weight(const Arguments& arguments, const Named& weight, const c10::SymInt& width) const {
  arguments.expect(weight, {width, width}, arguments.type());
}

const Family& family_of(std::string_view cell) {
  static const auto kFamilies = [] {
    std::vector<std::unique_ptr<Family>> families;
    for (const CellRow& row : cell_rows()) {
      families.push_back(std::visit([&](auto kernel) { return make_family(row, kernel); }, row.kernel));
    }
    return families;
  }();
  return *kFamilies[&row_of(cell) - cell_rows().data()];
}

Result recur(const Call& call) {
  Tensors results = call_forward(call, /*save=*/false);
  return {std::move(results[0]), std::move(results[1])};
}

Tensors call_forward(const Call& call, bool save) { return call_private<forward>("elman::_forward", call, save); }

Tensors call_backward(const Call& call, at::TensorList saved, const Tensor& grad_y, const Tensor& grad_h_n,
                      int64_t wanted) {
  return call_private<backward>("elman::_backward", call, saved, or_none(grad_y), or_none(grad_h_n), wanted);
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  const std::string shared =
      "str cell, Tensor[] tensors, int biases, Tensor? weight, Tensor? h0, Tensor? lengths, Tensor? reset, "
      "bool reverse, bool self_gate, bool batch_first, float scale, str algorithm";
  library.def(("_forward(" + shared + ", bool save) -> Tensor[]").c_str(), {at::Tag::pt2_compliant_tag});
  library.def(
      ("_backward(" + shared + ", Tensor[] saved, Tensor? grad_y, Tensor? grad_h_n, int wanted) -> Tensor[]").c_str(),
      {at::Tag::pt2_compliant_tag});
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("_forward", key, TORCH_FN(forward));
    library.impl("_backward", key, TORCH_FN(backward));
  }
  library.impl("_forward", c10::DispatchKey::Meta, TORCH_FN(forward_meta));
  library.impl("_backward", c10::DispatchKey::Meta, TORCH_FN(backward_meta));
}

}  // namespace elman::ops
