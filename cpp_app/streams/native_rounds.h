// Rounds through a model's native step, on states that lie in host memory.
#pragma once

#include <vector>

#include "model/network.h"
#include "streams/state_table.h"

namespace elman::detail {

// It keeps its buffers, so a round that is no larger than an earlier one allocates nothing.
class NativeRounds {
 public:
  // `states` is [streams, state_size]. Both must outlive this. Without `checks_states`, a result has no witnesses.
  NativeRounds(const Network& network, float* states, bool checks_states);

  // Whether this is quicker than the model's own code, which multiplies each weight by all steps of a round at once.
  [[nodiscard]] bool suits(const Round& round) const;

  // As those of StateTable.
  RoundResult advance(const Round& round);
  void undo(int64_t index, int64_t stream);

 private:
  [[nodiscard]] float* state_of(int64_t stream) const { return states_ + stream * info_.state_size; }
  void take_steps(const Round& round);

  const native::Step& step_;
  const ModelInfo& info_;
  bool is_stepwise_, checks_states_;
  float* states_;
  std::vector<float> tokens_, outputs_, witnesses_;
  std::vector<float> before_;  // the states that the last round started from
  std::vector<native::Lane> lanes_;
};

}  // namespace elman::detail
