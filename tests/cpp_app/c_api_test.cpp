#include "elman/c_api.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <future>
#include <limits>
#include <string>
#include <vector>

#include "elman/sampler.h"
#include "elman/streams.h"
#include "files/file.h"

namespace {

constexpr const char* kSensor = ELMAN_RELEASE_DIR "/sensor.pt";  // 3 features, 2 outputs
constexpr const char* kLanguage = ELMAN_RELEASE_DIR "/language.pt";
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Succeeds if a call gave this status, and its message holds `words`.
testing::AssertionResult fails(ElmanStatus status, const std::string& words,
                               ElmanStatus expected = ELMAN_INVALID_ARGUMENT) {
  const std::string message = elman_last_error();
  return testing::AssertionResult(status == expected && message.find(words) != std::string::npos)
         << "status " << status << ": " << message;
}

class CApi : public testing::Test {
 protected:
  void open(const char* path) {
    ElmanModelOptions options = ELMAN_MODEL_OPTIONS_INIT;
    options.device = "cpu";
    ASSERT_EQ(elman_model_load(path, &options, &model_), ELMAN_OK) << elman_last_error();
    ASSERT_EQ(elman_streams_create(model_, 4, nullptr, &streams_), ELMAN_OK) << elman_last_error();
  }

  void TearDown() override {
    elman_model_free(model_);
    elman_streams_free(streams_);
  }

  std::string saved(int64_t id) {
    size_t size = 0;
    EXPECT_EQ(elman_streams_save(streams_, id, nullptr, 0, &size), ELMAN_OK);
    std::string bytes(size, '\0');
    EXPECT_EQ(elman_streams_save(streams_, id, bytes.data(), size, &size), ELMAN_OK);
    return bytes;
  }

