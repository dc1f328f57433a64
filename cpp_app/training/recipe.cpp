#include "training/recipe.h"

#include <cmath>
#include <limits>
#include <numbers>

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
