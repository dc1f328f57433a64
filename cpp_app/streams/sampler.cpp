// Top-p needs the tokens in order of likelihood, but only at two places: where the nucleus ends, and where the draw
// falls. So nothing is sorted. A histogram of the weights leads to each place's bucket, and a selection to its token.

#include "elman/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "common/pack.h"
#include "files/errors.h"

namespace elman {
namespace {

// The portable pack, so that a seed draws the same tokens on every x86 processor.
using Pack = kernels::Pack<float>;
constexpr int kWidth = Pack::kWidth;
constexpr float kBanned = -std::numeric_limits<float>::infinity();

// Calls use(first, pack) on all logits. Banned ones fill the last pack.
template <class Use>
void for_each_pack(std::span<const float> logits, Use use) {
  size_t first = 0;
  Pack pack;
  for (; first + kWidth <= logits.size(); first += kWidth) {
    std::memcpy(&pack.lanes, &logits[first], sizeof pack);
    use(first, pack);
  }
  for (int lane = 0; lane < kWidth; ++lane) {
    pack.lanes[lane] = first + lane < logits.size() ? logits[first + lane] : kBanned;
  }
  use(first, pack);
}

// NaN if any logit is.
float highest_of(std::span<const float> logits) {
  Pack::Lanes highest = Pack(kBanned).lanes;
  Pack::Integers is_nan = {};
  for_each_pack(logits, [&](size_t /*first*/, Pack pack) {
    highest = pack.lanes > highest ? pack.lanes : highest;
    is_nan |= pack.lanes != pack.lanes;  // NOLINT(misc-redundant-expression)
  });
  float result = kBanned;
  for (int lane = 0; lane < kWidth; ++lane) {
    if (is_nan[lane] != 0) {
      return std::numeric_limits<float>::quiet_NaN();
    }
    result = std::max(result, highest[lane]);
  }
  return result;
}

struct Token {
  float logit;
  float weight;
  size_t id;

  // The likelier comes first.
  bool operator<(const Token& other) const { return logit != other.logit ? logit > other.logit : id < other.id; }
};

// The softmax of some logits, not normalised. An object is kept for its buffers.
class Distribution {
 public:
  struct Place {
    size_t id;
    double mass;  // of this token and all before it
  };

  void assign(std::span<const float> logits, float highest, double temperature) {
    logits_ = logits;
    weights_.resize(logits.size() + kWidth);
    buckets_.resize(weights_.size());
    masses_.assign(std::clamp<size_t>(logits.size() / 8, 1, kMostBuckets), 0);
    const auto sharpness = static_cast<float>(std::min<double>(1 / temperature, std::numeric_limits<float>::max()));
    const auto last = static_cast<float>(masses_.size() - 1);
    for_each_pack(logits, [&, weights = weights_.data(), buckets = buckets_.data()](size_t first, Pack pack) {
      const Pack log_weight = (pack - highest) * sharpness, weight = exp_of_negative(log_weight);
      const Pack depth = log_weight * (-last / kDepth);
      const auto bucket = __builtin_convertvector(if_below(depth, last, depth, last).lanes, Pack::Integers);
      std::memcpy(weights + first, &weight, sizeof weight);
      std::memcpy(buckets + first, &bucket, sizeof bucket);
    });
    weights_.resize(logits.size());
  }

  // The token at `uniform`, a share of the mass, with the tokens in the order of their ids.
  [[nodiscard]] size_t draw(double uniform) const {
    double rest = uniform * std::reduce(weights_.begin(), weights_.end(), 0.0, std::plus<double>());
    return passing(weights_, rest);
  }

  // The same among the fewest likeliest tokens that hold `top_p` of the mass, in their order.
  [[nodiscard]] size_t draw_from_nucleus(double uniform, double top_p) {
    for (size_t id = 0; id < weights_.size(); ++id) {
      masses_[buckets_[id]] += weights_[id];
    }
    const double total = std::reduce(masses_.begin(), masses_.end());
    const double nucleus = first_past(std::nextafter(top_p * total, 0.0)).mass;
    return first_past(uniform * nucleus).id;
  }

 private:
  static constexpr size_t kMostBuckets = 4096;
  static constexpr float kDepth = 24;  // the buckets divide the log weights from 0 to minus this; the last has the rest

