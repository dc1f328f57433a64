// Checking a recipe, and its schedule.
#pragma once

#include <span>

#include "elman/training.h"

namespace elman::detail {

// The recipe with its defaults filled in. Throws a UsageError if a setting is out of range.
Recipe checked(Recipe recipe);

// The recipe with the sizes, schedule and patience that suit series of these lengths.
Recipe fitted_to(std::span<const int64_t> lengths, Recipe recipe);

// The rate of step 1, 2, ... of a checked recipe.
double learning_rate(const Recipe& recipe, int64_t step);

}  // namespace elman::detail
