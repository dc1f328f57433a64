#include "training/learner.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "model/description.h"
#include "model/script_network.h"
#include "training/adamw.h"
#include "training/scoring.h"

namespace elman::detail {
namespace {

// The extra file by which a checkpoint knows its model after training has overwritten the model's file.
constexpr const char* kTrainedFrom = "elman.trained_from";

ModelOptions float32_on(const std::string& device, ModelOptions options) {
  options.device = device;
  options.dtype = "float32";
  return options;
}

ModelInfo prepare(ScriptNetwork& network, int64_t features, const std::string& dtype) {
  network.prefer_features(features);
  ModelInfo info = network.info();
  const char* automatic = network.device().is_cuda() ? "bfloat16" : "float32";
  info.dtype = dtype == "auto" ? automatic : dtype;
  return info;
}

// Of a contiguous tensor on the CPU. One of any other type, such as a complex one, goes as its bytes.
ArchivedTensor archived_form(const NamedTensor& named) {
  static const std::map<at::ScalarType, const char*> kTypes = {
      {at::kFloat, "F32"}, {at::kInt, "I32"}, {at::kLong, "I64"}, {at::kBool, "BOOL"}};
  const std::string_view bytes = bytes_in(named.tensor);
  const auto type = kTypes.find(named.tensor.scalar_type());
  return type == kTypes.end() ? ArchivedTensor{named.name, "U8", {std::ssize(bytes)}, bytes}
                              : ArchivedTensor{named.name, type->second, named.tensor.sizes().vec(), bytes};
}

class ScriptLearner final : public Learner {
 public:
  ScriptLearner(const fs::path& model, const ModelOptions& options, const Recipe& recipe, int64_t features)
      : network_(model, float32_on(options.device, options)),
        best_(model, float32_on("cpu", options)),
        info_(prepare(network_, features, options.dtype)),
        arithmetic_(scalar_type(info_.dtype)),
        trained_from_(best_.extra_files()[kTrainedFrom]),
        target_std_(network_.statistic("target_std")),
        batch_(recipe.batch),
        optimiser_(network_.floats(), recipe.weight_decay, recipe.clip, arithmetic_ == at::kHalf),
        carried_(at::zeros({recipe.batch * recipe.accumulate, info_.state_size}, network_.floats())) {
    if (!info_.why_not_trainable.empty()) {
      fail(model, "cannot be trained: ", info_.why_not_trainable);
    }
    const at::NoGradGuard no_grad;
    bool trainable = false;
    for (const NamedTensor& named : network_.tensors()) {
      if (named.is_parameter && named.tensor.requires_grad()) {
        if (named.tensor.is_complex()) {
          fail(model, "the parameter ", named.name, " is complex; hold its real and imaginary parts as real tensors");
        }
        optimiser_.add(named, named.tensor.dim() >= 2 && !named.stays_float32);
        trainable = true;
      }
    }
    if (!trainable) {
      fail(model, "the model has no parameter to train");
    }
    check_finite();
    network_.set_training(true);
  }

  [[nodiscard]] const ModelInfo& info() const override { return info_; }
  [[nodiscard]] const std::string& trained_from() const override { return trained_from_; }

  [[nodiscard]] bool lacks_statistics() const override {
    const auto holds = [&](const char* name, int value) {
      const at::Tensor buffer = network_.statistic(name);
      return buffer.defined() && buffer.eq(value).all().item<bool>();
    };
    return holds("input_mean", 0) && holds("input_std", 1) && holds("target_mean", 0) && holds("target_std", 1);
  }

  void set_statistics(const std::string& kind, const Moments& moments) override {
    const at::NoGradGuard no_grad;
    network_.statistic(kind + "_mean").copy_(network_.upload(moments.mean, {std::ssize(moments.mean)}));
    network_.statistic(kind + "_std").copy_(network_.upload(moments.deviation, {std::ssize(moments.deviation)}));
  }

  bool set_table(const nlohmann::ordered_json& rules) override {
    if (info_.metadata.empty()) {
      return false;
    }
    auto description = nlohmann::ordered_json::parse(info_.metadata);
    description["table"] = rules;
    best_.extra_files()[kDescriptionName] = description.dump();
    return true;
  }

  void check_memory(int64_t steps) const override {
    static_cast<void>(at::empty({batch_, steps, info_.outputs}, network_.floats()));  // no page is touched
  }

  void step(Task task, const Batch& host_batch, double learning_rate, uint64_t seed) override {
    seed_dropout(seed);
    const DeviceBatch batch = DeviceBatch::upload(network_, task, host_batch);
    const at::Tensor loss = at::zeros({}, network_.floats());
    const bool learns = host_batch.value_count > 0;
    for (int64_t first = 0; first < host_batch.lanes; first += batch_) {
      const at::AutoGradMode with_grad(learns);
      const DeviceBatch lanes = batch.lanes(first, batch_);
      const at::Tensor state = carried_.narrow(0, first, batch_);
      const Network::Result out = forward_batch(network_, lanes, state, arithmetic_);
      if (learns) {
        const at::Tensor share = summed_loss(out.y, lanes, target_std_).div(host_batch.value_count);
        share.backward(optimiser_.loss_scale());
        loss.add_(share.detach());
      }
      state.copy_(out.state.detach());
    }

    const at::NoGradGuard no_grad;
    const at::Tensor peaks = peak_of(carried_);
    carried_.masked_fill_(overflowed(peaks).unsqueeze(1), 0);
    if (!learns) {
      queued_.push_back(at::stack({loss.add(NAN), loss, loss}));
      return;
    }
    const AdamW::Outcome outcome = optimiser_.step(learning_rate, {peaks, loss.unsqueeze(0)});
    queued_.push_back(at::stack({loss, outcome.grad_norm, outcome.skipped}));
  }

