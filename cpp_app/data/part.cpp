#include "data/part.h"

#include <algorithm>
#include <cmath>

namespace elman::detail {

Part::Part(const Dataset& dataset, int64_t begin, int64_t end) : dataset_(&dataset), begin_(begin), end_(end) {
  for (int64_t i = 0; i < sequences(); ++i) {
    const int64_t size = sequence(i).size();
    nonempty_sequences_ += size > 0 ? 1 : 0;
    steps_ += size;
    longest_ = std::max(longest_, size);
  }
}

Part::Part(const Dataset& dataset)
    : Part(dataset, 0, dataset.inputs().sequences() == 1 ? dataset.whole(0).end : dataset.inputs().sequences()) {
  if (steps() == 0) {
    fail(dataset.path(), "too short: it holds no target to score");
  }
}

std::pair<Part, Part> Part::split() const {
  // The last token of a text has no target, and the first token of the validation part is not one for training.
  const int64_t unscored = one_sequence() && dataset_->task() == Task::kLanguage ? 1 : 0;
  const int64_t cut = (end_ + unscored) * 9 / 10;
  const Part first(*dataset_, 0, cut - unscored);
  const Part last(*dataset_, cut, end_);
  if (first.steps() <= 0 || last.steps() <= 0 || (one_sequence() && !can_be_cut())) {
    fail(dataset_->path(), "too short to train on nine tenths and validate on the rest");
  }
  return {first, last};
}

Piece Part::sequence(int64_t index) const {
  return one_sequence() ? Piece{0, begin_, end_} : dataset_->whole(begin_ + index);
}

// Welford's method, which keeps its digits when the mean is far larger than the deviation.
Moments Part::moments(const Array& array, const std::function<Piece(const Piece&)>& rows_of) const {
  std::vector<double> mean(array.width());
  std::vector<double> squares(array.width());
  std::vector<double> count(array.width());
  for (int64_t i = 0; i < sequences(); ++i) {
    array.for_each_row(rows_of(sequence(i)), [&](int64_t /*step*/, std::span<const double> row) {
      for (size_t column = 0; column < row.size(); ++column) {
        if (!std::isnan(row[column])) {
          const double distance = row[column] - mean[column];
          mean[column] += distance / ++count[column];
          squares[column] += distance * (row[column] - mean[column]);
        }
      }
    });
  }
  Moments result = {{mean.begin(), mean.end()}, {}};
  for (size_t column = 0; column < mean.size(); ++column) {
    const auto deviation = static_cast<float>(std::sqrt(squares[column] / count[column]));
    result.deviation.push_back(std::isnormal(deviation) ? deviation : 1.0F);
  }
  return result;
}

Moments Part::input_moments() const {
  return moments(dataset_->inputs().array(), [](const Piece& piece) { return piece; });
}

Moments Part::target_moments() const {
  return moments(dataset_->targets(), [this](const Piece& piece) { return dataset_->targets_of(piece); });
}

}  // namespace elman::detail
