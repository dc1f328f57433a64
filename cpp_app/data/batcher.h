// Deals pieces of data to lanes, and cuts the lanes into batches.
#pragma once

#include <cstdint>
#include <vector>

#include "data/order.h"

namespace elman::detail {

constexpr int64_t kNoTarget = -1;

// A lane whose piece ends early repeats its last input, with no targets. The next batch starts that lane afresh, so a
// causal model needs to know nothing of padding.
struct Batch {
  int64_t lanes = 0;
  int64_t steps = 0;
  std::vector<int64_t> tokens;  // [lanes, steps], or
  std::vector<float> features;  // [lanes, steps, F]
  std::vector<int64_t> labels;  // [lanes, steps]: the token or class, or kNoTarget; or, for regression,
  std::vector<float> values;    // [lanes, steps, O], with NaN where there is no target
  std::vector<float> naive;     // what the baseline predicts for those labels or values; empty if the data has none
  std::vector<uint8_t> fresh;   // [lanes]: 1 where the state starts from zero
  int64_t input_count = 0;      // without padding
  int64_t target_count = 0;     // steps that have a target, or part of one
  int64_t value_count = 0;      // labels or values, without the missing ones
};

class Batcher {
 public:
  struct Position {
    int64_t next_piece = 0;
    std::vector<Piece> lanes;  // what is left of each lane's piece
  };

  Batcher(const Dataset& dataset, Order order, int64_t lanes, int64_t seq_len);

  // The next batch, valid until the next call; null once the order is used up.
  const Batch* next();

  [[nodiscard]] const Dataset& dataset() const { return *dataset_; }
  [[nodiscard]] Task task() const { return dataset_->task(); }
  [[nodiscard]] const Position& position() const { return position_; }
  void seek(Position position) { position_ = std::move(position); }

 private:
  void deal();
  void fill_lane(int64_t lane, const Piece& piece);

  const Dataset* dataset_;
  Order order_;
  int64_t seq_len_;
  Position position_;
  Batch batch_;
};

// As many lanes as a finite order can fill, up to `most`.
int64_t useful_lanes(const Order& order, int64_t most);

}  // namespace elman::detail
