#include "elman/streams.h"

#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <list>
#include <numeric>
#include <random>

#include "files/file.h"
#include "helpers.h"

namespace elman {
namespace {

using test::throws;

std::filesystem::path fixture(const char* name) { return std::filesystem::path(ELMAN_RELEASE_DIR) / name; }

void expect_close(const std::vector<float>& actual, const std::vector<float>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  EXPECT_LE(std::sqrt(error), 1e-4 * std::sqrt(norm));
}

void append(std::vector<float>& all, const StreamOutput& output) {
  ASSERT_EQ(output.status, StreamStatus::kOk);
  all.insert(all.end(), output.values.begin(), output.values.end());
}

// Random steps for either kind of model.
struct Sequence {
  Sequence(const Model& model, int64_t steps, uint64_t seed) : width(model.info().features) {
    std::mt19937_64 random(seed);
    tokens.resize(width == 0 ? steps : 0);
    features.resize(steps * width);
    std::generate(tokens.begin(), tokens.end(), [&] { return random() % 256; });
    std::generate(features.begin(), features.end(), [&] { return std::normal_distribution<float>()(random); });
  }

  [[nodiscard]] StreamInput input(int64_t stream, int64_t first, int64_t steps) const {
    return width == 0 ? StreamInput{.stream = stream, .tokens = std::span(tokens).subspan(first, steps)}
                      : StreamInput{stream, {}, std::span(features).subspan(first * width, steps * width)};
  }

  int64_t width;
  std::vector<int64_t> tokens;
  std::vector<float> features;
};

class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "cpu" && resolve_device("auto") == "cpu") {
      GTEST_SKIP() << "needs a CUDA GPU";
    }
  }

  // With "cuda_graphs", single steps take the model's own code.
  static ModelOptions options(const char* dtype = "auto") {
    return {.device = GetParam() == "cpu" ? "cpu" : "cuda", .dtype = dtype, .native_step = GetParam() != "cuda_graphs"};
  }

  static Model language() { return Model(fixture("language.pt"), options()); }
  static Model sensor() { return Model(fixture("sensor.pt"), options()); }

  static std::vector<float> solo(const Model& model, const Sequence& sequence, int64_t steps) {
    return Streams(model, 1, {.cuda_graphs = false}).advance(sequence.input(0, 0, steps)).values;
  }
};

INSTANTIATE_TEST_SUITE_P(Streams, OnDevice, testing::Values("cpu", "cuda", "cuda_graphs"),
                         [](const auto& it) { return it.param; });

TEST_P(OnDevice, InterleavedStreamsEqualSoloRuns) {
  constexpr int64_t kStreams = 7;
  constexpr int64_t kSteps = 60;
  for (const Model& model : {language(), sensor()}) {
    std::vector<Sequence> sequences;
    sequences.reserve(kStreams);
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      sequences.emplace_back(model, kSteps, stream);
    }
    Streams streams(model, kStreams);
    std::vector<int64_t> done(kStreams);
    std::vector<std::vector<float>> values(kStreams);
    std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
    for (int call = 0; std::accumulate(done.begin(), done.end(), int64_t{0}) < kStreams * kSteps; ++call) {
      std::vector<StreamInput> inputs;
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        const int64_t wanted = call % 3 == 0 ? static_cast<int64_t>(random() % 6) : 1;  // mostly single steps
        if (const int64_t steps = std::min(wanted, kSteps - done[stream]); random() % 3 != 0) {
          inputs.push_back(sequences[stream].input(stream, std::exchange(done[stream], done[stream] + steps), steps));
        }
      }
      std::shuffle(inputs.begin(), inputs.end(), random);
      const std::vector<StreamOutput> outputs = streams.advance(inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        append(values[inputs[i].stream], outputs[i]);
      }
    }
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      expect_close(values[stream], solo(model, sequences[stream], kSteps));
    }
  }
}

