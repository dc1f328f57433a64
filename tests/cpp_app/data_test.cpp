// How data is split, ordered and cut into batches.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "data/batcher.h"
#include "files/npy.h"
#include "helpers.h"

namespace elman::detail {
namespace {

// The tokens 0, 1, 2, ..., so that each tells its position.
class Counting : public testing::Test {
 protected:
  static constexpr int64_t kTokens = 50001;

  static Dataset open(const test::TemporaryFolder& folder) {
    std::vector<uint16_t> tokens(kTokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    ModelInfo model;
    model.task = Task::kLanguage;
    model.vocab_size = model.outputs = kTokens;
    return {{.data = folder.write("ids", bytes_of(std::span(tokens))), .data_type = "u16"}, model};
  }

  // How often each token is a target in the first batches.
  std::vector<int> count_targets(Order order, int64_t lanes, int64_t most_batches = kTokens) {
    Batcher batcher(dataset_, std::move(order), lanes, 16);
    std::vector<int> counts(kTokens);
    for (const Batch* batch = nullptr; most_batches-- > 0 && (batch = batcher.next()) != nullptr;) {
      for (size_t i = 0; i < batch->labels.size(); ++i) {
        if (batch->labels[i] != kNoTarget) {
          EXPECT_EQ(batch->labels[i], batch->tokens[i] + 1);
          ++counts[batch->labels[i]];
        }
      }
    }
    return counts;
  }

  test::TemporaryFolder folder_;
  Dataset dataset_ = open(folder_);
};

TEST_F(Counting, ValidationScoresTheLastTenthOnce) {
  const std::vector<int> counts = count_targets(sampled(Part(dataset_).split().second, 8, kTokens), 8);
  for (int64_t token = 0; token < kTokens; ++token) {
    ASSERT_EQ(counts[token], token > 45000 ? 1 : 0) << token;
  }
}

TEST_F(Counting, ALimitedValidationSamplesTheWholeRange) {
  const std::vector<int> counts = count_targets(sampled(Part(dataset_), 4, 10000), 4);
  EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), 0), 10000);
  EXPECT_EQ(std::accumulate(counts.begin() + 37501, counts.end(), 0), 2500);
}

TEST_F(Counting, AnEpochHoldsEveryTrainingTargetOnce) {
  const Order order = shuffled(Part(dataset_).split().first, 512, 7);
  int64_t steps = 0;
  const auto first_epoch = [&](int64_t index) {
    const std::optional<Piece> piece = steps < 44999 ? order(index) : std::nullopt;
    steps += piece ? piece->size() : 0;
    return piece;
  };
  const std::vector<int> counts = count_targets(first_epoch, 4);
  for (int64_t token = 0; token < kTokens; ++token) {
    ASSERT_EQ(counts[token], token > 0 && token < 45000 ? 1 : 0) << token;
  }
}

TEST_F(Counting, TheSeedDecidesTheOrder) {
  const auto start = [&](uint64_t seed) { return count_targets(shuffled(Part(dataset_), 512, seed), 4, 3); };
  EXPECT_EQ(start(1), start(1));
  EXPECT_NE(start(1), start(2));
}

TEST_F(Counting, ALaneIsFreshUnlessItContinuesItsLastBatch) {
  Batcher batcher(dataset_, shuffled(Part(dataset_), training_piece_size(Part(dataset_), 3, 16, 200), 0), 3, 16);
  std::vector<int64_t> expected(3, -1);
  int carried = 0;
  for (int step = 0; step < 200; ++step) {
    const Batch& batch = *batcher.next();
    for (int64_t lane = 0; lane < batch.lanes; ++lane) {
      if (batch.fresh[lane] == 0) {
        ASSERT_EQ(batch.tokens[lane * batch.steps], expected[lane]);
        ++carried;
      }
      expected[lane] = batch.labels[(lane + 1) * batch.steps - 1];  // kNoTarget after padding, which must not carry
    }
  }
  EXPECT_GT(carried, 550);
  EXPECT_LT(carried, 590);
}

