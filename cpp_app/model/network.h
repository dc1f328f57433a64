// A model file in memory, behind one calling convention.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "elman/model.h"
#include "files/errors.h"
#include "native/gpu_step.h"

namespace elman::detail {

class Network {
 public:
  struct Result {
    at::Tensor y;      // [B, T, outputs], in the type that the model chose
    at::Tensor state;  // [B, state_size], float32
  };

  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  static const std::shared_ptr<const Network>& of(const Model& model) { return model.network_; }
  static std::shared_ptr<const Network>& of(Model& model) { return model.network_; }

  // x is int64 [B, T] or float32 [B, T, features]. `lengths` is undefined, or int64 [B] if takes_lengths().
  [[nodiscard]] virtual Result forward(const at::Tensor& x, const at::Tensor& state,
                                       const at::Tensor& lengths) const = 0;
  [[nodiscard]] virtual bool takes_lengths() const = 0;
  [[nodiscard]] virtual bool is_random() const { return false; }
  // The native step on the CPU, and on a GPU. Both are null if info().why_not_native says why.
  [[nodiscard]] const native::Step* cpu_step() const { return cpu_step_.get(); }
  [[nodiscard]] const native::GpuStep* gpu_step() const { return gpu_step_.get(); }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const ModelInfo& info() const { return info_; }
  [[nodiscard]] at::Device device() const { return device_; }
  [[nodiscard]] at::TensorOptions floats() const { return at::device(device_).dtype(at::kFloat); }

  // A valid input of any size.
  [[nodiscard]] at::Tensor example_input(int64_t batch, int64_t steps) const;

  // For all that this thread has queued on the device.
  void wait() const;

  // Starts copying host values to the device and does not wait. On the CPU the result is a view of `values`.
  template <class T>
  [[nodiscard]] at::Tensor upload(const std::vector<T>& values, at::IntArrayRef shape) const {
    return upload(values.data(), c10::CppTypeToScalarType<T>::value, shape);
  }

 protected:
  Network(fs::path path, const std::string& device) : path_(std::move(path)), device_(device) { info_.device = device; }
  Network(const Network&) = default;

  fs::path path_;
  at::Device device_;
  ModelInfo info_;
  std::shared_ptr<const native::Step> cpu_step_;
  std::shared_ptr<const native::GpuStep> gpu_step_;

 private:
  [[nodiscard]] at::Tensor upload(const void* values, at::ScalarType type, at::IntArrayRef shape) const;
};

// Of a tensor on the CPU.
inline std::string_view bytes_in(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

// "float32", "bfloat16" or "float16".
at::ScalarType scalar_type(const std::string& dtype);

// Adds a warning if "auto" has passed over a GPU.
void explain_device(const ModelOptions& options, ModelInfo& info);

enum class FileKind { kScript, kCompiled };

// Throws if the file is no model, or is damaged.
FileKind kind_of_file(const fs::path& path);

std::shared_ptr<const Network> load_compiled(const fs::path& path, const ModelOptions& options);

}  // namespace elman::detail