TEST_P(OnDevice, ManyStreamsAndOneLongInputEqualSoloRuns) {
  constexpr int64_t kStreams = 1500;  // more than any graph holds
  const Model model = sensor();
  const Sequence sequence(model, 100, 0);
  Streams streams(model, kStreams);
  std::vector<StreamInput> inputs;
  inputs.reserve(kStreams);
  for (int64_t stream = 0; stream < kStreams; ++stream) {
    inputs.push_back(sequence.input(stream, 0, 1));
  }
  std::vector<float> values = streams.advance(inputs).back().values;
  inputs.back() = sequence.input(kStreams - 1, 1, 99);  // this takes several rounds
  append(values, streams.advance(inputs).back());
  expect_close(values, solo(model, sequence, 100));
}

TEST_P(OnDevice, ABadInputIsReportedForItsStreamWhoseStateIsKept) {
  const Model model = sensor();
  const Sequence good(model, 40000, 0);
  for (const int64_t steps : {1, 4, 20000}) {  // a single step, one round, several rounds
    for (const float value : {std::nanf(""), HUGE_VALF, 3e38F}) {
      Sequence bad = good;
      std::fill_n(bad.features.begin() + (1 + steps) * bad.width, bad.width, value);  // the call's last step
      Streams streams(model, 2);
      streams.advance(std::vector{good.input(0, 0, 2), good.input(1, 0, 2)});
      const std::string before = streams.save(0);

      const std::vector<StreamOutput> outputs =
          streams.advance(std::vector{bad.input(0, 2, steps), good.input(1, 2, steps)});
      EXPECT_EQ(outputs[0].status,
                std::isfinite(value) ? StreamStatus::kNonFiniteState : StreamStatus::kNonFiniteInput);
      EXPECT_TRUE(outputs[0].values.empty());
      EXPECT_EQ(streams.save(0), before);
      expect_close(streams.advance(good.input(0, 2, steps)).values, outputs[1].values);
    }
  }
}

TEST_P(OnDevice, AnUnknownTokenIsReportedForItsStream) {
  Streams streams(language(), 3);
  const std::string fresh = streams.save(0);
  const std::vector<int64_t> tokens = {1, 256, 2, -1};
  const std::span all(tokens);
  const auto outputs =
      streams.advance(std::vector<StreamInput>{{0, all.first(2)}, {1, all.first(1)}, {2, all.last(2)}});
  EXPECT_EQ(outputs[0].status, StreamStatus::kUnknownToken);
  EXPECT_EQ(outputs[1].status, StreamStatus::kOk);
  EXPECT_EQ(outputs[2].status, StreamStatus::kUnknownToken);
  EXPECT_EQ(streams.save(0), fresh);
  EXPECT_NE(streams.save(1), fresh);
}

TEST_P(OnDevice, TheCallersMistakesThrowAndChangeNothing) {
  const Model model = sensor();
  const Sequence sequence(model, 2, 0);
  Streams streams(model, 2);
  const std::string fresh = streams.save(0);
  const auto after_a_good_input = [&](const StreamInput& input) {
    return [&, input] { streams.advance(std::vector{sequence.input(0, 0, 1), input}); };
  };
  const std::vector<int64_t> tokens = {1};
  EXPECT_TRUE(throws<UsageError>("between 0 and 1, got 2", after_a_good_input(sequence.input(2, 0, 1))));
  EXPECT_TRUE(throws<UsageError>("named twice", after_a_good_input(sequence.input(0, 1, 1))));
  EXPECT_TRUE(throws<UsageError>("takes features", after_a_good_input({1, tokens})));
  EXPECT_TRUE(throws<UsageError>("whole steps", after_a_good_input({1, {}, std::span(sequence.features).first(4)})));
  EXPECT_EQ(streams.save(0), fresh);
}

TEST_P(OnDevice, ResetAndWarmUpTouchNoOtherStream) {
  const Model model = language();
  const Sequence sequence(model, 5, 0);
  Streams streams(model, 5);
  const std::string fresh = streams.save(0);
  streams.advance(std::vector{sequence.input(0, 0, 1), sequence.input(4, 0, 1)});
  const std::string advanced = streams.save(4);
  streams.reset(0);
  streams.warm_up();
  EXPECT_EQ(streams.save(0), fresh);
  EXPECT_EQ(streams.save(4), advanced);
  EXPECT_NE(advanced, fresh);
}

