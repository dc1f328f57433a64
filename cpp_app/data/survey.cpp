#include "data/survey.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace elman::detail {
namespace {

constexpr double kNetCdfFill = 9.9e36;

// Such as 999, 9999 or 999.9, which many instruments write for a missing reading.
bool is_all_nines(double magnitude) {
  const double next = std::floor(magnitude) + 1;
  return next >= 100 && next == std::pow(10, std::round(std::log10(next)));
}

}  // namespace

void ColumnSurvey::add(int64_t sequence, int64_t step, std::span<const double> row) {
  for (size_t i = 0; i < row.size(); ++i) {
    const double value = row[i];
    if (std::isnan(value)) {
      continue;
    }
    Column& column = columns_[i];
    const double magnitude = std::abs(value);
    const double largest = column.count > 0 ? std::abs(column.extreme) : -1;
    if (magnitude != largest) {
      column.runner_up = std::max(column.runner_up, std::min(magnitude, largest));
    }
    if (magnitude > largest) {
      column.extreme = value;
      column.sequence = sequence;
      column.step = step;
    }
    column.origin = column.count > 0 ? column.origin : value;
    column.count += 1;
    const double offset = value - column.origin;
    const double error = value - static_cast<float>(value);
    column.sum += offset;
    column.squares += offset * offset;
    column.rounding += error * error;
  }
}

std::vector<Finding> ColumnSurvey::findings() const {
  const std::string file = array_.path().string();
  std::optional<Finding> fill;
  std::optional<Finding> rounded;
  for (int64_t i = 0; i < std::ssize(columns_); ++i) {
    const Column& column = columns_[i];
    const double largest = std::abs(column.extreme);
    const double others = column.runner_up;
    const bool fatal = others < 0 ? largest > kNetCdfFill : largest > 1e15 && largest > 1e9 * others;
    const bool stands_out = others > 0 && largest > (is_all_nines(largest) ? 3 : 1000) * others;
    if (fill ? fatal && !fill->fatal : fatal || stands_out) {
      fill = {cat(file, ": ", array_.place(column.sequence, column.step, i), " holds ", column.extreme,
                  others < 0 ? "" : cat(", and no other value of that column is beyond ", others),
                  "; if it is a fill value, replace it (NaN marks a missing target)"),
              fatal};
    }

    constexpr double kTolerated = 0.01;  // of the column's deviation
    const double variation = column.count > 0 ? column.squares - column.sum * column.sum / column.count : 0;
    if (!rounded && variation > 0 && column.rounding > kTolerated * kTolerated * variation) {
      rounded = {cat(file, ": column ", i, " varies by ", std::sqrt(variation / column.count), " around ",
                     column.origin + column.sum / column.count, ", and rounding to the model's float32 changes it by ",
                     std::sqrt(column.rounding / column.count), "; subtract its offset first")};
    }
  }
  std::vector<Finding> all;
  for (const std::optional<Finding>& finding : {fill, rounded}) {
    if (finding) {
      all.push_back(*finding);
    }
  }
  return all;
}

}  // namespace elman::detail
