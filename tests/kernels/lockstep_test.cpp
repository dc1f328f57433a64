#include "common/cpu/lockstep.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace elman::kernels {
namespace {

using ParallelFor = decltype(Context::parallel_for);

constexpr int kRanges = 3;

void in_one_range(int64_t count, int64_t /*grain*/, const Range& range) { range(0, count); }

void one_after_another(int64_t count, int64_t /*grain*/, const Range& range) {
  for (int i = 0; i < kRanges; ++i) range(count * i / kRanges, count * (i + 1) / kRanges);
}

template <int kLastDelayMilliseconds>
void on_threads(int64_t count, int64_t /*grain*/, const Range& range) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < kRanges; ++i) {
    if (i == kRanges - 1) std::this_thread::sleep_for(std::chrono::milliseconds(kLastDelayMilliseconds));
    threads.emplace_back(range, count * i / kRanges, count * (i + 1) / kRanges);
  }
}

class Lockstep : public testing::TestWithParam<ParallelFor> {};

constexpr int kItems = 11, kRounds = 300;
using Items = std::array<uint64_t, kItems>;

struct Game {
  std::array<Items, 2> sides{};
  Items digests{};
  bool operator==(const Game&) const = default;
};

// Each item becomes a mix of all items of the round before, so one stale or skipped item changes them all. So does a
// round that runs out of turn, or on another thread's worker.
struct Worker {
  Game& game;
  Items salts{};

  void operator()(int round, Part part) {
    const Items& last = game.sides[(round + 1) % 2];
    const uint64_t mix = std::reduce(last.begin(), last.end()) * 3;
    for (int64_t i = part.begin; i < part.end; ++i) {
      salts[i] = salts[i] * 7 + round + i;
      game.sides[round % 2][i] = mix + salts[i];
      game.digests[i] = game.digests[i] * 5 + game.sides[round % 2][i];
    }
  }
};

TEST_P(Lockstep, EachRoundSeesTheWholeLastOne) {
  Game expected;
  Worker alone{expected};
  for (int round = 0; round < kRounds; ++round) alone(round, {0, kItems});

  for (int repeat = 0; repeat < 10; ++repeat) {
    Game actual;
    const Context context{.parallel_for = GetParam(), .gpu = {}};
    ASSERT_EQ(in_lockstep(context, kItems, 1, kRounds, [&] { return Worker{actual}; }).error, nullptr);
    ASSERT_EQ(actual, expected);
  }
}

std::string name_of(const testing::TestParamInfo<ParallelFor>& info) {
  return std::array{"OneRange", "RangesInTurn", "Threads", "ALateThread"}.at(info.index);
}

INSTANTIATE_TEST_SUITE_P(Schedules, Lockstep,
                         testing::Values(in_one_range, one_after_another, on_threads<0>, on_threads<2>), name_of);

}  // namespace
}  // namespace elman::kernels
