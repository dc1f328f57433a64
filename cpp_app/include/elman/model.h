// Loading a model. The runtime's headers include no libtorch header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "elman/error.h"

namespace elman {

namespace detail {
class Network;
}

enum class InputKind { kTokens, kFeatures };

// A user's own module on features names no task: the type of its targets decides.
enum class Task { kLanguage, kRegression, kClassification, kUnspecified };

struct ModelOptions {
  std::string device = "auto";  // "cpu", "cuda", "cuda:N", or "auto": the GPU if there is one
  std::string dtype = "auto";   // "float32", "bfloat16", "float16", or "auto": float32, but bfloat16 to train on a GPU
  int64_t features = 0;         // input width of a user's own module, where its weights do not show it
  bool native_step = true;      // false keeps to the model's own code, and saves a packed copy of its weights
};

struct ModelInfo {
  InputKind input = InputKind::kTokens;
  Task task = Task::kUnspecified;
  int64_t vocab_size = 0;  // 0 for features
  int64_t features = 0;    // 0 for tokens
  int64_t outputs = 0;     // values a step
  int64_t state_size = 0;  // float32 values a stream
  int64_t parameters = 0;  // 0 for a .pt2, which does not tell
  bool compiled = false;   // a .pt2
  std::string device;
  std::string dtype;
  std::string fingerprint;  // of the file's weights and architecture, so the same on every device and in every type
  std::string metadata;     // the file's JSON; empty for a user's own module exported without an example
  // Of the weights alone. States and checkpoints of release 0.1 name their model by this.
  std::string weights_fingerprint;
  bool timed = false;  // the last feature is the time that a step spans, and must not be negative
  // Why a sequence cannot go through a user's own module in pieces, such as that it looks ahead. Empty if it can.
  std::string why_not_streamable;
  std::vector<std::string> warnings;  // about the file, such as a weight that is NaN
  // Why training the file would not train the model that it was made from, such as a frozen dropout. Empty if it would.
  std::string why_not_trainable;
  // Why Streams takes single steps through the model's own code, and not natively. Empty if it has a native step.
  std::string why_not_native;

  [[nodiscard]] bool streamable() const { return why_not_streamable.empty(); }
  [[nodiscard]] bool byte_level() const { return vocab_size == 256; }
};

// A model in memory, ready to infer. It never changes, copies share the weights, and any number of threads may use it.
class ELMAN_RUNTIME_API Model {
 public:
  // Loads a TorchScript (.pt) or AOTInductor (.pt2) file. Both are code: load them only from a source you trust.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {});

  [[nodiscard]] const ModelInfo& info() const;
  [[nodiscard]] const std::filesystem::path& path() const;

 private:
  friend class detail::Network;
  std::shared_ptr<const detail::Network> network_;
};

// Loads a shared library that registers further ops, for the life of the process. Call it before loading the model.
ELMAN_RUNTIME_API void load_library(const std::filesystem::path& path);

// Sets how many CPU threads libtorch uses within an op.
ELMAN_RUNTIME_API void set_threads(int64_t threads);

// The device that ModelOptions::device stands for on this machine: "cpu" or "cuda:N". "auto" is the first GPU of
// compute capability 8.0 or later, if there is one.
ELMAN_RUNTIME_API std::string resolve_device(const std::string& device);

// For example "0.2.0 (PyTorch 2.11.0, with CUDA)".
ELMAN_RUNTIME_API std::string build_description();

}  // namespace elman