  std::vector<StepResult> collect() override {
    std::vector<StepResult> results;
    if (!queued_.empty()) {
      const at::Tensor table = at::stack(std::exchange(queued_, {})).cpu();
      const auto rows = table.accessor<float, 2>();
      for (int64_t i = 0; i < rows.size(0); ++i) {
        results.push_back({rows[i][0], rows[i][1], rows[i][2] != 0});
      }
    }
    return results;
  }

  std::optional<Score> validate(Weights weights, Batcher& batches, const std::function<bool()>& should_stop) override {
    // The loss keeps the units of this run, even where the best weights come with other statistics.
    const at::Tensor units = target_std_.defined() ? target_std_.clone() : target_std_;
    if (weights == Weights::kBest) {
      swap_with_best();
    }
    network_.set_training(false);
    std::optional<Score> result = score(network_, batches, arithmetic_, units, should_stop);
    network_.set_training(true);
    if (weights == Weights::kBest) {
      swap_with_best();
    }
    return result;
  }

  void keep_as_best() override {
    check_finite();
    const at::NoGradGuard no_grad;
    for (size_t i = 0; i < best_.tensors().size(); ++i) {
      best_.tensors()[i].tensor.copy_(network_.tensors()[i].tensor);
    }
  }

  [[nodiscard]] std::string best_model(const std::string& origin) override {
    best_.extra_files()[kTrainedFrom] = origin;
    return best_.serialize();
  }

  void export_tensors(const std::function<void(std::vector<ArchivedTensor>)>& use) const override {
    check_finite();
    std::vector<NamedTensor> tensors = all_tensors();
    std::vector<ArchivedTensor> archived;
    for (NamedTensor& named : tensors) {
      named.tensor = named.tensor.cpu();
      archived.push_back(archived_form(named));
    }
    use(std::move(archived));
  }

  [[nodiscard]] bool import_tensors(const Archive& archive) override {
    std::vector<NamedTensor> tensors = all_tensors();
    const bool has_names = archive.format_version > 1;
    if (has_names) {
      std::ranges::sort(tensors, {}, &NamedTensor::name);
    }
    const auto fits = [&](const NamedTensor& ours, const ArchivedTensor& theirs) {
      return ours.tensor.nbytes() == theirs.bytes.size() && (!has_names || ours.name == theirs.name);
    };
    if (!std::ranges::equal(tensors, archive.tensors, fits)) {
      return false;
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      const std::string_view bytes = archive.tensors[i].bytes;
      tensors[i].tensor.view(-1).view(at::kByte).copy_(
          at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte));
    }
    return true;
  }

 private:
  // Seeding every step makes the random state a function of the step, on any device.
  void seed_dropout(uint64_t seed) const {
    at::Generator generator = at::globalContext().defaultGenerator(network_.device());
    const std::lock_guard lock(generator.mutex());
    generator.set_current_seed(seed);
  }

  // The names are part of the checkpoint format, and the order of its version 1. All are contiguous.
  [[nodiscard]] std::vector<NamedTensor> all_tensors() const {
    std::vector<NamedTensor> tensors;
    const auto add = [&](const char* prefix, const std::vector<NamedTensor>& group) {
      for (const NamedTensor& named : group) {
        tensors.push_back({prefix + named.name, named.tensor.detach()});
      }
    };
    add("adamw.", optimiser_.state());
    tensors.push_back({"carried_state", carried_});
    add("latest.", network_.tensors());
    add("best.", best_.tensors());
    return tensors;
  }

  // Skipping guards the optimiser's own updates. A module may also write to its buffers, and a rate may be absurd.
  void check_finite() const {
    if (const std::string fault = network_.find_non_finite(); !fault.empty()) {
      fail(network_.path(), fault);
    }
  }

  void swap_with_best() {
    const at::NoGradGuard no_grad;
    for (size_t i = 0; i < best_.tensors().size(); ++i) {
      const at::Tensor best = best_.tensors()[i].tensor.clone();
      best_.tensors()[i].tensor.copy_(network_.tensors()[i].tensor);
      network_.tensors()[i].tensor.copy_(best);
    }
  }

  ScriptNetwork network_;
  ScriptNetwork best_;  // on the CPU, so that its file loads on any machine
  ModelInfo info_;
  at::ScalarType arithmetic_;
  std::string trained_from_;
  at::Tensor target_std_;  // the buffer itself; undefined if the model has none
  int64_t batch_;
  AdamW optimiser_;
  at::Tensor carried_;              // [lanes, state_size]
  std::vector<at::Tensor> queued_;  // the loss, the gradient's norm and whether it was skipped, for each step
};

}  // namespace

std::unique_ptr<Learner> Learner::create(const fs::path& model, const ModelOptions& options, const Recipe& recipe,
                                         int64_t features) {
  check_options(options);
  if (kind_of_file(model) == FileKind::kCompiled) {
    fail(model, "a .pt2 is compiled and only infers; train the model's .pt");
  }
  return std::make_unique<ScriptLearner>(model, options, recipe, features);
}

}  // namespace elman::detail
