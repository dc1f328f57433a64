// The Autograd kernels of the private ops.
#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <functional>

#include "discretize.h"
#include "projection.h"
#include "tracking.h"

namespace elman::ops {
namespace {

using torch::autograd::AutogradContext;

// Inputs, biases, then the weight and h0 if they are there.
Tensors operands_of(const Call& call) {
  Tensors operands = call.inputs_and_biases();
  if (call.weight.defined()) operands.push_back(call.weight);
  if (call.h0.defined()) operands.push_back(call.h0);
  return operands;
}

struct Recurrence : torch::autograd::Function<Recurrence> {
  static Tensors forward(AutogradContext* context, at::TensorList /*operands*/, const Call& call) {
    const BelowAutograd below_autograd;
    Tensors results = call_forward(call, /*save=*/true);

    Tensors kept{call.weight, call.h0, call.lengths, call.reset};
    kept.insert(kept.end(), call.inputs.begin(), call.inputs.end());
    kept.insert(kept.end(), call.biases.begin(), call.biases.end());
    kept.insert(kept.end(), results.begin() + 2, results.end());
    context->save_for_backward(std::move(kept));
    context->mark_non_differentiable({results.begin() + 2, results.end()});
    context->set_materialize_grads(false);
    context->saved_data = {{"cell", call.cell},
                           {"algorithm", call.algorithm},
                           {"inputs", std::ssize(call.inputs)},
                           {"biases", std::ssize(call.biases)},
                           {"reverse", call.reverse},
                           {"self_gate", call.self_gate},
                           {"batch_first", call.batch_first},
                           {"scale", call.scale}};
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_results) {
    auto& data = context->saved_data;
    const int64_t inputs = data["inputs"].toInt(), biases = data["biases"].toInt();
    const Tensors kept = context->get_saved_variables();
    const at::TensorList rest = at::TensorList(kept).slice(4);
    const Call call{.cell = data["cell"].toStringView(),
                    .inputs = rest.slice(0, inputs).vec(),
                    .biases = rest.slice(inputs, biases).vec(),
                    .weight = kept[0],
                    .h0 = kept[1],
                    .lengths = kept[2],
                    .reset = kept[3],
                    .reverse = data["reverse"].toBool(),
                    .self_gate = data["self_gate"].toBool(),
                    .batch_first = data["batch_first"].toBool(),
                    .scale = data["scale"].toDouble(),
                    .algorithm = data["algorithm"].toStringView()};

    int64_t wanted = 0;
    for (int64_t i = 0; i < inputs; ++i) wanted |= int64_t{context->needs_input_grad(i)} << i;
    if (call.weight.defined()) wanted |= int64_t{context->needs_input_grad(inputs + biases)} << inputs;
    const Tensors all = call_backward(call, rest.slice(inputs + biases), grad_results[0], grad_results[1], wanted);

    Tensors grads;
    for (int64_t i = 0; i < inputs; ++i) grads.push_back(context->needs_input_grad(i) ? all[i] : Tensor());
    if (biases > 0) {
      const bool alike =
          std::ranges::all_of(call.biases, [&](const Tensor& b) { return b.dtype() == call.biases[0].dtype(); });
      const Tensor together = alike ? all[inputs].to(call.biases[0].dtype()) : all[inputs];
      std::ranges::move(together.view_symint({biases, call.biases[0].sym_size(0)}).unbind(), std::back_inserter(grads));
    }
    if (call.weight.defined()) grads.push_back((wanted >> inputs) != 0 ? all[inputs + 1] : Tensor());
    if (call.h0.defined()) grads.push_back(all[inputs + 2]);
    grads.emplace_back();  // for `call`
    return grads;
  }
};

Tensors forward_autograd(ELMAN_CALL_PARAMETERS, bool save) {
  const Call call = ELMAN_CALL;
  const Tensors operands = operands_of(call);
  if (!any_tracked(operands)) {
    const BelowAutograd below_autograd;
    return call_forward(call, save);
  }
  Tensors results = Recurrence::apply(at::TensorList(operands), call);
  if (!save) results.resize(2);
  return results;
}

struct Projection : torch::autograd::Function<Projection> {
  static Tensor forward(AutogradContext* context, const Tensor& x, at::TensorList weights) {
    const BelowAutograd below_autograd;
    Tensors kept{x};
    kept.insert(kept.end(), weights.begin(), weights.end());
    context->save_for_backward(std::move(kept));
    return call_project(x, weights);
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_results) {
    const Tensors kept = context->get_saved_variables();
    const at::TensorList weights = at::TensorList(kept).slice(1);
    const Tensor& grad = grad_results[0];
    Tensors grads{context->needs_input_grad(0) ? linear_by_row(grad, at::cat(weights).t()) : Tensor()};
    std::vector<c10::SymInt> sizes;
    for (const Tensor& weight : weights) sizes.push_back(weight.sym_size(0));
    const Tensor of_all = linear_by_row(grad.flatten(0, 1).t().unsqueeze(0), kept[0].flatten(0, 1).t()).squeeze(0);
    std::ranges::move(of_all.split_with_sizes_symint(sizes), std::back_inserter(grads));
    return grads;
  }
};

Tensor project_autograd(const Tensor& x, at::TensorList weights) {
  if (const bool weights_tracked = any_tracked(weights); is_tracked(x) || weights_tracked)
    return Projection::apply(x, weights);
  const BelowAutograd below_autograd;
  return call_project(x, weights);
}

struct Discretization : torch::autograd::Function<Discretization> {
  static Tensors forward(AutogradContext* context, const Tensor& lambda, const Tensor& dt) {
    const BelowAutograd below_autograd;
    Tensors results = discretize(lambda, dt);
    context->save_for_backward({lambda, dt});
    context->mark_non_differentiable({results[1]});
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_results) {
    const Tensors kept = context->get_saved_variables();
    const Tensors grads = discretize_backward(kept[0], kept[1], grad_results[0], grad_results[2]);
    return {grads[0].sum_to_size_symint(kept[0].sym_sizes()), grads[1].sum_to_size_symint(kept[1].sym_sizes())};
  }
};

Tensors discretize_autograd(const Tensor& lambda, const Tensor& dt) {
  if (any_tracked({lambda, dt})) return Discretization::apply(lambda, dt);
  const BelowAutograd below_autograd;
  return discretize(lambda, dt);
}

// Ties gradients to what they were computed from, so that differentiating them raises and does not give zero.
struct FirstDerivative : torch::autograd::Function<FirstDerivative> {
  static Tensors forward(AutogradContext* /*context*/, at::TensorList /*sources*/,
                         const std::function<Tensors()>& compute) {
    return compute();
  }

  static Tensors backward(AutogradContext* /*context*/, const Tensors& /*grads*/) {
    TORCH_CHECK(false, "elman: second derivatives (double backward) are not supported", kUseReferenceMode);
  }
};

void backward_autograd(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Tensors sources;
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (value.isTensorList()) std::ranges::copy_if(value.toTensorVector(), std::back_inserter(sources), is_tracked);
    if (value.isTensor() && is_tracked(value.toTensor())) sources.push_back(value.toTensor());
  }
  const std::function<Tensors()> compute = [&] {
    const BelowAutograd below_autograd;
    op.callBoxed(stack);
    return torch::jit::pop(*stack).toTensorVector();
  };
  Tensors grads = sources.empty() ? compute() : FirstDerivative::apply(at::TensorList(sources), compute);
  stack->emplace_back(std::move(grads));
}

}  // namespace

TORCH_LIBRARY_IMPL(elman, Autograd, library) {
  library.impl("_forward", TORCH_FN(forward_autograd));
  library.impl("_project", TORCH_FN(project_autograd));
  library.impl("_discretize", TORCH_FN(discretize_autograd));
  for (const char* name : {"_backward", "_discretize_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<backward_autograd>());
  }
}

}  // namespace elman::ops
