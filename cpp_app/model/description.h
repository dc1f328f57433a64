// What a model file says of itself, and the options that load it.
#pragma once

#include <string>

#include "elman/offline.h"
#include "files/errors.h"

namespace elman::detail {

// The TorchScript extra file, or the AOTInductor metadata key, that holds the description.
constexpr const char* kDescriptionName = "elman.json";

// Fills in the kind of input, the task and the sizes; for a .pt2, the device and the type too.
void read_description(const std::string& json, const fs::path& source, ModelInfo& info);

// The description's constructor arguments, if they tell all of the architecture: that is, for one of Elman's classes,
// unchanged. Otherwise empty.
std::string stock_architecture(const ModelInfo& info);

// How elman.export captured a model that it was given with an example: for any number of steps, or for one at a time.
enum class Conversion { kNone, kSequences, kStepwise };
Conversion conversion_of(const ModelInfo& info);

// The widest input that a user's own module may take.
constexpr int64_t kMostFeatures = int64_t{1} << 20;

void check_options(const ModelOptions& options);

// If the model's input was only guessed and its module also takes features of this width, that model. Otherwise
// `model`.
Model preferring_features(const Model& model, int64_t features);

void log_warnings(const ModelInfo& info, const Log& log);

}  // namespace elman::detail
