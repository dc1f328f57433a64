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

  // Normalisation statistics, and S5's and E63m's constants, lose too much in 16 bits. They do not decay either.
  [[nodiscard]] bool stays_float32() const;
};

class ScriptNetwork final : public Network {
 public:
  // Loads in evaluation mode, and checks with one small call that the module keeps the contract.
  ScriptNetwork(const fs::path& path, const ModelOptions& options);
  ~ScriptNetwork() override;

  [[nodiscard]] Result forward(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const override;
  [[nodiscard]] bool takes_lengths() const override { return takes_lengths_; }

  // The module's own parameters and buffers. A tied one is listed once.
  [[nodiscard]] const std::vector<NamedTensor>& tensors() const { return tensors_; }
  // Undefined if there is no such tensor.
  [[nodiscard]] at::Tensor find(const std::string& name) const;

  void set_training(bool training);

  // The extra files of the archive, by name. serialize() writes them back.
  std::unordered_map<std::string, std::string>& extra_files() { return extra_files_; }
  [[nodiscard]] std::string serialize() const;

 private:
  void load();
  void check_signature();
  void collect_tensors();
  void cast(at::ScalarType type);
  void discover_input(int64_t features, at::ScalarType type);
  void probe();
  [[nodiscard]] Result call(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const;

  std::unique_ptr<torch::jit::Module> module_;
  std::unique_ptr<torch::jit::Function> forward_;        // if the module has recurrent layers of PyTorch's
  std::unique_ptr<torch::jit::Function> quick_forward_;  // on the CPU only
  std::unordered_map<std::string, std::string> extra_files_;
  std::vector<NamedTensor> tensors_;
  bool takes_lengths_ = false;
  // Elman's models take float32 whatever their weights hold. A user's module, cast to 16 bits, may not.
  at::ScalarType feature_type_ = at::kFloat;
  at::ScalarType state_type_ = at::kFloat;
};

}  // namespace elman::detail
