// E63.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>

#include "arguments.h"
#include "nonlinear_delta/jobs.h"
#include "projection/thin.h"

namespace elman::ops {
namespace {

// Whether it is one step of so few sequences that each may read the matrix for itself.
bool is_small_step(const Tensor& x, int64_t hidden_size) {
  constexpr int64_t kMostSequences = 16, kMostProducts = 1 << 23;
  if (x.size(0) != 1 || hidden_size == 0 || hidden_size % kernels::kPlainRowMultiple != 0) return false;
  return x.size(1) <= kernels::clamp(kMostProducts / hidden_size / hidden_size, 1, x.is_cuda() ? kMostSequences : 4);
}

void run_step(const Call& call, kernels::DeltaSweep sweep) {
  const Tensor h0 = call.h0.defined() ? aligned(call.h0) : Tensor(), matrix = aligned(call.weight);
  sweep.carry_in = view_of(h0);
  submit(kernels::DeltaStep{sweep, matrix.const_data_ptr()}, context_for(matrix.device()));
}

void run_stepwise(const kernels::DeltaSweep& sweep, const Tensor& matrix, const kernels::Context& context) {
  const Tensor message = at::empty({1, sweep.walk.sequences, sweep.channels}, matrix.options());
  Tensor product = at::empty(message.sizes(), matrix.options().dtype(state_type(matrix.scalar_type())));
  // The CPU multiplies in the state's type, so the matrix is widened once.
  const Tensor transposed = (matrix.is_cuda() ? matrix : matrix.to(product.dtype())).t().unsqueeze(0);
  kernels::DeltaRound job{sweep, 0, view_of(product), view_of(message)};
  for (; job.round <= sweep.walk.steps; ++job.round) {
    if (job.round > 0) multiply_into(product, message, transposed);
    submit(job, context);
  }
}

void run_persistent(const kernels::DeltaSweep& sweep, const Tensor& matrix, const kernels::Context& context) {
  TORCH_CHECK(matrix.scalar_type() != at::kDouble,
              "elman::e63: algorithm 'persistent' needs float32, float16 or bfloat16 on the GPU, but got float64");
  if (sweep.channels <= kernels::DeltaNarrow::kMostChannels) {
    const Tensor transposed = aligned(matrix.t());
    check(kernels::run_on_gpu(kernels::DeltaNarrow{sweep, transposed.const_data_ptr()}, context));
    return;
  }

  const auto tiling = kernels::tile_delta(sweep.dtype, sweep.walk.sequences, sweep.channels, context.gpu);
  TORCH_CHECK(tiling,
              "elman::e63: algorithm 'persistent' keeps W_h on chip, and this GPU has too little room for hidden size ",
              sweep.channels, " in ", c10::getDtypeNames(matrix.scalar_type()).first);

  const int64_t missing = kernels::round_up(sweep.channels, 8) - sweep.channels;
  const Tensor padded = aligned(missing > 0 ? at::constant_pad_nd(matrix, {0, missing}) : matrix);
  const Tensor mailboxes = at::empty({tiling->mailbox_bytes()}, matrix.options().dtype(at::kByte));
  check(kernels::run_on_gpu(
      kernels::DeltaPersistent{sweep, *tiling, padded.const_data_ptr(), mailboxes.mutable_data_ptr()}, context));
}

// Each message is multiplied by `matrix`.
void run_rounds(const Call& call, const kernels::DeltaSweep& sweep, const Tensor& matrix) {
  const kernels::Context context = context_for(matrix.device());
  if (call.algorithm == "stepwise") {
    run_stepwise(sweep, matrix, context);
  } else if (matrix.is_cuda()) {
    run_persistent(sweep, matrix, context);
  } else {
    const Tensor wide = matrix.to(state_type(matrix.scalar_type()));
    check(kernels::run_on_cpu(kernels::DeltaOnThreads{sweep, view_of(wide.unsqueeze(1))}, context));
  }
}

kernels::DeltaSweep describe(const Call& call, const Tensor& gate, const Tensors& saved) {
  kernels::DeltaSweep sweep;
  sweep.dtype = dtype_of(gate);
  sweep.walk = call.walk();
  sweep.channels = gate.size(2);
  sweep.self_gate = call.self_gate;
  sweep.gate = call.steps_of(gate);
  sweep.gate_bias = call.bias(0);
  if (!saved.empty()) {
    sweep.previous = call.steps_of(saved[0]);
    sweep.argument = call.steps_of(saved[1]);
  }
  TORCH_CHECK(sweep.walk.steps <= sweep.kMostSteps, "elman::e63: one call takes at most ", sweep.kMostSteps,
              " steps, but got ", sweep.walk.steps);
  return sweep;
}

class NonlinearDelta : public Family {
 public:
  [[nodiscard]] std::array<std::string_view, 2> algorithms() const override { return {"persistent", "stepwise"}; }

