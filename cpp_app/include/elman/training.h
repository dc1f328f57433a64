// Training and fine-tuning a TorchScript model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "elman/model.h"
#include "elman/offline.h"

namespace elman {

// The settings that decide what is learned. A checkpoint holds them.
struct Recipe {
  int64_t steps = 1000;
  int64_t batch = 32;             // sequences in one pass through the model
  int64_t seq_len = 128;          // steps in one pass; the gradient reaches back no further
  int64_t accumulate = 1;         // passes in one optimiser step
  double lr = 3e-3;               // the peak; a cosine takes it down to a tenth
  std::optional<int64_t> warmup;  // steps of linear rise; by default a twentieth of all
  double weight_decay = 0.1;      // on matrices only
  double clip = 1;                // largest gradient norm; 0 for no limit
  int64_t seed = 0;
  int64_t val_every = 250;
  int64_t val_limit = 1 << 20;  // a validation samples about this many steps, if there are more
  int64_t patience = 0;         // the run ends after this many validations in a row without a better loss; 0 for never
};

struct TrainOptions {
  std::filesystem::path model;
  ModelOptions model_options;  // its dtype sets the arithmetic; the weights stay float32
  DataFiles data;
  DataFiles val;  // by default the last tenth of `data`
  Recipe recipe;

  std::filesystem::path output;      // receives the best validated model; it may be `model`
  std::filesystem::path checkpoint;  // by default `output` with ".ckpt" added
  std::filesystem::path metrics;     // JSON Lines; optional
  int64_t checkpoint_every = 250;
  int64_t log_every = 50;
  bool resume = false;  // continues from the checkpoint, or starts with a warning if there is none yet

  Log log;
  std::function<bool()> should_stop;  // polled between batches; true saves a checkpoint and returns
};

struct TrainResult {
  int64_t step = 0;
  int64_t skipped = 0;    // steps that met a non-finite value and changed nothing
  bool stopped = false;   // by should_stop
  int64_t best_step = 0;  // 0 if training in place found nothing better than the model that it started from
  // Of the model in `output`; empty if stopped before the first validation. As in training, a regression loss is
  // measured in deviations of the targets.
  std::optional<Score> best;
  double tokens_per_second = 0;  // in this call, without validating and saving
};

// Training seeds libtorch's default generator at every step, so run one at a time in a process.
ELMAN_RUNTIME_API TrainResult train(const TrainOptions& options);

// For a prepared folder, a recipe that fits its amount of data. For any other data, the options' own.
ELMAN_RUNTIME_API Recipe fitted_recipe(const TrainOptions& options);

// The recipe in the checkpoint that `options` name, or their own while there is no checkpoint.
ELMAN_RUNTIME_API Recipe resumed_recipe(const TrainOptions& options);

}  // namespace elman
