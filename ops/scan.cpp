// The cells that are scans.
#include <ATen/ops/empty.h>
#include <ATen/ops/sum.h>

#include "recurrence.h"
#include "scan/jobs.h"

namespace elman::ops {
namespace {

using kernels::ScanCell;

class Scan : public Family {
 public:
  Scan(ScanCell cell, int64_t inputs) : cell_(cell), inputs_(inputs) {}

  [[nodiscard]] std::array<std::string_view, 2> algorithms() const override { return {"sequential", "parallel"}; }
  [[nodiscard]] bool skips_gradients() const override { return true; }

  [[nodiscard]] std::string_view choose(const Tensor& x, int64_t hidden_size) const override {
    const int64_t columns = x.size(1) * kernels::ceil_div(hidden_size, kernels::ScanPlan::kColumnChannels);
    const bool parallel = x.is_cuda() && kernels::wants_parallel_scan(x.size(0), columns, context_for(x.device()).gpu);
    return parallel ? "parallel" : "sequential";
  }

  [[nodiscard]] Shapes shapes(const Call& call) const override {
    const c10::SymInt width = call.inputs.size() == 1 ? call.main().sym_size(2) / inputs_ : call.main().sym_size(2);
    return {width, std::vector(inputs_, width), {call.main().sym_size(1), width}};
  }

  [[nodiscard]] Tensors new_saved(const Call& call, const Shapes& shapes) const override {
    return {at::empty_symint(
        {checkpoints_for(call.main().sym_size(0), kernels::kScanChunk), shapes.state[0], shapes.output}, call.wide())};
  }

  void forward(const Call& call, const Forward& tensors) const override {
    const kernels::Context context = context_for(tensors.y.device());
    kernels::Scan job = describe(call, tensors.inputs, /*backward=*/false, context);
    job.carry_in = view_of(call.h0);
    job.carry_out = view_of(tensors.h_n);
    if (!tensors.saved.empty()) job.checkpoints = view_of(tensors.saved[0]);
    job.y = call.steps_of(tensors.y);
    if (job.batch.steps == 1) {
      submit(kernels::ScanStep{job}, context);
    } else {
      launch(call, job, context);
    }
  }

  void backward(const Call& call, const Backward& tensors) const override {
    const kernels::Context context = context_for(tensors.grad_y.device());
    kernels::Scan job = describe(call, tensors.inputs, /*backward=*/true, context);
    job.carry_in = view_of(tensors.grad_h_n);
    job.carry_out = view_of(tensors.grad_h0);
    job.checkpoints = view_of(tensors.saved[0]);
    job.y = call.steps_of(tensors.grad_y);
    for (int64_t k = 1; k < inputs_; ++k) job.grads[k] = call.steps_of(tensors.grad_inputs[k]);

    // Only the first input may be broadcast. If it is the same at all steps, the kernel sums its gradient over time.
    const Tensor& grad_first = tensors.grad_inputs[0];
    const bool broadcast = grad_first.defined() && grad_first.sizes() != tensors.grad_y.sizes();
    const bool constant = broadcast && grad_first.size(0) == 1;
    const Tensor each_step =
        broadcast && !constant ? at::empty(tensors.grad_y.sizes(), grad_first.options()) : Tensor();
    job.grads[0] = call.steps_of(broadcast ? each_step : grad_first);
    Tensor sums;
    if (constant || !call.biases.empty()) {
      sums = at::empty({job.parts(), inputs_, job.batch.sequences, job.channels}, call.wide());
      job.grad_sums = view_of(sums.flatten(0, 1));
    }
    launch(call, job, context);

    if (broadcast) grad_first.copy_((constant ? sums.select(1, 0) : each_step).sum_to_size(grad_first.sizes()));
    if (!call.biases.empty()) {
      Tensor grad_bias = tensors.grad_bias.view({inputs_, job.channels});
      at::sum_out(grad_bias, sums, at::IntArrayRef{0, 2});
    }
  }

 private:
  [[nodiscard]] kernels::Scan describe(const Call& call, const Tensors& inputs, bool backward,
                                       const kernels::Context& context) const {
    kernels::Scan job;
    job.cell = cell_;
    job.dtype = dtype_of(inputs.back());
    job.first_dtype = dtype_of(inputs.front());
    job.batch = call.batch();
    job.channels = inputs.back().size(2);
    job.backward = backward;
    job.self_gate = call.self_gate;
    TORCH_CHECK(job.batch.steps <= kernels::Scan::kMostSteps, "elman: a scan takes at most ", kernels::Scan::kMostSteps,
                " steps in one call, but got ", job.batch.steps);
    for (int64_t k = 0; k < inputs_; ++k) {
      job.inputs[k] = call.steps_of(inputs[k]);
      job.biases[k] = call.bias(k);
    }
    if (context.target == kernels::Target::kCuda) job.plan = plan_scan(job, call.algorithm == "parallel", context.gpu);
    return job;
  }

  static void launch(const Call& call, kernels::Scan job, const kernels::Context& context) {
    Tensor aggregates, ring;
    if (const int64_t bytes = job.ring_bytes(); bytes > 0) {
      ring = at::empty({bytes}, call.wide().dtype(at::kByte));
      job.ring = ring.mutable_data_ptr();
    }
    if (const int64_t rows = job.aggregate_rows(); rows > 0) {
      aggregates = at::empty({rows, job.batch.sequences, job.channels}, call.wide());
      job.aggregates = view_of(aggregates);
    }
    submit(job, context);
  }

  ScanCell cell_;
  int64_t inputs_;
};

}  // namespace

std::unique_ptr<Family> make_family(const CellRow& row, ScanCell cell) {
  return std::make_unique<Scan>(cell, std::ssize(row.inputs));
}

}  // namespace elman::ops
