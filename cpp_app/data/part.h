// A part of a dataset, such as the one to train on, and its statistics.
#pragma once

#include <utility>
#include <vector>

#include "data/dataset.h"

namespace elman::detail {

// The mean and the standard deviation of each column, without missing values. A constant column gets the deviation 1.
struct Moments {
  std::vector<float> mean;
  std::vector<float> deviation;
};

// A range of steps if the dataset is one sequence, and otherwise a range of sequences. The dataset must outlive it.
class Part {
 public:
  // Throws if the dataset has nothing to score.
  explicit Part(const Dataset& dataset);

  // The first nine tenths and the last. Throws if either has no steps.
  [[nodiscard]] std::pair<Part, Part> split() const;

  [[nodiscard]] const Dataset& dataset() const { return *dataset_; }
  [[nodiscard]] bool one_sequence() const { return dataset_->inputs().sequences() == 1; }
  [[nodiscard]] bool can_be_cut() const { return !dataset_->one_target_each(); }

  [[nodiscard]] int64_t sequences() const { return one_sequence() ? 1 : end_ - begin_; }
  [[nodiscard]] Piece sequence(int64_t index) const;
  [[nodiscard]] int64_t nonempty_sequences() const { return nonempty_sequences_; }
  [[nodiscard]] int64_t steps() const { return steps_; }
  [[nodiscard]] int64_t longest() const { return longest_; }

  [[nodiscard]] Moments input_moments() const;
  // With `residual`, those of each target less the feature of the same index.
  [[nodiscard]] Moments target_moments(bool residual = false) const;

 private:
  Part(const Dataset& dataset, int64_t begin, int64_t end);

  const Dataset* dataset_;
  int64_t begin_;
  int64_t end_;
  int64_t nonempty_sequences_ = 0;
  int64_t steps_ = 0;
  int64_t longest_ = 0;
};

}  // namespace elman::detail