  // The first index at which the sum of `weights` passes `mass`, of which it leaves what earlier ones do not hold.
  // Where rounding keeps the sum short, it is the last that has any weight.
  template <class Weight>
  static size_t passing(const std::vector<Weight>& weights, double& mass) {
    size_t last = weights.size() - 1;
    while (weights[last] == 0) {
      --last;
    }
    size_t index = 0;
    for (; index < last && mass >= weights[index]; ++index) {
      mass -= weights[index];
    }
    return index;
  }

  // The first token, from the likeliest on, that takes the sum of the weights past `mass`.
  Place first_past(double mass) {
    double rest = mass;
    collect(static_cast<int32_t>(passing(masses_, rest)));
    auto begin = members_.begin(), end = members_.end();
    while (end - begin > 1) {
      const auto middle = begin + (end - begin) / 2;
      std::nth_element(begin, middle, end);
      const double before = std::transform_reduce(begin, middle, 0.0, std::plus<double>(), std::mem_fn(&Token::weight));
      if (rest < before) {
        end = middle;
      } else {
        begin = middle;
        rest -= before;
      }
    }
    return {begin->id, mass - rest + begin->weight};
  }

  void collect(int32_t bucket) {
    constexpr size_t kBlock = 32;  // few blocks have a member, and SIMD finds those that do
    members_.clear();
    for (size_t first = 0; first < weights_.size(); first += kBlock) {
      const size_t end = std::min(first + kBlock, weights_.size());
      int32_t found = end - first < kBlock ? 1 : 0;
      if (found == 0) {
        for (size_t i = 0; i < kBlock; ++i) {
          found |= buckets_[first + i] == bucket ? -1 : 0;
        }
      }
      for (size_t id = first; found != 0 && id < end; ++id) {
        if (buckets_[id] == bucket && weights_[id] > 0) {
          members_.push_back({logits_[id], weights_[id], id});
        }
      }
    }
  }

  std::span<const float> logits_;
  std::vector<float> weights_;    // 1 for the likeliest token
  std::vector<int32_t> buckets_;  // of each token; likelier ones have lower buckets
  std::vector<double> masses_;    // of each bucket
  std::vector<Token> members_;    // of one bucket
};

// The `count` likeliest tokens, in order. Whenever there are twice as many, it drops the worse half and raises the bar.
void keep_likeliest(std::span<const float> logits, size_t count, std::vector<Token>& kept) {
  const auto trim = [&] {
    std::nth_element(kept.begin(), kept.begin() + static_cast<int64_t>(count) - 1, kept.end());
    kept.resize(count);
    return kept.back().logit;
  };
  kept.clear();
  float bar = kBanned;
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] > bar) {
      kept.push_back({logits[id], 0, id});
      bar = kept.size() == 2 * count ? trim() : bar;
    }
  }
  if (kept.size() > count) {
    trim();
  }
  std::sort(kept.begin(), kept.end());
}

}  // namespace

Sampler::Sampler(const SamplerOptions& options) : options_(options), random_(options.seed) {
  detail::check_range("temperature", options.temperature, 0, 1e6);
  detail::check_range("top_k", options.top_k, 0, detail::kMaxSize);
  detail::check_range("seed", options.seed, 0, std::numeric_limits<int64_t>::max());
  if (const bool valid = options.top_p > 0 && options.top_p <= 1; !valid) {
    throw UsageError(detail::cat("top_p must be above 0 and at most 1, got ", options.top_p));
  }
}

int64_t Sampler::operator()(std::span<const float> logits) {
  const float highest = highest_of(logits);
  if (!std::isfinite(highest)) {
    throw Error("logits: the model's outputs are not finite");
  }
  if (options_.temperature == 0) {
    return std::find(logits.begin(), logits.end(), highest) - logits.begin();
  }

  thread_local Distribution distribution;
  thread_local std::vector<Token> kept;
  thread_local std::vector<float> kept_logits;
  const bool has_top_k = options_.top_k > 0;
  if (has_top_k) {
    keep_likeliest(logits, options_.top_k, kept);
    kept_logits.resize(kept.size());
    std::transform(kept.begin(), kept.end(), kept_logits.begin(), std::mem_fn(&Token::logit));
  }
  distribution.assign(has_top_k ? kept_logits : logits, highest, options_.temperature);

  // std::uniform_real_distribution differs between standard libraries, and a seed should not.
  const double uniform = std::ldexp(static_cast<double>(random_() >> 11), -53);
  const size_t drawn =
      options_.top_p < 1 ? distribution.draw_from_nucleus(uniform, options_.top_p) : distribution.draw(uniform);
  return static_cast<int64_t>(has_top_k ? kept[drawn].id : drawn);
}

}  // namespace elman
