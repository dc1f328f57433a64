#include "native/gpu_step.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "bridge.h"
#include "native/stages.h"

namespace elman::native {
namespace {

using at::Tensor;

static_assert(GpuStepper::kMostStreams == kernels::ModelStep::kMostStreams);

// The kernel reads its features from pinned memory, and writes its results there, so a step needs no copy.
class StagedStepper final : public GpuStepper {
 public:
  StagedStepper(const StagedModel& model, int64_t outputs, const Tensor& states)
      : kernel_(model.kernel), job_(model.job), outputs_(outputs), states_(states) {
    const int64_t streams = std::min(states.size(0), kMostStreams);
    job_.streams = static_cast<int>(streams);
    const auto on_host = [&](int64_t width) {
      return hold(at::empty({streams, width}, at::dtype(at::kFloat).pinned_memory(true))).mutable_data_ptr<float>();
    };
    const auto empty_mailboxes = [&] {
      return hold(at::full({job_.mailbox_bytes()}, 0xFF, states.options().dtype(at::kByte))).mutable_data_ptr();
    };
    before_ = at::empty({streams, job_.state_size}, states.options());
    job_.features = features_ = on_host(job_.feature_count);
    job_.outputs = on_host(outputs);
    job_.witnesses = on_host(1);
    job_.states = states.mutable_data_ptr<float>();
    job_.before = before_.mutable_data_ptr<float>();
    job_.kept = hold(at::empty({streams, 2, job_.kept_units}, states.options())).mutable_data_ptr<float>();
    job_.mailboxes = empty_mailboxes(), job_.used_mailboxes = empty_mailboxes();
  }

  Results launch(std::span<const int64_t> rows, std::span<const int64_t> tokens,
                 std::span<const float> features) override {
    TORCH_INTERNAL_ASSERT(std::ssize(rows) <= before_.size(0));
    job_.streams = static_cast<int>(rows.size());
    std::ranges::copy(rows, job_.rows.item);
    std::ranges::copy(tokens, job_.token_or_dt.item);
    std::ranges::copy(features, features_);
    for (int i = 0; job_.timed && i < job_.streams; ++i)
      job_.token_or_dt[i] = features[(i + 1) * job_.feature_count - 1];
    std::fill_n(job_.witnesses, rows.size(), 0);

    ops::check(kernel_(job_, ops::context_for(states_.device())));
    std::swap(job_.mailboxes, job_.used_mailboxes);
    job_.used_bytes = job_.mailbox_bytes();
    return {{job_.outputs, rows.size() * outputs_}, {job_.witnesses, rows.size()}};
  }

  [[nodiscard]] const Tensor& before() const override { return before_; }

 private:
  const Tensor& hold(Tensor tensor) { return held_.emplace_back(std::move(tensor)); }

  kernels::ModelStepKernel kernel_;
  kernels::ModelStep job_;
  int64_t outputs_;
  Tensor states_, before_;
  float* features_;
  std::vector<Tensor> held_;  // what else the job points to
};

class StagedStep final : public GpuStep {
 public:
  StagedStep(const StockModel& model, at::ScalarType precision)
      : staged_(divide_into_stages(model, precision)), outputs_(model.outputs) {}

  [[nodiscard]] std::unique_ptr<GpuStepper> stepper(const Tensor& states) const override {
    return std::make_unique<StagedStepper>(staged_, outputs_, states);
  }

 private:
  StagedModel staged_;
  int64_t outputs_;
};

}  // namespace

std::unique_ptr<const GpuStep> make_gpu_step(const StockModel& model, at::ScalarType precision) {
  return std::make_unique<StagedStep>(model, precision);
}

}  // namespace elman::native
