#include "elman/model.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <caffe2/serialize/crc_alt.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/cuda.h>
#include <torch/version.h>

#ifdef ELMAN_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include <algorithm>
#include <charconv>
#include <optional>

#include "elman/ops.h"
#include "files/file.h"
#include "files/zip.h"
#include "model/description.h"
#include "model/network.h"
#include "model/script_network.h"

namespace elman {
namespace detail {
namespace {

using caffe2::serialize::PyTorchStreamReader;

bool matches(PyTorchStreamReader& archive, const std::string& record, uint32_t checksum) {
  try {
    const auto [data, size] = archive.getRecord(record);
    return crc32_fast(data.get(), size) == checksum;
  } catch (const c10::Error& error) {
    if (is_out_of_memory(error)) {
      throw;
    }
    return false;  // it does not even inflate
  }
}

// The names of the file's records, each of which has passed its checksum.
std::vector<std::string> checked_records(const fs::path& path) {
  const MappedFile file(path);
  if (!file.bytes().starts_with("PK")) {
    fail(path, "not a model file; expected a .pt or .pt2 from elman.export");
  }
  std::optional<PyTorchStreamReader> archive;
  std::vector<std::string> records;
  try {
    records = archive.emplace(path.string()).getAllRecords();
  } catch (const c10::Error&) {
    fail(path, "not a model file, or a truncated one: it does not open as a PyTorch archive");
  }
  const auto checksums = stored_checksums(file.bytes(), path);
  for (const std::string& record : records) {
    if (!checksums.contains(record) || !matches(*archive, record, checksums.at(record))) {
      fail(path, "the file is damaged: ", record, " fails its checksum");
    }
  }
  return records;
}

}  // namespace

at::Tensor Network::example_input(int64_t batch, int64_t steps) const {
  return info_.input == InputKind::kTokens ? at::zeros({batch, steps}, floats().dtype(at::kLong))
                                           : at::ones({batch, steps, info_.features}, floats());
}

at::Tensor Network::upload(const void* values, at::ScalarType type, at::IntArrayRef shape) const {
  at::Tensor view = at::from_blob(const_cast<void*>(values), shape, type);
  // A copy from pageable memory would wait for the GPU to finish its queue.
  return device_.is_cpu() ? view : view.pin_memory().to(device_, type, /*non_blocking=*/true);
}

void Network::wait() const {
  if (!device_.is_cpu()) {
    c10::impl::VirtualGuardImpl(device_.type()).getStream(device_).synchronize();
  }
}

at::ScalarType scalar_type(const std::string& dtype) {
  if (dtype == "bfloat16") {
    return at::kBFloat16;
  }
  return dtype == "float16" ? at::kHalf : at::kFloat;
}

FileKind kind_of_file(const fs::path& path) {
  const std::vector<std::string> records = checked_records(path);
  const auto has = [&](std::string_view name) {
    return std::any_of(records.begin(), records.end(), [&](const std::string& it) { return it.starts_with(name); });
  };
  if (has("constants.pkl")) {
    return FileKind::kScript;
  }
  if (has("data/aotinductor/")) {
    return FileKind::kCompiled;
  }
  fail(path,
       has("data.pkl") ? "not a model file: it comes from torch.save, and holds no TorchScript code"
                       : "not a model file: it holds neither TorchScript nor AOTInductor code",
       "; write it with elman.export");
}

Model preferring_features(const Model& model, int64_t features) {
  const auto* script = dynamic_cast<const ScriptNetwork*>(Network::of(model).get());
  Model fitted = model;
  if (script != nullptr) {
    auto copy = std::make_shared<ScriptNetwork>(*script);
    blaming(model.path(), [&] { copy->prefer_features(features); });
    Network::of(fitted) = std::move(copy);
  }
  return fitted;
}

}  // namespace detail

using detail::cat;

#ifdef ELMAN_WITH_CUDA
constexpr bool kWithCuda = true;
#else
constexpr bool kWithCuda = false;
#endif

namespace {

size_t count_gpus() { return kWithCuda ? static_cast<size_t>(torch::cuda::device_count()) : 0; }

bool is_too_old([[maybe_unused]] size_t gpu) {
  constexpr int kOldest = 8;
  int major = kOldest;  // a GPU that cannot say reports its fault when it is used
#ifdef ELMAN_WITH_CUDA
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, static_cast<int>(gpu));
#endif
  return major < kOldest;
}

}  // namespace

void detail::explain_device(const ModelOptions& options, ModelInfo& info) {
  if (options.device == "auto" && count_gpus() > 0 && resolve_device("auto") == "cpu") {
    info.warnings.emplace_back("running on the CPU, because no GPU here has compute capability 8.0 or later");
  }
}

Model::Model(const std::filesystem::path& path, const ModelOptions& options) {
  detail::check_options(options);
  network_ = detail::blaming(path, [&]() -> std::shared_ptr<const detail::Network> {
    if (detail::kind_of_file(path) == detail::FileKind::kCompiled) {
      return detail::load_compiled(path, options);
    }
    auto script = std::make_shared<detail::ScriptNetwork>(path, options);
    script->make_native_step();
    return script;
  });
}

const ModelInfo& Model::info() const { return network_->info(); }

const std::filesystem::path& Model::path() const { return network_->path(); }

void set_threads(int64_t threads) {
  detail::check_range("threads", threads, 1, 1024);
  at::set_num_threads(static_cast<int>(threads));
}

std::string resolve_device(const std::string& device) {
  if (device == "cpu") {
    return device;
  }
  const size_t gpus = count_gpus();
  if (device == "auto") {
    for (size_t gpu = 0; gpu < gpus; ++gpu) {
      if (!is_too_old(gpu)) {
        return cat("cuda:", gpu);
      }
    }
    return "cpu";
  }
  size_t index = 0;
  if (device != "cuda") {
    constexpr std::string_view kPrefix = "cuda:";
    const char* end = device.data() + device.size();
    const auto parsed = std::from_chars(device.data() + std::min(kPrefix.size(), device.size()), end, index);
    if (!device.starts_with(kPrefix) || parsed.ec != std::errc() || parsed.ptr != end) {
      throw UsageError(cat("device must be auto, cpu, cuda or cuda:N, got ", device));
    }
  }
  if (index >= gpus) {
    detail::fail(device, kWithCuda ? cat("no such GPU; this machine has ", gpus) : "this Elman was built without CUDA");
  }
  return cat("cuda:", index);
}

// Calling into libelman_ops.so also keeps it among this library's dependencies, whatever the linker's flags.
std::string build_description() {
  return cat(version(), " (PyTorch ", TORCH_VERSION, kWithCuda ? ", with CUDA)" : ", CPU only)");
}

}  // namespace elman
