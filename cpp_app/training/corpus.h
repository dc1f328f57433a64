// The data of a run, split for training and validation.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "data/batcher.h"
#include "elman/training.h"

namespace elman::detail {

class Corpus {
 public:
  // Checks that the run has something to learn from, and something to be judged on.
  Corpus(const TrainOptions& options, const ModelInfo& model);
  Corpus(const Corpus&) = delete;  // the parts point at the datasets
  Corpus& operator=(const Corpus&) = delete;

  [[nodiscard]] const Part& training() const { return parts_.first; }
  [[nodiscard]] const Part& validation() const { return parts_.second; }

  // What a new run cuts the training part into; see training_piece_size().
  [[nodiscard]] int64_t piece_size() const;
  [[nodiscard]] Batcher training_batches(int64_t piece_size) const;
  [[nodiscard]] Batcher validation_batches() const;

  // The most steps that one pass through the model takes in training.
  [[nodiscard]] int64_t pass_steps() const { return std::min(seq_len(), training().longest()); }

  [[nodiscard]] std::string fingerprint(Coverage coverage) const;

 private:
  [[nodiscard]] int64_t lanes() const { return recipe_.batch * recipe_.accumulate; }
  [[nodiscard]] int64_t seq_len() const;
  void check_sizes() const;

  Recipe recipe_;
  Dataset data_;
  std::unique_ptr<Dataset> val_data_;
  std::pair<Part, Part> parts_;
  Order sample_;  // of the validation part
};

}  // namespace elman::detail
