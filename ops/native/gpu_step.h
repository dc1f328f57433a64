// The single step of one of Elman's own models on a GPU, as one launch (kernels/native/model_step.h). It is not
// recorded: it follows from the model's description and weights.
//
// The runtime uses this header. It is not installed.
#pragma once

#include <map>
#include <string>

#include "native/step.h"

#pragma GCC visibility push(default)
namespace elman::native {

// A LanguageModel or a SequenceModel, as its constructor made it.
struct StockModel {
  std::string cell;
  bool self_gate = true, positive = false;  // for the cells that have these options
  int64_t features = 0;                     // 0 for tokens
  int64_t outputs = 0, state_size = 0;
  bool timed = false, regression = false, residual = false;
  std::map<std::string, at::Tensor> tensors{};  // parameters and buffers, by the names of its state_dict
};

// Takes steps on one table of states. One thread at a time.
class GpuStepper {
 public:
  static constexpr int64_t kMostStreams = 112;

  // In host memory, and valid from the end of the launch until the next one.
  struct Results {
    std::span<const float> y;          // [streams, outputs]
    std::span<const float> witnesses;  // [streams]: finite just where the stream's new state is
  };

  virtual ~GpuStepper() = default;

  // Replaces these rows of the table, on the current stream. Give tokens or features, whichever the model takes. The
  // last launch must have ended.
  virtual Results launch(std::span<const int64_t> rows, std::span<const int64_t> tokens,
                         std::span<const float> features) = 0;

  // The states that the last launch started from, in the order of its rows.
  [[nodiscard]] virtual const at::Tensor& before() const = 0;
};

// The packed weights. Any number of threads may share it.
class GpuStep {
 public:
  virtual ~GpuStep() = default;

  // `states` is float32 [streams, state_size], and contiguous. The stepper must not outlive this.
  [[nodiscard]] virtual std::unique_ptr<GpuStepper> stepper(const at::Tensor& states) const = 0;
};

// Weights and messages are in `precision`, and all else in float32. Throws Unsupported.
std::unique_ptr<const GpuStep> make_gpu_step(const StockModel& model, at::ScalarType precision);

}  // namespace elman::native
#pragma GCC visibility pop
