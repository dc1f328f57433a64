#include "accelerate/route.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>

#include <algorithm>

#include "elman/ops.h"

namespace elman::ops {
namespace {

using at::Tensor;

int64_t size_or_zero(const Tensor& tensor, int64_t dim) {
  return tensor.defined() && dim < tensor.dim() && !tensor.is_nested() ? tensor.sym_size(dim).maybe_as_int().value_or(0)
                                                                       : 0;
}

template <class Test>
bool any_tensor(const AtenCall& aten, Test test) {
  const auto holds = [&](const Tensor& tensor) { return tensor.defined() && test(tensor); };
  return holds(aten.x) || std::ranges::any_of(aten.states, holds) || std::ranges::any_of(aten.params, holds);
}

bool is_on(c10::DispatchKey key) { return c10::impl::tls_is_dispatch_key_included(key); }

// A cell op checks its own shapes, or broadcasts. We take only those that need neither.
bool has_exact_cell_shapes(const AtenCall& aten, const CallSummary& call) {
  const auto is_state = [&](const Tensor& state) { return state.sizes().equals({call.batch, call.hidden_size}); };
  const auto is_bias = [&](const Tensor& bias) { return bias.sizes().equals({aten.params[0].size(0)}); };
  return aten.x.dim() == 2 && std::ranges::all_of(aten.states, is_state) &&
         size_or_zero(aten.params[0], 1) == call.input_size && size_or_zero(aten.params[1], 1) == call.hidden_size &&
         aten.params.size() != 3 && std::ranges::all_of(aten.params.slice(2), is_bias);
}

// Why our kernels cannot take the call, or null.
const char* obstacle(const AtenCall& aten, const CallSummary& call) {
  if (is_on(c10::DispatchKey::FuncTorchDynamicLayerBackMode)) return "a torch.func transform is active";
  if (is_on(c10::DispatchKey::Tracer)) return "it is being traced";
  if (c10::impl::dispatch_mode_enabled()) return "a dispatch mode is active, as in torch.export";
  if (call.device != at::kCPU && call.device != at::kCUDA) return "we have no kernel for this device";
  const auto is_special = [](const Tensor& t) {
    return at::isTensorSubclassLike(t) || t.layout() != at::kStrided || t.is_nested();
  };
  if (any_tensor(aten, is_special)) return "a tensor is a subclass, or is not dense";
  if (any_tensor(aten, [](const Tensor& t) { return t._fw_grad(/*level=*/0).defined(); })) {
    return "a tensor has a forward-mode derivative";
  }
  if (call.type != at::kFloat && call.type != at::kDouble && call.type != at::kHalf && call.type != at::kBFloat16) {
    return "we have no kernel for this type";
  }
  if (aten.cell_op && !has_exact_cell_shapes(aten, call)) return "the shapes are not those of a cell";
  if (aten.x.numel() == 0) return "the input is empty";
  return nullptr;
}

}  // namespace

CallSummary describe(const AtenCall& aten) {
  const Tensor& x = aten.x;
  CallSummary call{.cell = aten.cell,
                   .cell_op = aten.cell_op,
                   .packed = aten.batch_sizes.defined(),
                   .bidirectional = aten.bidirectional,
                   .layers = aten.layers,
                   .type = x.scalar_type(),
                   .device = x.device().type()};
  call.gradients = at::GradMode::is_enabled() && any_tensor(aten, [](const Tensor& t) { return t.requires_grad(); });
  const bool may_autocast = (x.is_cpu() || x.is_cuda()) && x.is_floating_point() && call.type != at::kDouble;
  if (may_autocast && at::autocast::is_autocast_enabled(call.device)) {
    call.type = at::autocast::get_autocast_dtype(call.device);
  }

  const int64_t last = aten.cell_op ? 1 : 2;  // the last dimension of a state
  const int64_t output_size = size_or_zero(aten.states.front(), last);
  call.hidden_size = size_or_zero(aten.states.back(), last);
  call.proj_size = output_size == call.hidden_size ? 0 : output_size;
  call.batch = size_or_zero(aten.states.front(), last - 1);
  call.input_size = size_or_zero(x, call.packed ? 1 : last);
  call.steps = aten.cell_op ? 1 : size_or_zero(call.packed ? aten.batch_sizes : x, aten.batch_first ? 1 : 0);
  if (aten.cell_op) call.batch = size_or_zero(x, 0);
  return call;
}

Route choose_route(const AtenCall& aten, const CallSummary& call, bool whatever_the_speed) {
  if (const char* reason = obstacle(aten, call)) return {false, reason};

  std::string algorithm;
  try {
    const at::NoGradGuard no_grad;
    const Tensor like = aten.x.as_strided({call.steps, call.batch, 1}, {0, 0, 0});
    algorithm = chosen_algorithm(call.cell, like, call.hidden_size + call.proj_size);
  } catch (const c10::Error& error) {  // the GPU is too old, or this build has no GPU kernels
    return {false, error.msg()};
  }
  if (!whatever_the_speed && pytorch_is_quicker(call, algorithm)) return {false, "it is quicker at this shape"};
  return {true, std::move(algorithm)};
}

}  // namespace elman::ops
