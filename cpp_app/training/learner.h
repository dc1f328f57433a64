// Everything of training that lives in tensors: the weights, AdamW, the carried state, and the best weights so far.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/batcher.h"
#include "elman/training.h"
#include "files/archive.h"

namespace elman::detail {

struct StepResult {
  double loss = 0;       // NaN if all targets of the batch are missing; such a step changes no weight
  double grad_norm = 0;  // before clipping
  bool skipped = false;
};

class Learner {
 public:
  // `features` is the width that the data has, for a module that does not say what it takes; or 0.
  static std::unique_ptr<Learner> create(const fs::path& model, const ModelOptions& options, const Recipe& recipe,
                                         int64_t features);
  virtual ~Learner() = default;

  // Its dtype is that of the arithmetic.
  [[nodiscard]] virtual const ModelInfo& info() const = 0;

  // The fingerprint of the model from which the run that wrote this model's file started; empty if none did.
  [[nodiscard]] virtual const std::string& trained_from() const = 0;

  // True if the model has buffers for means and deviations, and they still hold 0 and 1.
  [[nodiscard]] virtual bool lacks_statistics() const = 0;
  // `kind` is "input" or "target".
  virtual void set_statistics(const std::string& kind, const Moments& moments) = 0;

  // Puts a prepared folder's rules into the description of the best model. False if the model has no description.
  virtual bool set_table(const nlohmann::ordered_json& rules) = 0;

  // Throws at once if not even the outputs of one pass of this many steps fit in memory. A real step would first fill
  // the machine, which can take minutes.
  virtual void check_memory(int64_t steps) const = 0;

  // Queues one optimiser step and does not wait for it. A step that meets a non-finite value changes no weight.
  virtual void step(Task task, const Batch& batch, double learning_rate, uint64_t seed) = 0;
  // Waits, and returns the results of the steps queued since the last call.
  virtual std::vector<StepResult> collect() = 0;

  // Until the first keep_as_best(), the best weights are those of the model's file.
  enum class Weights { kLatest, kBest };
  virtual std::optional<Score> validate(Weights weights, Batcher& batches,
                                        const std::function<bool()>& should_stop) = 0;
  virtual void keep_as_best() = 0;
  // A model file with the best weights, on the CPU, marked as trained from `origin`.
  [[nodiscard]] virtual std::string best_model(const std::string& origin) = 0;

  // All tensors, whose bytes are valid while `use` runs. Throws if one is not finite.
  virtual void export_tensors(const std::function<void(std::vector<ArchivedTensor>)>& use) const = 0;
  // False, with nothing changed, if its tensors do not fit this model.
  [[nodiscard]] virtual bool import_tensors(const Archive& archive) = 0;
};

}  // namespace elman::detail
