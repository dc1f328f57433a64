// The Autograd kernel of _layer_forward. Where its gradients must themselves be differentiable, or come in batches,
// backward computes the layer again in PyTorch's ops, and differentiates that.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <algorithm>

#include "dense_layer.h"
#include "tracking.h"

namespace elman::ops {
namespace {

using torch::autograd::AutogradContext;

// One direction's y and last states. Every tensor of the call is wide.
Tensors direction_in_torch(const LayerCall& call, int64_t direction) {
  const int64_t steps = call.x.size(0);
  const bool reverse = call.reverse != (direction == 1);
  const Tensor zeros = at::zeros({call.x.size(1), call.parameters[1].size(1)}, call.x.options());
  Tensors states, outputs(steps);
  for (const Tensor& first : call.states) states.push_back(first.defined() ? first[direction] : zeros);

  const Tensors inputs = call.x.unbind();
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = reverse ? steps - 1 - i : i;
    const Tensor live = call.lengths.defined() ? call.lengths.gt(t).unsqueeze(1) : Tensor();
    const auto if_live = [&](const Tensor& a, const Tensor& b) { return live.defined() ? at::where(live, a, b) : a; };
    // A reset cuts between steps t - 1 and t.
    const auto cross_cut = [&] {
      if (!call.reset.defined()) return;
      for (Tensor& state : states) state = if_live(at::where(call.reset[t].unsqueeze(1), zeros, state), state);
    };
    if (!reverse) cross_cut();
    const Tensors stepped = call.row.torch_step(inputs[t], states, call.parameters_of(direction));
    outputs[t] = if_live(stepped[0], zeros);
    std::ranges::transform(stepped, states, states.begin(), if_live);
    if (reverse) cross_cut();
  }
  states.insert(states.begin(), steps > 0 ? at::stack(outputs) : zeros.expand({0, -1, -1}));
  return states;
}

// The gradient of each operand that `needs` one, by way of direction_in_torch().
template <class Needs>
Tensors gradients_in_torch(LayerCall call, const Tensors& incoming, const Needs& needs) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode tracking(true);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

  // Aliases, so that autograd stops at each operand even where one was computed from another.
  Tensors sources;
  const auto replace = [&](Tensor& operand) {
    if (!operand.defined()) return;
    const Tensor alias = operand.alias();
    sources.push_back(needs(sources.size()) ? alias : Tensor());
    operand = alias.to(state_type(alias.scalar_type()));
  };
  replace(call.x);
  std::ranges::for_each(call.parameters, replace);
  std::ranges::for_each(call.states, replace);

  std::vector<Tensors> by_result(incoming.size());
  for (int64_t direction = 0; direction < call.directions; ++direction) {
    const Tensors results = direction_in_torch(call, direction);
    for (size_t i = 0; i < results.size(); ++i) by_result[i].push_back(results[i]);
  }
  Tensors outputs, grad_outputs;
  for (size_t i = 0; i < incoming.size(); ++i) {
    const Tensor output = i == 0 ? at::cat(by_result[i], 2) : at::stack(by_result[i]);
    if (!incoming[i].defined() || !output.requires_grad()) continue;
    outputs.push_back(output.to(incoming[i].scalar_type()));
    grad_outputs.push_back(incoming[i]);
  }
  if (outputs.empty()) return Tensors(sources.size());
  const SparseList wanted = SparseList::of(sources);
  const Tensors grads = torch::autograd::grad(outputs, wanted.defined, grad_outputs, /*retain_graph=*/create_graph,
                                              create_graph, /*allow_unused=*/true);
  return SparseList::expand(grads, wanted.places, sources.size());
}

