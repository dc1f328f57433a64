// A .pt2 package: a model that AOTInductor compiled for one device and type.

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <mutex>

#include "files/file.h"
#include "files/format_1.h"
#include "files/hash.h"
#include "model/description.h"
#include "model/network.h"

namespace elman::detail {
namespace {

using torch::inductor::AOTIModelPackageLoader;

constexpr const char* kModelName = "model";

class CompiledNetwork final : public Network {
 public:
  // Only the single-threaded runner can be captured in a CUDA graph, so the lock is ours.
  CompiledNetwork(const fs::path& path, const ModelInfo& info)
      : Network(path, info.device),
        conversion_(conversion_of(info)),
        loader_(path.string(), kModelName, /*run_single_threaded=*/true, /*num_runners=*/1, device_.index()) {
    info_ = info;
    info_.why_not_native = "it is compiled already";
  }

  [[nodiscard]] Result forward(const at::Tensor& x, const at::Tensor& state, const at::Tensor& lengths) const override {
    const c10::DeviceGuard on_device(device_);
    if (conversion_ == Conversion::kNone) {
      const int64_t batch = x.size(0);
      const int64_t steps = x.size(1);
      return run(x, state,
                 {lengths.defined() ? lengths : at::full({batch}, steps, floats().dtype(at::kLong)),
                  at::zeros({batch, steps}, floats().dtype(at::kBool))});
    }
    if (conversion_ == Conversion::kSequences || x.size(1) == 1) {
      return run(x, state);
    }
    std::vector<at::Tensor> outputs;
    Result latest = {{}, state};
    for (const at::Tensor& step : x.split(1, 1)) {
      latest = run(step, latest.state);
      outputs.push_back(latest.y);
    }
    return {at::cat(outputs, 1), latest.state};
  }

  [[nodiscard]] bool takes_lengths() const override { return conversion_ == Conversion::kNone; }

 private:
  // Elman's own models also take `masks`: the lengths and the resets.
  [[nodiscard]] Result run(const at::Tensor& x, const at::Tensor& state, at::TensorList masks = {}) const {
    // Compiled code assumes the strides that it was traced with.
    std::vector<at::Tensor> inputs = {x.contiguous(), state.contiguous()};
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    const std::lock_guard lock(mutex_);
    const std::vector<at::Tensor> outputs = loader_.run(inputs);
    return {outputs.at(0), outputs.at(1).to(at::kFloat)};
  }

  Conversion conversion_;
  mutable std::mutex mutex_;
  mutable AOTIModelPackageLoader loader_;
};

}  // namespace

std::shared_ptr<const Network> load_compiled(const fs::path& path, const ModelOptions& options) {
  // In PyTorch 2.11 the loader parses into one static JSON object, so two threads could get each other's metadata.
  static std::mutex loader_mutex;
  const std::lock_guard lock(loader_mutex);
  const auto metadata = AOTIModelPackageLoader::load_metadata_from_package(path.string(), kModelName);
  if (!metadata.contains(kDescriptionName)) {
    fail(path, "this .pt2 has no ", kDescriptionName, " in its metadata; write it with elman.export");
  }
  ModelInfo info;
  info.compiled = true;
  read_description(metadata.at(kDescriptionName), path, info);
  const MappedFile file(path);
  info.fingerprint = Hash().add(file.bytes()).hex();
  info.weights_fingerprint = format_1::Hash().add(file.bytes()).hex();

  const std::string built_for = cat("this .pt2 was compiled for ", info.dtype, " on ", info.device);
  const std::string device = resolve_device(options.device);
  const bool cpu_by_default = options.device == "auto" && info.device == "cpu";
  if (!cpu_by_default && !device.starts_with(info.device)) {
    fail(path, built_for, ", not for ", device, "; use the model's .pt");
  }
  if (options.dtype != "auto" && options.dtype != info.dtype) {
    fail(path, built_for, ", not for ", options.dtype, "; use the model's .pt");
  }
  info.device = cpu_by_default ? "cpu" : device;
  return std::make_shared<CompiledNetwork>(path, info);
}

}  // namespace elman::detail
