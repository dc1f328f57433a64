#include "streams/native_rounds.h"

#include <algorithm>
#include <cmath>

#include "model/description.h"

namespace elman::detail {

NativeRounds::NativeRounds(const Network& network, float* states, bool checks_states)
    : step_(*network.cpu_step()),
      info_(network.info()),
      is_stepwise_(conversion_of(info_) == Conversion::kStepwise),
      checks_states_(checks_states),
      states_(states) {}

bool NativeRounds::suits(const Round& round) const {
  // The times cross where the steps read this many weights, for any number of streams. A value of the state costs as
  // much as kStateCost weights.
  constexpr int64_t kCrossing = 1 << 24, kStateCost = 64;
  constexpr int64_t kFewestSteps = 2, kMostSteps = 64;
  const int64_t steps = kCrossing / (info_.parameters + kStateCost * info_.state_size);
  return is_stepwise_ || round.steps <= std::clamp(steps, kFewestSteps, kMostSteps);
}

RoundResult NativeRounds::advance(const Round& round) {
  const int64_t batch = std::ssize(round.streams);
  tokens_.assign(round.tokens.begin(), round.tokens.end());
  outputs_.resize(batch * round.steps * info_.outputs);
  witnesses_.resize(batch);
  before_.resize(batch * info_.state_size);
  for (int64_t i = 0; i < batch; ++i) {
    std::copy_n(state_of(round.streams[i]), info_.state_size, &before_[i * info_.state_size]);
  }
  try {
    take_steps(round);
  } catch (...) {
    for (int64_t i = 0; i < batch; ++i) {
      undo(i, round.streams[i]);
    }
    throw;
  }
  for (int64_t i = 0; checks_states_ && i < batch; ++i) {
    witnesses_[i] = all_finite({state_of(round.streams[i]), static_cast<size_t>(info_.state_size)}) ? 0 : NAN;
  }
  return {outputs_, witnesses_, checks_states_ ? 1 : 0};
}

void NativeRounds::undo(int64_t index, int64_t stream) {
  std::copy_n(&before_[index * info_.state_size], info_.state_size, state_of(stream));
}

void NativeRounds::take_steps(const Round& round) {
  const bool takes_tokens = info_.input == InputKind::kTokens;
  for (int64_t time = 0; time < round.steps; ++time) {
    lanes_.clear();
    for (int64_t i = 0; i < std::ssize(round.streams); ++i) {
      if (const int64_t cell = i * round.steps + time; round.lengths.empty() || time < round.lengths[i]) {
        lanes_.push_back({takes_tokens ? &tokens_[cell] : &round.features[cell * info_.features],
                          &outputs_[cell * info_.outputs], state_of(round.streams[i])});
      }
    }
    step_.run(lanes_);
  }
}

}  // namespace elman::detail
