#include "elman/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "helpers.h"

namespace elman {
namespace {

using Shares = std::array<double, 4>;

void expect_shares(const SamplerOptions& options, const Shares& expected) {
  const std::array logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  constexpr int kDraws = 40000;
  Sampler sample(options);
  Shares shares{};
  for (int draw = 0; draw < kDraws; ++draw) {
    shares.at(sample(logits)) += 1.0 / kDraws;
  }
  for (size_t token = 0; token < shares.size(); ++token) {
    EXPECT_NEAR(shares[token], expected[token], expected[token] == 0 ? 0 : 0.01) << "token " << token;
  }
}

TEST(Sampler, FollowsTheSoftmax) { expect_shares({}, {0.1, 0.4, 0.2, 0.3}); }

TEST(Sampler, TemperatureSharpens) {
  expect_shares({.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 1e-300}, {0, 1, 0, 0});
}

TEST(Sampler, TopKKeepsTheLikeliest) {
  expect_shares({.top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0});
  expect_shares({.top_k = 99}, {0.1, 0.4, 0.2, 0.3});
}

TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) {
  expect_shares({.top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  expect_shares({.top_p = 0.01}, {0, 1, 0, 0});
  expect_shares({.top_k = 2, .top_p = 0.5}, {0, 1, 0, 0});
}

// The nucleus by its definition: the tokens in order of likelihood, and the running sum of their probabilities.
struct SortedNucleus {
  SortedNucleus(const std::vector<float>& logits, const SamplerOptions& options) : ids(logits.size()) {
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::sort(ids, {}, [&](int64_t id) { return std::pair(-logits[id], id); });
    ids.resize(options.top_k > 0 ? options.top_k : ids.size());
    for (const int64_t id : ids) {
      sums.push_back(sums.back() + std::exp((logits[id] - logits[ids[0]]) / options.temperature));
    }
    const double mass = *std::ranges::lower_bound(sums, options.top_p * sums.back());
    std::ranges::transform(sums, sums.begin(), [&](double sum) { return sum / mass; });
  }

  std::vector<int64_t> ids;
  std::vector<double> sums = {0};  // before each token, as a share of the nucleus
};

TEST(Sampler, DrawsFromALargeVocabularyAsSortingItWould) {
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::vector<float> logits(50257);
  for (const float spread : {0.0F, 0.01F, 3.0F, 40.0F}) {
    // Rounded, as a 16-bit model's are, so that many tie.
    std::ranges::generate(logits,
                          [&] { return spread * std::round(std::normal_distribution<float>(0, 64)(random)) / 64; });
    for (const SamplerOptions options :
         {SamplerOptions{.top_p = 0.9, .seed = 1}, SamplerOptions{.temperature = 0.3, .top_p = 0.999, .seed = 2},
          SamplerOptions{.top_k = 1000, .top_p = 0.5, .seed = 3}}) {
      const SortedNucleus expected(logits, options);
      Sampler sample(options);
      std::mt19937_64 uniforms(options.seed);
      for (int draw = 0; draw < 50; ++draw) {
        const double uniform = std::ldexp(static_cast<double>(uniforms() >> 11), -53);
        const size_t rank = std::ranges::find(expected.ids, sample(logits)) - expected.ids.begin();
        ASSERT_LT(rank, expected.ids.size());
        EXPECT_LE(expected.sums[rank], uniform + 1e-6) << spread;
        EXPECT_GE(expected.sums[rank + 1], uniform - 1e-6) << spread;
      }
    }
  }
}

TEST(Sampler, MinusInfinityBansATokenAndNanIsAnError) {
  Sampler sample;
  EXPECT_EQ(sample(std::array{-HUGE_VALF, 0.0F, -HUGE_VALF}), 1);
  EXPECT_TRUE(test::throws("not finite", [&] { sample(std::array{0.0F, std::nanf("")}); }));
  EXPECT_TRUE(test::throws("not finite", [&] { sample(std::array{-HUGE_VALF}); }));
}

}  // namespace
}  // namespace elman
