// The streams' states on the model's device, and the batched step over them. One thread at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "elman/streams.h"

namespace elman::detail {

// One call of the model.
struct Round {
  std::vector<int64_t> streams;
  std::vector<int64_t> lengths;  // empty if every stream takes all steps
  int64_t steps = 0;
  std::vector<int64_t> tokens;  // [streams, steps], or
  std::vector<float> features;  // [streams, steps, F]
};

// Views of host memory, valid until the next call.
struct RoundResult {
  std::span<const float> values;  // [streams, steps, outputs]
  // [streams, witness_size]: all finite just where the stream's new state is. It is empty where the outputs tell as
  // much.
  std::span<const float> witnesses;
  int64_t witness_size = 0;
};

// Whether no value is NaN or above the largest float, and none is below `lowest`. It compiles to SIMD.
inline bool all_finite(std::span<const float> values, float lowest = std::numeric_limits<float>::lowest()) {
  int outside = 0;
  for (const float value : values) {
    outside |= static_cast<int>(!(value >= lowest)) | static_cast<int>(value > std::numeric_limits<float>::max());
  }
  return outside == 0;
}

// A logit of minus infinity bans its token or class.
inline bool valid_outputs(std::span<const float> values, const ModelInfo& info) {
  const bool logits = info.task == Task::kLanguage || info.task == Task::kClassification;
  return logits ? all_finite(values, -std::numeric_limits<float>::infinity()) : all_finite(values);
}

class StateTable {
 public:
  static std::unique_ptr<StateTable> create(const Model& model, int64_t streams, const StreamOptions& options);
  virtual ~StateTable() = default;

  [[nodiscard]] virtual bool takes_lengths() const = 0;
  // If it throws, no state has changed.
  virtual RoundResult advance(const Round& round) = 0;
  // Gives a stream of the last round, at this index of its list, the state that it had before.
  virtual void undo(int64_t index, int64_t stream) = 0;

  // Copies the states of these streams, and returns a function that puts back the one at an index of the list.
  [[nodiscard]] virtual std::function<void(size_t)> snapshot(const std::vector<int64_t>& streams) = 0;

  [[nodiscard]] virtual std::vector<float> read(int64_t stream) const = 0;
  virtual void write(int64_t stream, const std::vector<float>& state) = 0;
  virtual void warm_up() = 0;
};

}  // namespace elman::detail
