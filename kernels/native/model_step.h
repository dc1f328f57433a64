// One step of a whole language or sequence model on the GPU, for some streams, in one launch.
//
// The model is a list of stages. A stage multiplies matrices by the messages of earlier stages. Its epilogue then works
// unit by unit on those products, and sends the results to all blocks, as a message of its own.
#pragma once

#include "cells/list.h"
#include "common/job.h"

namespace elman::kernels {

// A vector for each stream, in slices of 64 bytes. All messages of a step lie side by side, and each is sent once.
struct StageMessage {
  static constexpr int kSliceBytes = 64;

  int first_slice = 0, slices = 0;
};

struct ModelStage {
  static constexpr int kTileUnits = 16;  // the rows of one MMA
  static constexpr int kUnitMultiple = 32;

  // The epilogue, and its rows of `constants`. p is the product.
  enum class Kind : std::uint8_t {
    kEmbedding,  // the token's row of `weights`, which is a plain [tokens, units] here
    kFeatures,   // (feature - mean) / deviation
    kLinear,     // p + bias + gain * the kept row `adds`
    kGelu,       // gelu(p)
    kCellInput,  // silu(bias + a weight for each tap * the p of that step), which moves the history on. It also sends h
    kCell,       // a bias for each pre-activation; or, for S5, both parts of Lambda and the learned dt
    kHead,       // (p + bias) * deviation + mean, and the feature if the model is residual; this goes to the host
  };
  // Rows of float values that a thread keeps for a later stage of the same width.
  enum class Kept : std::uint8_t { kResidual, kCellInput, kNothing };

  Kind kind = Kind::kLinear;
  Kept keeps = Kept::kNothing, adds = Kept::kNothing;
  int units = 0;
  int recurrent_products = 0, input_products = 0;  // of `h` and of `input`, in this order
  StageMessage h{}, input{}, output{};
  float epsilon = 0;  // of the RMS norm that kGelu, kCellInput and kHead begin with. Its gains are in the weights
  int input_units = 0;
  int state = 0;              // where the cell's states begin in a stream's row. Each is `units` wide
  int history = 0, taps = 1;  // the same for the convolution's last inputs

  // [unit tiles][products][slices][2 MMAs][32 lanes][16 bytes]: each lane's part of a tile, as ptx::mma() wants it.
  const void* weights = nullptr;
  const float* constants = nullptr;  // [rows, units]

  ELMAN_HOST_DEVICE static int padded(int count) { return (count + kUnitMultiple - 1) & -kUnitMultiple; }
  [[nodiscard]] ELMAN_HOST_DEVICE int padded_units() const { return padded(units); }
  [[nodiscard]] ELMAN_HOST_DEVICE int slices_of_tile() const {
    return recurrent_products * h.slices + input_products * input.slices;
  }
};

struct ModelStep {
  static constexpr int kTileStreams = 8;  // the columns of one MMA
  static constexpr int kMostStreams = 112, kMostStages = 320;

  // The model.
  DType dtype = DType::kFloat32;  // of weights and messages. All else is float32
  const ModelStage* stages = nullptr;
  int stage_count = 0;
  int slices = 0;             // of all messages
  int width = 0, widest = 0;  // padded units: of the residual stream, and of the widest stage
  int kept_units = 0;         // of the widest stage that keeps its results
  int feature_count = 0;      // with dt
  bool option = false;        // the cell's own
  bool timed = false, residual = false;

  // The streams.
  int streams = 0;
  Array<std::int32_t, kMostStreams> rows{};  // of `states`
  Array<float, kMostStreams> token_or_dt{};
  const float* features = nullptr;  // [streams, feature_count]
  float* outputs = nullptr;         // [streams, the head's units]
  float* witnesses = nullptr;       // [streams]. One becomes NaN if its stream's new state is not finite
  int64_t state_size = 0;
  float* states = nullptr;  // the step replaces its streams' rows
  float* before = nullptr;  // [streams, state_size]: it leaves the old ones here

  // Scratch.
  float* kept = nullptr;  // [streams, 2, kept_units]
  // Each is mailbox_bytes() long. The step needs all bits set in the first, and sets them in the second for the next.
  void *mailboxes = nullptr, *used_mailboxes = nullptr;
  int64_t used_bytes = 0;  // of the second

  [[nodiscard]] ELMAN_HOST_DEVICE int padded_streams() const { return (streams + kTileStreams - 1) & -kTileStreams; }
  [[nodiscard]] int64_t mailbox_bytes() const { return int64_t{slices} * padded_streams() * StageMessage::kSliceBytes; }
};

#define ELMAN_SCAN_CELL(name, Formulas, ...) ELMAN_GPU_KERNEL(ForCell<ScanCell::k##Formulas, ModelStep>);
#define ELMAN_DENSE_CELL(name, Formulas, ...) ELMAN_GPU_KERNEL(ForCell<DenseCell::k##Formulas, ModelStep>);
#include "cells/table.def"

// Each cell has a kernel of its own.
using ModelStepKernel = Status (*)(const ModelStep&, const Context&);

template <auto kCell>
Status run_model_step(const ModelStep& job, const Context& context) {
  return run_on_gpu(ForCell<kCell, ModelStep>{job}, context);
}

inline ModelStepKernel model_step_kernel_of(ScanCell cell) {
  constexpr ModelStepKernel kKernels[] = {
#define ELMAN_SCAN_CELL(name, Formulas, ...) run_model_step<ScanCell::k##Formulas>,
#include "cells/table.def"
  };
  return kKernels[static_cast<int>(cell)];
}

inline ModelStepKernel model_step_kernel_of(DenseCell cell) {
  constexpr ModelStepKernel kKernels[] = {
#define ELMAN_DENSE_CELL(name, Formulas, ...) run_model_step<DenseCell::k##Formulas>,
#include "cells/table.def"
  };
  return kKernels[static_cast<int>(cell)];
}

}  // namespace elman::kernels