  [[nodiscard]] std::string_view choose(const Tensor& x, int64_t hidden_size) const override {
    bool persistent = false;
    if (x.is_cuda()) {
      const auto tiling = kernels::tile_delta(dtype_of(x), x.size(1), hidden_size, context_for(x.device()).gpu);
      constexpr double kStepwiseMicroseconds = 16;                             // mostly to launch its two kernels
      const bool narrow = hidden_size <= kernels::DeltaNarrow::kMostChannels;  // that kernel wins at any batch size
      persistent =
          tiling && (narrow || tiling->step_microseconds() <= kStepwiseMicroseconds) && !is_small_step(x, hidden_size);
    } else {
      // Rearranging the matrix takes as long as a few steps, and pays while it fits the cache.
      persistent = x.size(0) >= 16 && hidden_size <= 1024;
    }
    return persistent ? "persistent" : "stepwise";
  }

  [[nodiscard]] Shapes shapes(const Call& call) const override {
    const c10::SymInt width = call.weight.sym_size(0);
    return {width, {width, width}, {call.main().sym_size(1), width}};
  }

  [[nodiscard]] Tensors new_saved(const Call& call, const Shapes& shapes) const override {
    return {call.new_steps(shapes.output), call.new_steps(shapes.output)};
  }

  void forward(const Call& call, const Forward& tensors) const override {
    kernels::DeltaSweep sweep = describe(call, tensors.inputs[0], tensors.saved);
    sweep.carry_in = view_of(call.h0);
    sweep.carry_out = view_of(tensors.h_n);
    sweep.value = call.steps_of(tensors.inputs[1]);
    sweep.value_bias = call.bias(1);
    sweep.y = call.steps_of(tensors.y);
    if (call.algorithm == "stepwise" && is_small_step(tensors.y, sweep.channels)) {
      run_step(call, sweep);
    } else {
      run_rounds(call, sweep, call.weight);
    }
  }

  void backward(const Call& call, const Backward& tensors) const override {
    kernels::DeltaSweep sweep = describe(call, tensors.inputs[0], tensors.saved);
    const Tensor sums = at::empty({2, sweep.walk.sequences, sweep.channels}, call.wide());
    sweep.backward = true;
    sweep.carry_in = view_of(tensors.grad_h_n);
    sweep.carry_out = view_of(tensors.grad_h0);
    sweep.grad_y = call.steps_of(tensors.grad_y);
    sweep.grad_gate = call.steps_of(tensors.grad_inputs[0]);
    sweep.grad_value = call.steps_of(tensors.grad_inputs[1]);
    sweep.grad_sums = view_of(sums);
    run_rounds(call, sweep, call.weight.t());

    if (!call.biases.empty()) {
      Tensor grad_bias = tensors.grad_bias.view({2, sweep.channels});
      at::sum_out(grad_bias, sums, 1);
    }
    if (Tensor grad_weight = tensors.grad_weight; grad_weight.defined()) {
      const auto as_rows = [&](const Tensor& steps) { return in_memory_order(call, steps).flatten(0, 1); };
      at::mm_out(grad_weight, as_rows(tensors.grad_inputs[1]).t(), as_rows(tensors.saved[0]));
    }
  }
};

}  // namespace

const Family* find_nonlinear_delta(std::string_view cell) {
  static const NonlinearDelta kFamily;
  return cell == "e63" ? &kFamily : nullptr;
}

}  // namespace elman::ops