TEST_P(OnDevice, ASavedStateMovesBetweenThisDeviceAndTheCpu) {
  const Model model = language();
  const Sequence sequence(model, 30, 0);
  Streams here(model, 2);
  Streams cpu(Model(fixture("language.pt"), {.device = "cpu"}), 1);
  std::vector<float> values = here.advance(sequence.input(0, 0, 10)).values;
  cpu.restore(0, here.save(0));
  append(values, cpu.advance(sequence.input(0, 10, 10)));
  here.restore(1, cpu.save(0));
  append(values, here.advance(sequence.input(1, 20, 10)));
  expect_close(values, solo(model, sequence, 30));

  Streams bfloat16(Model(fixture("language.pt"), options("bfloat16")), 1);
  bfloat16.restore(0, here.save(1));
  EXPECT_EQ(bfloat16.save(0), here.save(1));
}

TEST_P(OnDevice, AForeignOrDamagedStateIsRefused) {
  Streams streams(language(), 1);
  const std::string saved = streams.save(0);
  EXPECT_TRUE(throws("another model", [&] { Streams(sensor(), 1).restore(0, saved); }));
  for (size_t i = 0; i < saved.size(); ++i) {
    std::string damaged = saved;
    damaged[i] ^= 1;
    EXPECT_TRUE(throws("stream 0: ", [&] { streams.restore(0, damaged); })) << i;
    EXPECT_TRUE(throws("stream 0: ", [&] { streams.restore(0, saved.substr(0, i)); })) << i;
  }
}

TEST_P(OnDevice, ThreadsMayShareAModelAndAStreamsObject) {
  constexpr int64_t kThreads = 4;
  constexpr int64_t kSteps = 100;
  const Model model = language();
  Streams shared(model, kThreads);
  const auto work = [&](int64_t thread) {
    const Sequence sequence(model, kSteps, thread);
    Streams own(model, 1);
    std::vector<float> from_shared;
    std::vector<float> from_own;
    for (int64_t step = 0; step < kSteps; ++step) {
      append(from_shared, shared.advance(sequence.input(thread, step, 1)));
      append(from_own, own.advance(sequence.input(0, step, 1)));
      shared.restore(thread, shared.save(thread));
    }
    expect_close(from_shared, solo(model, sequence, kSteps));
    expect_close(from_own, from_shared);
  };
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (int64_t thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, work, thread));
  }
  for (std::future<void>& thread : threads) {
    thread.get();
  }
}

// More objects than PyTorch has streams in its pool.
TEST_P(OnDevice, DestroyingSomeStreamsObjectsLeavesTheOthersWorking) {
  const Model model = language();
  const Sequence sequence(model, 2, 0);
  const auto step = [&](Streams& streams, int64_t at) {
    std::vector<StreamInput> inputs;
    inputs.reserve(streams.size());
    for (int64_t stream = 0; stream < streams.size(); ++stream) {
      inputs.push_back(sequence.input(stream, at, 1));
    }
    return streams.advance(inputs).back();
  };
  std::list<Streams> all;
  std::vector<float> first;
  for (int i = 0; i < 40; ++i) {
    first = step(all.emplace_back(model, 64), 0).values;
  }
  all.erase(all.begin(), std::next(all.begin(), 20));
  Streams(model, 64).warm_up();  // it reuses what the others have freed
  for (Streams& streams : all) {
    std::vector<float> values = first;
    append(values, step(streams, 1));
    expect_close(values, solo(model, sequence, 2));
  }
}

// The state was saved by release 0.1 after the bytes "the quick brown ".
TEST_P(OnDevice, AStateSavedByTheFirstReleaseRestores) {
  Streams streams(language(), 2);
  const std::string_view text = "the quick brown ";
  const std::vector<int64_t> tokens(text.begin(), text.end());
  streams.advance({0, tokens});
  streams.restore(1, detail::MappedFile(fixture("language.state")).bytes());
  expect_close(streams.advance({1, tokens}).values, streams.advance({0, tokens}).values);
}

}  // namespace
}  // namespace elman
