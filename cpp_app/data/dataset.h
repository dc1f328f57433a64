// Data files, opened for a model: every shape and every value is checked before any work starts.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "data/array.h"
#include "data/prepared.h"
#include "data/survey.h"
#include "elman/offline.h"

namespace elman::detail {

// What a model reads: sequences of tokens or of features.
class Inputs {
 public:
  // If `end_to_end`, the features are [rows, F], and the lengths divide those rows into sequences.
  Inputs(const DataFiles& files, const ModelInfo& model, bool end_to_end = false);

  [[nodiscard]] const Array& array() const { return array_; }
  [[nodiscard]] int64_t sequences() const { return array_.sequences(); }
  [[nodiscard]] int64_t length(int64_t sequence) const {
    return lengths_.empty() ? array_.steps() : lengths_[sequence];
  }
  [[nodiscard]] const std::vector<int64_t>& lengths() const { return lengths_; }
  [[nodiscard]] bool has_lengths() const { return !lengths_.empty(); }
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  [[nodiscard]] std::string fingerprint(Coverage coverage) const;

 private:
  Array array_;
  std::vector<int64_t> lengths_;
  std::vector<Finding> findings_;
};

// Inputs with their targets. The target of a token is the next token.
class Dataset {
 public:
  // Doubtful values and the number of missing targets go to `log`, if there is one. Of a prepared folder, it takes one
  // `split`.
  Dataset(const DataFiles& given, const ModelInfo& model, const Log& log = {}, Split split = Split::kValidation);

  // Empty unless the data is a prepared folder.
  [[nodiscard]] const std::optional<PreparedFolder>& folder() const { return folder_; }
  // What the naive baseline predicts, in the shape of targets(). Only a folder's validation split has it.
  [[nodiscard]] const std::optional<Array>& naive() const { return naive_; }

  [[nodiscard]] const Inputs& inputs() const { return inputs_; }
  [[nodiscard]] const fs::path& path() const { return inputs_.array().path(); }
  [[nodiscard]] Task task() const { return task_; }

  // The array that targets come from, and whether it has one for each sequence, due at its last step.
  [[nodiscard]] const Array& targets() const { return targets_ ? *targets_ : inputs_.array(); }
  [[nodiscard]] bool one_target_each() const { return targets_ && !targets_->axes().steps; }

  // All steps of a sequence that the model must read.
  [[nodiscard]] Piece whole(int64_t sequence) const;

  // The rows of targets() that are due at the last steps of a piece: at all of them, at one, or at none.
  [[nodiscard]] Piece targets_of(const Piece& piece) const;

  // NaN marks a missing target, and so does the class -100, as in PyTorch's losses.
  [[nodiscard]] bool is_missing(double target) const {
    return std::isnan(target) || (task_ == Task::kClassification && target == -100);
  }
  [[nodiscard]] bool has_target(const Piece& piece) const;

  [[nodiscard]] std::string fingerprint(Coverage coverage) const;

 private:
  void open_targets(const DataFiles& files, const ModelInfo& model);
  [[nodiscard]] Array open_like_inputs(const fs::path& path, int64_t width) const;
  std::vector<Finding> check_targets(const ModelInfo& model);

  std::optional<PreparedFolder> folder_;
  Inputs inputs_;
  std::optional<Array> targets_;
  std::optional<Array> naive_;
  Task task_;
  int64_t target_values_ = 0;
  int64_t missing_values_ = 0;
};

// The length of each series in one split of a prepared folder.
std::vector<int64_t> series_lengths(const PreparedFolder& folder, Split split);

// The width of the features in a file, as far as the file alone tells; 0 if it may hold tokens.
int64_t features_in(const DataFiles& files);

}  // namespace elman::detail
