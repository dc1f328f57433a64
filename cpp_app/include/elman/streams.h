// Many independent live sequences on one model.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "elman/model.h"

namespace elman {

// The next steps of one stream, any number of them. Fill the member that the model takes.
struct StreamInput {
  int64_t stream = 0;
  std::span<const int64_t> tokens = {};  // [steps]
  std::span<const float> features = {};  // [steps, features]
  bool last_only = false;                // return the last step's outputs alone, as after a prompt
};

// With any status but kOk the stream has taken none of its steps, and its state is what it was.
enum class StreamStatus {
  kOk,
  kNonFiniteInput,
  kUnknownToken,
  kNonFiniteState,    // the input was valid, but the state would have overflowed or become NaN
  kNonFiniteOutput,   // the same of an output; a logit may be minus infinity
  kNegativeTimeStep,  // the dt of a timed model
};

struct StreamOutput {
  StreamStatus status = StreamStatus::kOk;
  std::vector<float> values;  // [steps, outputs], or its last row; empty unless the status is kOk
};

struct StreamOptions {
  // On a GPU, single steps of up to 1,024 streams that are not native replay as CUDA graphs, one for each power of two.
  bool cuda_graphs = true;
};

// The state of streams 0 to size() - 1, which all start fresh.
//
// Every method may be called from any thread. Calls on one object take turns, and a long input takes many, so calls on
// other streams need not wait for its end. Separate objects run in parallel, unless they share a Model that is a .pt2:
// load that once for each thread. A call that throws leaves every stream as it was.
class ELMAN_RUNTIME_API Streams {
 public:
  // Throws if the model is not streamable.
  Streams(const Model& model, int64_t streams, const StreamOptions& options = {});
  Streams(Streams&&) noexcept;
  Streams& operator=(Streams&&) noexcept;
  ~Streams();

  [[nodiscard]] int64_t size() const;

  // Advances the given streams, each named at most once, as one batch. Outputs come in the order of the inputs.
  std::vector<StreamOutput> advance(std::span<const StreamInput> inputs);
  StreamOutput advance(const StreamInput& input);

  // Makes a stream fresh, for a new sequence or a new client.
  void reset(int64_t stream);

  // A stream's state as bytes. They restore into any stream of the same model, on any device and in any type.
  [[nodiscard]] std::string save(int64_t stream) const;
  void restore(int64_t stream, std::string_view saved);

  // Pays now for what the first single steps would, above all the capture of every CUDA graph. No state changes.
  void warm_up();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace elman
