#include "streams/state_table.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>

#include "model/description.h"
#include "model/network.h"
#include "streams/cuda_graphs.h"
#include "streams/native_rounds.h"

namespace elman::detail {
namespace {

// Larger batches are bound by arithmetic and not by launches, and padding them to a power of two would only cost.
constexpr int64_t kLargestGraph = 1024;

struct Stepped {
  at::Tensor y;
  at::Tensor witnesses;
};

// A single step of a fixed number of streams, from pinned inputs to pinned outputs, as one launch.
struct CapturedStep {
  std::function<void()> replay;
  at::Tensor streams;
  at::Tensor x;
  Stepped out;
};

std::span<const float> span_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

class DeviceTable final : public StateTable {
 public:
  DeviceTable(std::shared_ptr<const Network> network, int64_t streams, [[maybe_unused]] const StreamOptions& options)
      : network_(std::move(network)),
        is_stock_(!stock_architecture(network_->info()).empty()),
        spare_(streams),
        states_(at::zeros({streams + 1, network_->info().state_size}, network_->floats())) {
    if (network_->cpu_step() != nullptr) {
      native_.emplace(*network_, states_.mutable_data_ptr<float>(), checks_states());
    }
    if (network_->gpu_step() != nullptr) {
      stepper_ = network_->gpu_step()->stepper(states_);
    }
#ifdef ELMAN_WITH_CUDA
    if (options.cuda_graphs && network_->device().is_cuda() && !network_->is_random()) {
      graphs_ = CudaGraphs::create(network_->device());
    }
#endif
    wait();
  }

  [[nodiscard]] bool takes_lengths() const override { return network_->takes_lengths(); }

  RoundResult advance(const Round& round) override {
    was_native_ = native_ && native_->suits(round);
    if (was_native_) {
      return native_->advance(round);
    }
    const c10::DeviceGuard on_device(network_->device());
    const int64_t batch = std::ssize(round.streams);
    if (round.steps == 1 && steps_natively(batch)) {
      const auto [y, witnesses] = stepper_->launch(round.streams, round.tokens, round.features);
      before_ = stepper_->before();
      wait();
      return {y, witnesses, checks_states() ? 1 : 0};
    }
    const Stepped& out = graphs_ && round.steps == 1 && batch <= kLargestGraph ? replay(round) : run(round);
    wait();
    return {span_of(out.y), span_of(out.witnesses), out.witnesses.size(1)};
  }

  void undo(int64_t index, int64_t stream) override {
    if (was_native_) {
      return native_->undo(index, stream);
    }
    const c10::InferenceMode inference;
    states_[stream].copy_(before_[index]);
    wait();
  }

  [[nodiscard]] std::function<void(size_t)> snapshot(const std::vector<int64_t>& streams) override {
    const at::Tensor saved = states_.index_select(0, network_->upload(streams, {std::ssize(streams)}));
    return [this, streams, saved](size_t i) {
      states_[streams[i]].copy_(saved[static_cast<int64_t>(i)]);
      wait();
    };
  }

  [[nodiscard]] std::vector<float> read(int64_t stream) const override {
    const at::Tensor state = states_[stream].cpu();
    const std::span<const float> values = span_of(state);
    return {values.begin(), values.end()};
  }

  void write(int64_t stream, const std::vector<float>& state) override {
    states_[stream].copy_(network_->upload(state, {std::ssize(state)}));
    wait();
  }

  void warm_up() override {
    if (native_) {
      return;  // loading has run it
    }
    const c10::DeviceGuard on_device(network_->device());
    if (stepper_) {
      // CUDA loads each kernel at its first launch, and the fewest and the most streams take different ones.
      step_the_spare_row(1);
      step_the_spare_row(std::min(spare_, native::GpuStepper::kMostStreams));
    }
    if (!steps_natively(spare_) && (!graphs_ || spare_ > kLargestGraph)) {
      launch(at::full({spare_}, spare_, network_->floats().dtype(at::kLong)), network_->example_input(spare_, 1), {});
    }
    // Largest first, so that the smaller graphs fit in the memory that the pool already has.
    for (int64_t batch = graph_size(std::min(spare_, kLargestGraph)); graphs_ && batch > 0 && !steps_natively(batch);
         batch = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(batch))) / 2) {
      CapturedStep& captured = captured_step(batch);
      captured.streams.fill_(spare_);
      captured.replay();  // the first launch uploads the graph
    }
    wait();
  }

 private:
  [[nodiscard]] bool takes_tokens() const { return network_->info().input == InputKind::kTokens; }

  [[nodiscard]] bool steps_natively(int64_t batch) const {
    return stepper_ && batch <= native::GpuStepper::kMostStreams;
  }

  void step_the_spare_row(int64_t batch) {
    const std::vector<int64_t> tokens(takes_tokens() ? batch : 0);
    stepper_->launch(std::vector(batch, spare_), tokens, std::vector<float>(batch * network_->info().features));
    wait();
  }

  // Every method ends with this, so the next call may come from a thread with another current stream.
  void wait() const { network_->wait(); }

  // The whole step on the device, from the states `before`. The table changes last, once `deliver` has started the
  // copies to the host, so that a failure leaves it as it was.
  template <class Deliver>
  void step(const at::Tensor& streams, const at::Tensor& x, const at::Tensor& before, const at::Tensor& lengths,
            Deliver deliver) {
    // A user's own module may write to the state that it is given, and undo() needs it.
    const auto [y, after] = network_->forward(x, is_stock_ ? before : before.clone(), lengths);
    deliver(Stepped{y.to(at::kFloat).contiguous(), witnesses_of(after)});
    states_.index_copy_(0, streams, after);
  }

