#include "training/recipe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "files/errors.h"

namespace elman::detail {

Recipe checked(Recipe recipe) {
  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  constexpr int64_t kMostLanes = int64_t{1} << 20;
  check_range("steps", recipe.steps, 1, kMaxCount);
  check_range("seq_len", recipe.seq_len, 1, kMaxSize);
  check_range("batch", recipe.batch, 1, kMostLanes);
  check_range("accumulate", recipe.accumulate, 1, kMostLanes / recipe.batch);
  check_range("lr", recipe.lr, 0, kLargestFloat);
  recipe.warmup = recipe.warmup.value_or(recipe.steps / 20);
  check_range("warmup", *recipe.warmup, 0, kMaxCount);
  check_range("weight_decay", recipe.weight_decay, 0, kLargestFloat);
  check_range("clip", recipe.clip, 0, kLargestFloat);
  check_range("seed", recipe.seed, 0, std::numeric_limits<int64_t>::max());
  check_range("val_every", recipe.val_every, 1, kMaxCount);
  check_range("val_limit", recipe.val_limit, 1, kMaxCount);
  check_range("patience", recipe.patience, 0, kMaxCount);
  return recipe;
}

Recipe fitted_to(std::span<const int64_t> lengths, Recipe recipe) {
  const int64_t rows = std::reduce(lengths.begin(), lengths.end());
  // A batch holds about an eighth of a small table, and an epoch has two validations.
  const int64_t batch_rows = std::clamp<int64_t>(rows / 8, 64, 4096);
  recipe.seq_len = std::min<int64_t>(rows < 2048 ? 16 : rows < 32768 ? 32 : 128, std::ranges::max(lengths));
  const int64_t lane_rows = std::min(recipe.seq_len, rows / std::ssize(lengths));
  recipe.batch = std::clamp<int64_t>(batch_rows / lane_rows, 1, 256);
  const int64_t epoch = rows / (recipe.batch * lane_rows) + 1;
  recipe.val_every = std::clamp<int64_t>(epoch / 2, 5, 250);
  recipe.steps = std::clamp<int64_t>(100 * epoch, 1000, 5000);
  recipe.warmup = 20;
  recipe.patience = 30;
  return recipe;
}

double learning_rate(const Recipe& recipe, int64_t step) {
  constexpr double kFloor = 0.1;
  const int64_t warmup = recipe.warmup.value_or(0);
  if (step <= warmup) {
    return recipe.lr * static_cast<double>(step) / static_cast<double>(warmup);
  }
  const double progress = static_cast<double>(step - warmup) / static_cast<double>(recipe.steps - warmup);
  return recipe.lr * (kFloor + (1 - kFloor) * (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace elman::detail