template <class Needs>
Tensors gradients_by_kernel(const LayerCall& call, at::TensorList saved, const Tensors& incoming, const Needs& needs) {
  const size_t each = call.parameters_of(0).size();
  int64_t wanted = needs(0) ? 1 << kGradX : 0;
  for (size_t i = 0; i < call.parameters.size(); ++i) wanted |= int64_t{needs(1 + i)} << (kGradInputWeights + i % each);
  // A tracer must not record an op that changes its arguments without saying so.
  const bool consume = !torch::autograd::get_current_graph_task_keep_graph() && !at::areAnyTensorSubclassLike(saved);
  const BelowAutograd below_autograd;
  const Tensors all = call_layer_backward(call, saved, incoming, wanted, consume);

  Tensors grads(1);
  if (needs(0)) {
    const Tensor like = call.batch_first ? call.x.transpose(0, 1) : call.x;
    const Tensor grad = all[kGradX].view_symint(like.sym_sizes());
    grads[0] = call.batch_first ? grad.transpose(0, 1) : grad;
  }
  for (size_t i = 0; i < call.parameters.size(); ++i) {
    grads.push_back(needs(1 + i) ? all[kGradInputWeights + i % each][static_cast<int64_t>(i / each)] : Tensor());
  }
  for (size_t i = 0; i < call.states.size(); ++i) {
    if (call.states[i].defined()) grads.push_back(all[kGradStates + i]);
  }
  return grads;
}

bool is_batched(const Tensor& tensor) {
  return tensor.defined() &&
         tensor.key_set().has_any(c10::DispatchKeySet({c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched}));
}

struct DenseLayer : torch::autograd::Function<DenseLayer> {
  static Tensors forward(AutogradContext* context, at::TensorList operands, const LayerCall& call) {
    const BelowAutograd below_autograd;
    Tensors results = call_layer_forward(call, /*save=*/true);
    const Tensors saved(results.begin() + 1 + std::ssize(call.states), results.end());

    Tensors kept{call.lengths, call.reset};
    kept.insert(kept.end(), operands.begin(), operands.end());
    kept.insert(kept.end(), saved.begin(), saved.end());
    context->save_for_backward(std::move(kept));
    context->mark_non_differentiable(saved);
    context->set_materialize_grads(false);
    context->saved_data = {{"cell", call.row.name},
                           {"operands", std::ssize(operands)},
                           {"given_states", SparseList::of(call.states).places},
                           {"directions", call.directions},
                           {"reverse", call.reverse},
                           {"batch_first", call.batch_first},
                           {"precision", static_cast<int64_t>(call.precision)},
                           {"algorithm", call.algorithm}};
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_results) {
    auto& data = context->saved_data;
    const Tensors kept = context->get_saved_variables();
    const at::TensorList operands = at::TensorList(kept).slice(2, data["operands"].toInt());
    const LayerCall call =
        layer_call(data["cell"].toStringView(), operands, data["given_states"].toInt(), data["directions"].toInt(),
                   or_none(kept[0]), or_none(kept[1]), data["reverse"].toBool(), data["batch_first"].toBool(),
                   data["precision"].toInt(), data["algorithm"].toStringView());
    const Tensors incoming(grad_results.begin(), grad_results.begin() + 1 + std::ssize(call.states));
    const auto needs = [&](size_t operand) { return context->needs_input_grad(operand); };

    Tensors grads;
    if (std::ranges::any_of(incoming, &Tensor::defined)) {
      grads = at::GradMode::is_enabled() || std::ranges::any_of(incoming, is_batched)
                  ? gradients_in_torch(call, incoming, needs)
                  : gradients_by_kernel(call, at::TensorList(kept).slice(2 + operands.size()), incoming, needs);
    }
    grads.resize(operands.size() + 1);  // the last is for `call`
    return grads;
  }
};

Tensors layer_forward_autograd(ELMAN_LAYER_PARAMETERS, bool save) {
  const LayerCall call = ELMAN_LAYER_CALL;
  if (!any_tracked(operands)) {
    const BelowAutograd below_autograd;
    return call_layer_forward(call, save);
  }
  Tensors results = DenseLayer::apply(operands, call);
  if (!save) results.resize(1 + call.states.size());
  return results;
}

}  // namespace

TORCH_LIBRARY_IMPL(elman, Autograd, library) { library.impl("_layer_forward", TORCH_FN(layer_forward_autograd)); }

}  // namespace elman::ops
