// S5: two real matrix products around the complex scan.
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_complex.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "arguments.h"
#include "complex_pairs.h"
#include "discretize.h"
#include "dispatch.h"
#include "projection.h"
#include "scan/discretize.h"

namespace elman::ops {
namespace {

Tensor new_elements(const Tensor& lambda, const Tensor& dt, const Tensor& like) {
  return at::empty_symint({dt.sym_size(0), dt.sym_size(1), lambda.sym_size(0)}, like.options());
}

void run_discretize(kernels::Discretize job, const Tensor& lambda, const Tensor& dt) {
  if (dt.numel() == 0 || lambda.numel() == 0) return;
  const c10::DeviceGuard device(dt.device());
  job.dtype = dtype_of(dt);
  job.steps = dt.size(0);
  job.sequences = dt.size(1);
  job.channels = lambda.size(0);
  job.lambda = view_of(lambda);
  job.dt = view_of(dt);
  submit(job, context_for(dt.device()));
}

template <bool kMeta>
Tensors discretize_kernel(const Tensor& lambda, const Tensor& dt) {
  const Tensor keep = new_elements(lambda, dt, lambda), leak = new_elements(lambda, dt, lambda);
  const Tensor gain = new_elements(lambda, dt, lambda);
  if constexpr (!kMeta) {
    kernels::Discretize job;
    job.keep = view_of(keep);
    job.leak = view_of(leak);
    job.gain = view_of(gain);
    run_discretize(job, lambda, dt);
  }
  return {keep, leak, gain};
}

template <bool kMeta>
Tensors discretize_backward_kernel(const Tensor& lambda, const Tensor& dt, const Tensor& grad_keep,
                                   const Tensor& grad_gain) {
  const Tensor grad_lambda = new_elements(lambda, dt, lambda), grad_dt = new_elements(lambda, dt, dt);
  if constexpr (!kMeta) {
    kernels::Discretize job;
    job.backward = true;
    job.keep = view_of(grad_keep);
    job.gain = view_of(grad_gain);
    job.grad_lambda = view_of(grad_lambda);
    job.grad_dt = view_of(grad_dt);
    run_discretize(job, lambda, dt);
  }
  return {grad_lambda, grad_dt};
}

// [..., P] complex as [..., 2 P] real, and back from a fresh tensor of three dimensions.
Tensor as_pairs(const Tensor& complex) { return without_gaps(pairs_of(complex)).flatten(-2); }
Tensor as_complex(const Tensor& pairs, const c10::SymInt& size) {
  // Not tracked as a view: PyTorch's fake tensors can only rebuild a complex view of a base that ends in a pair.
  return at::view_as_complex(
      without_gaps(at::_unsafe_view_symint(pairs, {pairs.sym_size(0), pairs.sym_size(1), size, 2})));
}

Result s5(const Tensor& u, const Tensor& Lambda, const Tensor& B, const Tensor& C, const Tensor& D, const Tensor& dt,
          const OptionalTensor& h0, const OptionalTensor& lengths, const OptionalTensor& reset, bool reverse,
          std::string_view algorithm) {
  const Arguments arguments("s5", {"u", u});
  const at::ScalarType real = state_type(u.scalar_type()), complex = c10::toComplexType(real);
  const c10::SymInt features = u.sym_size(2), size = arguments.rows({"Lambda", Lambda}, 1);
  arguments.expect({"Lambda", Lambda}, {size}, {complex});
  arguments.expect({"B", B}, {size, features}, {complex});
  arguments.expect({"C", C}, {features, size}, {complex});
  arguments.expect({"D", D}, {features}, {u.scalar_type(), real});
  const bool per_step = dt.dim() == 3;
  if (per_step) {
    arguments.expect_broadcast({"dt", dt}, size, {real});
  } else {
    arguments.expect({"dt", dt}, {size}, {real});
  }
  Call call = arguments.call("s5", {h0, lengths, reset, reverse, algorithm}, {size}, complex);

  // float16 lacks the range for B dt, and for the states that it gives.
  const at::ScalarType operand = u.scalar_type() == at::kHalf ? real : u.scalar_type();
  const Tensor input = without_padding(call, in_memory_order(call, u), arguments.steps());
  const Tensors held = discretize(Lambda, per_step ? without_padding(call, in_memory_order(call, dt), arguments.steps())
                                                   : dt.view_symint({1, 1, size}));
  const Tensor &keep = held[0], &leak = held[1], &gain = held[2];

  const Tensor into_state = as_pairs(per_step ? B.t() : B.t().mul(gain[0])).t();
  Tensor added = as_complex(linear_by_row(input.to(operand), into_state.to(operand)).to(real), size);
  if (per_step) added = added.mul(gain);

  call.inputs = {in_memory_order(call, keep), in_memory_order(call, leak), in_memory_order(call, added)};
  const auto [states, h_n] = recur(call);

  const Tensor from_state = at::stack(readout_factors(pairs_of(C)), -1).flatten(-2);
  const Tensor read = linear_by_row(as_pairs(in_memory_order(call, states)).to(operand), from_state.to(operand));
  const Tensor y = at::addcmul(read, input, D.to(operand)).to(u.scalar_type());
  return {in_memory_order(call, without_padding(call, y, arguments.steps())), h_n};
}

}  // namespace

Tensors discretize(const Tensor& lambda, const Tensor& dt) {
  return call<discretize>("elman::_discretize", lambda, dt);
}

Tensors discretize_backward(const Tensor& lambda, const Tensor& dt, const Tensor& grad_keep, const Tensor& grad_gain) {
  return call<discretize_backward>("elman::_discretize_backward", lambda, dt, grad_keep, grad_gain);
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  library.def("_discretize(Tensor Lambda, Tensor dt) -> Tensor[]", {at::Tag::pt2_compliant_tag});
  library.def("_discretize_backward(Tensor Lambda, Tensor dt, Tensor grad_keep, Tensor grad_gain) -> Tensor[]",
              {at::Tag::pt2_compliant_tag});
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("_discretize", key, TORCH_FN(discretize_kernel<false>));
    library.impl("_discretize_backward", key, TORCH_FN(discretize_backward_kernel<false>));
  }
  library.impl("_discretize", c10::DispatchKey::Meta, TORCH_FN(discretize_kernel<true>));
  library.impl("_discretize_backward", c10::DispatchKey::Meta, TORCH_FN(discretize_backward_kernel<true>));
  library.impl("s5", c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(s5));
}

}  // namespace elman::ops