// Sequences of one feature, with a target for each step.
Dataset sequences_of(const test::TemporaryFolder& folder, int64_t sequences, int64_t steps) {
  const std::vector<float> zeros(sequences * steps);
  const fs::path file = folder.write(
      "x.npy", float32_npy_header(std::vector{sequences, steps, int64_t{1}}).append(bytes_of(std::span(zeros))));
  ModelInfo model;
  model.input = InputKind::kFeatures;
  model.task = Task::kRegression;
  model.features = model.outputs = 1;
  return {{.data = file, .targets = file}, model};
}

TEST(Order, SequencesStayWholeUnlessSomeStepsWouldHaveNoChance) {
  const test::TemporaryFolder folder;
  const Dataset dataset = sequences_of(folder, 9, 7700);
  EXPECT_EQ(training_piece_size(Part(dataset), 9, 16, 500), 0);
  EXPECT_EQ(training_piece_size(Part(dataset), 36, 16, 500), 512);  // lanes would be copies
  EXPECT_EQ(training_piece_size(Part(dataset), 9, 16, 100), 512);   // no lane would reach the end
}

TEST(Order, AnEpochOfCutSequencesHoldsEveryStepOnce) {
  const test::TemporaryFolder folder;
  const Dataset dataset = sequences_of(folder, 9, 7700);
  const Order order = shuffled(Part(dataset), 512, 3);
  std::vector<int> counts(9 * 7700);
  for (int64_t index = 0, steps = 0; steps < std::ssize(counts); ++index) {
    const Piece piece = order(index).value();
    ASSERT_LE(piece.size(), 512);
    for (int64_t step = piece.begin; step < piece.end; ++step, ++steps) {
      ++counts[piece.sequence * 7700 + step];
    }
  }
  EXPECT_EQ(std::ranges::count(counts, 1), std::ssize(counts));
}

// The mean of `value(sequence, step)` over a sample of `limit` steps.
template <class Value>
double sample_mean(const Dataset& dataset, int64_t limit, Value value) {
  const Order order = sampled(Part(dataset), 32, limit);
  double sum = 0;
  int64_t count = 0;
  for (int64_t index = 0; const std::optional<Piece> piece = order(index); ++index) {
    for (int64_t step = piece->begin; step < piece->end; ++step, ++count) {
      sum += value(piece->sequence, step);
    }
  }
  EXPECT_NEAR(count, limit, 0.01 * limit);
  return sum / static_cast<double>(count);
}

TEST(Order, ASampleOfManySequencesFollowsNeitherAPeriodNorASortedOrder) {
  const test::TemporaryFolder folder;
  const Dataset dataset = sequences_of(folder, 12000, 10);
  for (const int64_t period : {2, 3, 4, 12}) {
    const auto in_phase = [&](int64_t sequence, int64_t /*step*/) { return sequence % period == 0; };
    EXPECT_NEAR(sample_mean(dataset, 120000 / period, in_phase), 1.0 / period, 0.03);
  }
  EXPECT_NEAR(sample_mean(dataset, 1000, [](int64_t sequence, int64_t /*step*/) { return sequence < 6000; }), 0.5,
              0.01);
}

TEST(Order, ASmallSampleOfLongSequencesComesFromAllOfThemAndFromAnyStep) {
  const test::TemporaryFolder folder;
  {
    const Dataset four = sequences_of(folder, 4, 50000);
    EXPECT_EQ(sample_mean(four, 4000, [](int64_t sequence, int64_t /*step*/) { return sequence; }), 1.5);
    EXPECT_EQ(sample_mean(four, 4000, [](int64_t /*sequence*/, int64_t step) { return step < 25000; }), 0.5);
  }
  const Dataset one = sequences_of(folder, 1, 64 * 8192);  // evenly spaced pieces would all start a period
  EXPECT_NEAR(sample_mean(one, 65536, [](int64_t /*sequence*/, int64_t step) { return step % 8192 < 4096; }), 0.5, 0.2);
}

}  // namespace
}  // namespace elman::detail