  // Elman's language models have bounded inputs, and a NaN in their state shows in their logits. The check would add a
  // kernel and a copy to each token.
  [[nodiscard]] bool checks_states() const { return !is_stock_ || !takes_tokens(); }

  [[nodiscard]] at::Tensor witnesses_of(const at::Tensor& states) const {
    if (!checks_states()) {
      return states.narrow(1, 0, 0);
    }
    return states.is_cpu() ? states.contiguous() : at::linalg_vector_norm(states, INFINITY, 1, /*keepdim=*/true);
  }

  [[nodiscard]] static at::Tensor pinned(at::IntArrayRef shape, at::ScalarType type) {
    return at::empty(shape, at::dtype(type).pinned_memory(true));
  }

  // A step without a graph. From the GPU, a non-blocking copy lands in pinned memory.
  const Stepped& launch(const at::Tensor& streams, const at::Tensor& x, const at::Tensor& lengths) {
    const c10::InferenceMode inference;
    const auto to_host = [](const at::Tensor& it) {
      return it.to(at::Device(at::kCPU), it.scalar_type(), /*non_blocking=*/true);
    };
    before_.reset();
    before_ = states_.index_select(0, streams);
    step(streams, x, before_, lengths, [&](const Stepped& out) { latest_ = {to_host(out.y), to_host(out.witnesses)}; });
    return latest_;
  }

  const Stepped& run(const Round& round) {
    const int64_t batch = std::ssize(round.streams);
    const at::Tensor x = takes_tokens()
                             ? network_->upload(round.tokens, {batch, round.steps})
                             : network_->upload(round.features, {batch, round.steps, network_->info().features});
    const at::Tensor lengths = round.lengths.empty() ? at::Tensor() : network_->upload(round.lengths, {batch});
    return launch(network_->upload(round.streams, {batch}), x, lengths);
  }

  [[nodiscard]] int64_t graph_size(int64_t batch) const {
    return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(batch))), spare_);
  }

  const Stepped& replay(const Round& round) {
    CapturedStep& captured = captured_step(graph_size(std::ssize(round.streams)));
    auto* const streams = captured.streams.mutable_data_ptr<int64_t>();
    std::fill(std::copy(round.streams.begin(), round.streams.end(), streams), streams + captured.streams.numel(),
              spare_);
    // The padding keeps the inputs of earlier steps, which were valid.
    if (takes_tokens()) {
      std::copy(round.tokens.begin(), round.tokens.end(), captured.x.mutable_data_ptr<int64_t>());
    } else {
      std::copy(round.features.begin(), round.features.end(), captured.x.mutable_data_ptr<float>());
    }
    captured.replay();
    before_ = graphs_before_;
    return captured.out;
  }

  CapturedStep& captured_step(int64_t batch) {
    if (const auto found = captured_.find(batch); found != captured_.end()) {
      return found->second;
    }
    CapturedStep captured = {
        .replay = {},
        .streams = pinned({batch}, at::kLong).fill_(spare_),
        .x = network_->example_input(batch, 1).cpu().pin_memory(),
        .out = {pinned({batch, 1, network_->info().outputs}, at::kFloat),
                pinned({batch, checks_states() ? 1 : 0}, at::kFloat)},
    };
    if (!graphs_before_.defined()) {
      graphs_before_ = at::empty({std::min(spare_, kLargestGraph), states_.size(1)}, states_.options());
    }
    const auto work = [&] {
      const c10::InferenceMode inference;
      const auto to_device = [&](const at::Tensor& it) {
        return it.to(network_->device(), it.scalar_type(), /*non_blocking=*/true);
      };
      const at::Tensor streams = to_device(captured.streams);
      at::Tensor before = graphs_before_.narrow(0, 0, batch);
      at::index_select_out(before, states_, 0, streams);
      step(streams, to_device(captured.x), before, {}, [&](const Stepped& out) {
        captured.out.y.copy_(out.y, /*non_blocking=*/true);
        captured.out.witnesses.copy_(out.witnesses, /*non_blocking=*/true);
      });
    };
    try {
      captured.replay = graphs_->capture(work);
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) {
        throw;
      }
      fail(network_->path(), "a step cannot be captured as a CUDA graph (turn graphs off with --no-cuda-graphs, or ",
           "StreamOptions::cuda_graphs): ", cause_of(error));
    }
    return captured_.emplace(batch, std::move(captured)).first->second;
  }

  std::shared_ptr<const Network> network_;
  bool is_stock_;      // one of Elman's own models, unchanged
  int64_t spare_;      // the number of streams, and so the index of a further row, which padding reads and writes
  at::Tensor states_;  // [streams + 1, state_size]; graphs hold its address
  at::Tensor before_;  // the states that the last round started from, a row for each of its streams
  at::Tensor graphs_before_;  // where every graph leaves those
  Stepped latest_;
  std::optional<NativeRounds> native_;           // on the CPU
  bool was_native_ = false;                      // whether it took the last round
  std::unique_ptr<native::GpuStepper> stepper_;  // on a GPU
  std::unique_ptr<CudaGraphs> graphs_;           // it must outlive the captured steps
  std::map<int64_t, CapturedStep> captured_;
};

}  // namespace

std::unique_ptr<StateTable> StateTable::create(const Model& model, int64_t streams, const StreamOptions& options) {
  return std::make_unique<DeviceTable>(Network::of(model), streams, options);
}

}  // namespace elman::detail
