// Running and scoring a model on files of any length, in constant memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "elman/model.h"

namespace elman {

// `data` may also be a folder that `elman prepare` wrote, with no other file named. It is trained on, and scored by its
// validation part.
struct DataFiles {
  std::filesystem::path data = {};  // text, raw token ids, or .npy tokens ([T], [N, T]) or features ([T, F], [N, T, F])
  std::filesystem::path targets = {};  // .npy, for each step or each sequence; features only
  std::filesystem::path lengths = {};  // .npy integers [N]; optional
  std::string data_type = "auto";      // "text", "u16", "u32", or "auto": .npy or text
};

// How much goes through the model at once. It changes speed and memory, and results only by rounding. A model that is
// not streamable gets whole sequences.
struct Chunking {
  int64_t batch = 32;     // sequences
  int64_t seq_len = 512;  // steps
};

struct TargetScore {
  std::string name;
  double rmse = 0;
  double baseline = 0;
};

struct Score {
  int64_t targets = 0;             // without the missing ones
  double loss = 0;                 // nats a target, or the mean squared error
  std::optional<double> accuracy;  // language and classification
  std::optional<double> rmse;      // regression, in the targets' own units
  // For a prepared folder: the accuracy or rmse of the naive forecast on the same targets; and, if it has several
  // columns of targets, each one's score.
  std::optional<double> baseline = {};
  std::vector<TargetScore> by_target = {};
};

enum class LogLevel { kDebug, kInfo, kWarning };

// Receives progress, and warnings about the data. It may be empty.
using Log = std::function<void(LogLevel, const std::string&)>;

// Scores every target once, with the state carried from the start of its sequence.
ELMAN_RUNTIME_API Score evaluate(const Model& model, const DataFiles& files, const Chunking& chunking = {},
                                 const Log& log = {});

// Writes the outputs of every step as a float32 .npy, with zeros past a sequence's length, and returns its shape.
// The file appears whole or not at all. `should_stop` is polled between batches; true abandons the file and throws.
ELMAN_RUNTIME_API std::vector<int64_t> run(const Model& model, const DataFiles& files,
                                           const std::filesystem::path& output, const Chunking& chunking = {},
                                           const Log& log = {}, const std::function<bool()>& should_stop = {});

}  // namespace elman