  ElmanModel* model_ = nullptr;
  ElmanStreams* streams_ = nullptr;
};

TEST_F(CApi, DescribesAModel) {
  open(kSensor);
  const ElmanModelInfo* info = nullptr;
  ASSERT_EQ(elman_model_info(model_, &info), ELMAN_OK);
  const elman::Model expected(kSensor, {.device = "cpu"});
  EXPECT_EQ((std::array{info->features, info->vocab_size, info->outputs, info->state_size}),
            (std::array<int64_t, 4>{3, 0, 2, expected.info().state_size}));
  EXPECT_STREQ(info->device, "cpu");
  EXPECT_STREQ(info->dtype, "float32");
  EXPECT_EQ(info->fingerprint, expected.info().fingerprint);
  EXPECT_EQ(info->metadata, expected.info().metadata);
  EXPECT_STREQ(info->warnings, "");
  EXPECT_STREQ(info->why_not_native, "");
  EXPECT_TRUE(elman::build_description().starts_with(std::string(elman_version()) + " ("));
}

TEST_F(CApi, ABatchEqualsTheCppApiAndARefusedStreamGetsNan) {
  open(kSensor);
  elman_model_free(std::exchange(model_, nullptr));  // the streams keep it alive
  const std::string fresh = saved(0);
  const std::array<int64_t, 4> ids = {3, 0, 2, 1};
  const std::array<int64_t, 4> steps = {2, 1, 0, 1};
  const std::vector<float> features = {1, 2, 3, 4, 5, 6, 7, kNan, 9, -1, -2, -3};
  std::vector<float> outputs(9, 42);
  std::array<ElmanStreamStatus, 4> statuses = {-1, -1, -1, -1};
  ASSERT_EQ(elman_streams_advance_features(streams_, 4, ids.data(), steps.data(), features.data(), features.size(),
                                           outputs.data(), outputs.size(), statuses.data()),
            ELMAN_OK);

  elman::Streams cpp(elman::Model(kSensor, {.device = "cpu"}), 4);
  const std::vector<elman::StreamInput> inputs = {{.stream = 3, .features = std::span(features).first(6)},
                                                  {.stream = 1, .features = std::span(features).last(3)}};
  const std::vector<elman::StreamOutput> expected = cpp.advance(inputs);
  EXPECT_EQ(statuses, (std::array<ElmanStreamStatus, 4>{0, ELMAN_STREAM_NON_FINITE_INPUT, 0, 0}));
  EXPECT_EQ(std::vector(&outputs[0], &outputs[4]), expected[0].values);
  EXPECT_TRUE(std::isnan(outputs[4]) && std::isnan(outputs[5]));
  EXPECT_EQ(std::vector(&outputs[6], &outputs[8]), expected[1].values);
  EXPECT_EQ(outputs[8], 42);
  EXPECT_EQ(saved(0), fresh);
  EXPECT_EQ(saved(3), cpp.save(3));
  ASSERT_EQ(elman_streams_reset(streams_, 3), ELMAN_OK);
  EXPECT_EQ(saved(3), fresh);
}

TEST_F(CApi, TheLastStepsAloneNeedRoomForThemAlone) {
  open(kLanguage);
  const std::array<int64_t, 3> ids = {3, 0, 2};
  const std::array<int64_t, 3> steps = {2, 0, 3};
  const std::vector<int64_t> tokens = {1, 256, 3, 4, 5};
  std::vector<float> outputs(512);
  std::array<ElmanStreamStatus, 3> statuses = {};
  const auto advance = [&](size_t capacity) {
    return elman_streams_advance_tokens_last(streams_, 3, ids.data(), steps.data(), tokens.data(), tokens.size(),
                                             outputs.data(), capacity, statuses.data());
  };
  EXPECT_TRUE(fails(advance(511), "outputs_capacity is 511, but 2 steps give 256 values each"));
  ASSERT_EQ(advance(512), ELMAN_OK);
  EXPECT_EQ(statuses, (std::array<ElmanStreamStatus, 3>{ELMAN_STREAM_UNKNOWN_TOKEN, 0, 0}));
  EXPECT_TRUE(std::isnan(outputs[0]) && std::isnan(outputs[255]));
  const std::vector<float> all =
      elman::Streams(elman::Model(kLanguage, {.device = "cpu"}), 1).advance({0, std::span(tokens).last(3)}).values;
  EXPECT_EQ(std::vector(outputs.end() - 256, outputs.end()), std::vector(all.end() - 256, all.end()));
}

TEST_F(CApi, ContinuesATextFromAStateOfTheFirstRelease) {
  open(kLanguage);
  const elman::detail::MappedFile state(ELMAN_RELEASE_DIR "/language.state");  // after "the quick brown "
  ASSERT_EQ(elman_streams_warm_up(streams_), ELMAN_OK);
  ASSERT_EQ(elman_streams_restore(streams_, 2, state.bytes().data(), state.bytes().size()), ELMAN_OK);
  ElmanSamplerOptions options = ELMAN_SAMPLER_OPTIONS_INIT;
  options.temperature = 0;
  ElmanSampler* sampler = nullptr;
  ASSERT_EQ(elman_sampler_create(&options, &sampler), ELMAN_OK);

  std::string text;
  const int64_t id = 2;
  const int64_t steps = 1;
  std::array<float, 256> logits = {};
  for (int64_t token = 'f'; text.size() < 9;) {
    text += static_cast<char>(token);
    ElmanStreamStatus status = -1;
    ASSERT_EQ(elman_streams_advance_tokens(streams_, 1, &id, &steps, &token, 1, logits.data(), 256, &status), ELMAN_OK);
    ASSERT_EQ(status, ELMAN_STREAM_OK);
    ASSERT_EQ(elman_sampler_draw(sampler, logits.data(), logits.size(), &token), ELMAN_OK);
  }
  EXPECT_EQ(text, "fox jumps");
  elman_sampler_free(sampler);
}

TEST_F(CApi, TheSamplerTakesEveryOption) {
  const ElmanSamplerOptions options = {sizeof options, 1.5, 4, 0.9, 7};
  ElmanSampler* sampler = nullptr;
  ASSERT_EQ(elman_sampler_create(&options, &sampler), ELMAN_OK);
  elman::Sampler expected({.temperature = 1.5, .top_k = 4, .top_p = 0.9, .seed = 7});
  const std::vector<float> logits = {0.5, 2, -1, 1.5, 0, 1};
  int64_t token = -1;
  for (int draw = 0; draw < 100; ++draw) {
    ASSERT_EQ(elman_sampler_draw(sampler, logits.data(), logits.size(), &token), ELMAN_OK);
    ASSERT_EQ(token, expected(logits));
  }
  EXPECT_TRUE(fails(elman_sampler_draw(sampler, &kNan, 1, &token), "not finite", ELMAN_FAILED));
  EXPECT_TRUE(fails(elman_sampler_draw(sampler, logits.data(), 0, &token), "size must be between 1"));
  EXPECT_TRUE(fails(elman_sampler_draw(sampler, nullptr, 1, &token), "logits must not be null"));
  EXPECT_TRUE(fails(elman_sampler_draw(sampler, logits.data(), 1, nullptr), "token must not be null"));
  EXPECT_TRUE(fails(elman_sampler_draw(nullptr, logits.data(), 1, &token), "sampler must not be null"));
  elman_sampler_free(sampler);
}

TEST_F(CApi, NullPointersGetAStatus) {
  open(kSensor);
  ElmanModel* model = model_;
  ElmanStreams* streams = streams_;
  const ElmanModelInfo* info = nullptr;
  size_t size = 0;
  EXPECT_TRUE(fails(elman_model_load(nullptr, nullptr, &model), "path must not be null"));
  EXPECT_TRUE(fails(elman_streams_create(nullptr, 1, nullptr, &streams), "model must not be null"));
  EXPECT_TRUE(model == nullptr && streams == nullptr);
  EXPECT_TRUE(fails(elman_model_load(kSensor, nullptr, nullptr), "model must not be null"));
  EXPECT_TRUE(fails(elman_model_info(nullptr, &info), "model must not be null"));
  EXPECT_TRUE(fails(elman_model_info(model_, nullptr), "info must not be null"));
  EXPECT_TRUE(fails(elman_load_library(nullptr), "path must not be null"));
  EXPECT_TRUE(fails(elman_streams_create(model_, 1, nullptr, nullptr), "streams must not be null"));
  EXPECT_TRUE(fails(elman_streams_reset(nullptr, 0), "streams must not be null"));
  EXPECT_TRUE(fails(elman_streams_save(streams_, 0, nullptr, 0, nullptr), "size must not be null"));
  EXPECT_TRUE(fails(elman_streams_warm_up(nullptr), "streams must not be null"));
  EXPECT_TRUE(fails(elman_streams_save(streams_, 0, nullptr, 9, &size), "bytes must not be null"));
  EXPECT_TRUE(fails(elman_streams_save(nullptr, 0, nullptr, 0, &size), "streams must not be null"));
  EXPECT_TRUE(fails(elman_streams_restore(streams_, 0, nullptr, 9), "bytes must not be null"));
  EXPECT_TRUE(fails(elman_streams_restore(nullptr, 0, "x", 1), "streams must not be null"));
  EXPECT_TRUE(fails(elman_sampler_create(nullptr, nullptr), "sampler must not be null"));
  elman_sampler_free(nullptr);
}

TEST_F(CApi, AWrongCallToAdvanceChangesNothing) {
  open(kSensor);
  const std::string fresh = saved(0);
  const std::array<float, 9> x = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  std::array<float, 6> y = {};
  std::array<ElmanStreamStatus, 2> codes = {};
  const auto call = [&](std::array<int64_t, 2> ids, std::array<int64_t, 2> steps, size_t size, size_t capacity) {
    return elman_streams_advance_features(streams_, 2, ids.data(), steps.data(), x.data(), size, y.data(), capacity,
                                          codes.data());
  };
  EXPECT_TRUE(fails(call({0, 1}, {1, 1}, 5, 4), "features_size is 5, but the steps take at least 6"));
  EXPECT_TRUE(fails(call({0, 1}, {1, 1}, 9, 6), "features_size is 9, but the steps take 6"));
  EXPECT_TRUE(fails(call({0, 1}, {1, 1}, 6, 3), "outputs_capacity is 3"));
  EXPECT_TRUE(fails(call({0, 1}, {3, -1}, 9, 6), "steps must be between 0"));
  EXPECT_TRUE(fails(call({0, 1}, {1, INT64_MAX}, 6, 4), "steps must be between 0"));
  EXPECT_TRUE(fails(call({0, 1}, {1, 1}, SIZE_MAX, 4), "features cannot have a size"));
  EXPECT_TRUE(fails(call({0, 4}, {1, 1}, 6, 4), "stream must be between 0 and 3"));
  EXPECT_TRUE(fails(call({0, 0}, {1, 1}, 6, 4), "named twice"));

  const int64_t zero = 0;
  const int64_t one = 1;
  const auto advance = elman_streams_advance_features;
  EXPECT_TRUE(fails(advance(nullptr, 1, &zero, &one, x.data(), 3, y.data(), 2, codes.data()), "streams must not"));
  EXPECT_TRUE(fails(advance(streams_, 1, nullptr, &one, x.data(), 3, y.data(), 2, codes.data()), "ids must not"));
  EXPECT_TRUE(fails(advance(streams_, 1, &zero, nullptr, x.data(), 3, y.data(), 2, codes.data()), "steps must not"));
  EXPECT_TRUE(fails(advance(streams_, 1, &zero, &one, nullptr, 3, y.data(), 2, codes.data()), "features must not"));
  EXPECT_TRUE(fails(advance(streams_, 1, &zero, &one, x.data(), 3, nullptr, 2, codes.data()), "outputs must not"));
  EXPECT_TRUE(fails(advance(streams_, 1, &zero, &one, x.data(), 3, y.data(), 2, nullptr), "statuses must not"));
  EXPECT_TRUE(fails(advance(streams_, 5, &zero, &one, x.data(), 3, y.data(), 2, codes.data()), "count must be"));
  EXPECT_TRUE(fails(elman_streams_advance_tokens(streams_, 1, &zero, &one, &one, 1, y.data(), 2, codes.data()),
                    "the model takes features"));
  EXPECT_EQ(advance(streams_, 0, nullptr, nullptr, nullptr, 0, nullptr, 0, nullptr), ELMAN_OK);
  EXPECT_EQ(saved(0), fresh);
}

TEST_F(CApi, BadOptionsFilesAndStatesGetAStatus) {
  ElmanModelOptions options = ELMAN_MODEL_OPTIONS_INIT;
  options.dtype = "int4";
  EXPECT_TRUE(fails(elman_model_load(kSensor, &options, &model_), "dtype"));
  options.device = nullptr;
  EXPECT_TRUE(fails(elman_model_load(kSensor, &options, &model_), "device must not be null"));
  for (const size_t size : {size_t{0}, sizeof options - 1, sizeof options + 8}) {
    options.struct_size = size;
    EXPECT_TRUE(fails(elman_model_load(kSensor, &options, &model_), "struct_size"));
  }
  EXPECT_TRUE(fails(elman_model_load("absent.pt", nullptr, &model_), "absent.pt", ELMAN_FAILED));
  EXPECT_TRUE(fails(elman_load_library(kSensor), "not a shared library", ELMAN_FAILED));
  EXPECT_TRUE(fails(elman_set_threads(0), "threads must be between"));

  open(kSensor);
  ElmanStreams* none = nullptr;
  EXPECT_TRUE(fails(elman_streams_create(model_, 0, nullptr, &none), "streams must be between"));
  std::string state = saved(0);
  size_t size = 0;
  EXPECT_TRUE(fails(elman_streams_save(streams_, 0, state.data(), state.size() - 1, &size), "capacity is"));
  EXPECT_EQ(size, state.size());
  EXPECT_TRUE(fails(elman_streams_restore(streams_, 0, state.data(), size - 1), "truncated", ELMAN_FAILED));
}

TEST_F(CApi, EachThreadHasItsOwnLastError) {
  const ElmanStatus status = elman_set_threads(0);
  std::async(std::launch::async, [] {
    EXPECT_STREQ(elman_last_error(), "");
    EXPECT_TRUE(fails(elman_streams_reset(nullptr, 0), "streams"));
  }).get();
  EXPECT_TRUE(fails(status, "threads"));
}

// Programs that were built against the first header depend on these. Members may be added after them.
static_assert(offsetof(ElmanModelOptions, features) == 24 && offsetof(ElmanStreamsOptions, cuda_graphs) == 8 &&
              offsetof(ElmanSamplerOptions, seed) == 32 && offsetof(ElmanModelInfo, warnings) == 64);

}  // namespace
