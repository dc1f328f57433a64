// The checkpoint file: where a run stands, as JSON, and the learner's tensors.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/batcher.h"
#include "elman/training.h"
#include "files/archive.h"
#include "files/file.h"

namespace elman::detail {

struct RunState {
  std::string model;  // the fingerprint of the model that the run started from
  std::string data;   // the fingerprint of its training and validation data
  Recipe recipe;
  std::optional<int64_t> piece_size;  // see training_piece_size(); release 0.1 did not write it
  Batcher::Position position;
  int64_t step = 0;
  int64_t validated_step = 0;
  int64_t skipped = 0;
  int64_t skipped_in_a_row = 0;
  int64_t best_step = 0;
  std::optional<Score> best;

  [[nodiscard]] bool out_of_patience() const {
    return recipe.patience > 0 && (validated_step - best_step) / recipe.val_every >= recipe.patience;
  }
  [[nodiscard]] bool finished() const { return validated_step >= recipe.steps || out_of_patience(); }
};

void write_checkpoint(const fs::path& path, const RunState& state, std::vector<ArchivedTensor> tensors);

// A checkpoint whose checksum has been verified.
class Checkpoint {
 public:
  explicit Checkpoint(const fs::path& path);

  [[nodiscard]] const RunState& state() const { return state_; }
  [[nodiscard]] const Archive& archive() const { return archive_; }

 private:
  MappedFile file_;
  Archive archive_;
  RunState state_;
};

}  // namespace elman::detail
