// A TorchScript model: one of Elman's, or a user's own module.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/network.h"

namespace torch::jit {
struct Function;
struct Module;
}  // namespace torch::jit

namespace elman::detail {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
  bool is_parameter = false;
  // SequenceModel's statistics, and S5's and E63m's constants, lose too much in 16 bits. They do not decay either.
  bool stays_float32 = false;
};

class ScriptNetwork final : public Network {
 public:
  // Loads in evaluation mode, and checks with a few small calls that the module keeps the contract.
  ScriptNetwork(const fs::path& path, const ModelOptions& options);
  ScriptNetwork(const ScriptNetwork&) = default;  // copies share the module

  // If the kind of input was only guessed, and the module takes features of this width, takes those from now on.
  void prefer_features(int64_t features);

  // Gives it a native step, or else says in info() why it has none. The weights must not change afterwards.
  void make_native_step();

  [[nodiscard]] Result forward(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const override;
  [[nodiscard]] bool takes_lengths() const override { return has_lengths_argument_ && honours_lengths_; }
  [[nodiscard]] bool is_random() const override { return is_random_; }

  // The module's own parameters and buffers. A tied one is listed once.
  [[nodiscard]] const std::vector<NamedTensor>& tensors() const { return tensors_; }
  // One of SequenceModel's means and deviations. Undefined for any other model.
  [[nodiscard]] at::Tensor statistic(const std::string& name) const;
  // What is wrong with the first parameter that is not finite, or buffer that is NaN; empty if there is none.
  [[nodiscard]] std::string find_non_finite() const;

  void set_training(bool training);

  // The extra files of the archive, by name. serialize() writes them back.
  std::unordered_map<std::string, std::string>& extra_files() { return extra_files_; }
  [[nodiscard]] std::string serialize() const;

 private:
  std::string load();
  void check_signature();
  void collect_tensors();
  void cast(at::ScalarType type);
  void discover_input(int64_t features);
  [[nodiscard]] bool try_input(int64_t features, std::string& cause);
  void probe(int64_t batch, int64_t steps);
  void check_behaviour();
  [[nodiscard]] std::string obstacle_to_native_step() const;
  [[nodiscard]] std::shared_ptr<const native::GpuStep> make_gpu_step();
  [[nodiscard]] Result call(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const;

  std::shared_ptr<torch::jit::Module> module_;
  std::shared_ptr<torch::jit::Function> forward_;  // if the module has recurrent layers of PyTorch's
  std::unordered_map<std::string, std::string> extra_files_;
  std::vector<NamedTensor> tensors_;
  bool wants_native_step_;
  bool has_lengths_argument_ = false;
  bool honours_lengths_ = true;
  bool input_was_guessed_ = false;
  bool is_quantized_ = false;
  bool is_random_ = false;
  bool keeps_streams_apart_ = true;  // as far as the trials could tell
  bool autocasts_ = false;
  // Elman's models take float32 whatever their weights hold. A user's module, cast to 16 bits, may not.
  at::ScalarType feature_type_ = at::kFloat;
  at::ScalarType state_type_ = at::kFloat;
};

}  // namespace elman::detail
