#include "data/part.h"

#include <algorithm>
#include <cmath>

namespace elman::detail {
namespace {

// Welford's method, which keeps its digits when the mean is far larger than the deviation.
class Welford {
 public:
  explicit Welford(int64_t width) : mean_(width), squares_(width), count_(width) {}

  // Takes in a row, less `origin` if that is not empty.
  void add(std::span<const double> row, std::span<const double> origin = {}) {
    for (size_t column = 0; column < row.size(); ++column) {
      if (const double value = row[column] - (origin.empty() ? 0 : origin[column]); !std::isnan(value)) {
        const double distance = value - mean_[column];
        mean_[column] += distance / ++count_[column];
        squares_[column] += distance * (value - mean_[column]);
      }
    }
  }

  [[nodiscard]] Moments moments() const {
    Moments result = {{mean_.begin(), mean_.end()}, {}};
    for (size_t column = 0; column < mean_.size(); ++column) {
      const auto deviation = static_cast<float>(std::sqrt(squares_[column] / count_[column]));
      result.deviation.push_back(std::isnormal(deviation) ? deviation : 1.0F);
    }
    return result;
  }

 private:
  std::vector<double> mean_;
  std::vector<double> squares_;
  std::vector<double> count_;
};

}  // namespace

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

Moments Part::input_moments() const {
  const Array& inputs = dataset_->inputs().array();
  Welford sums(inputs.width());
  for (int64_t i = 0; i < sequences(); ++i) {
    inputs.for_each_row(sequence(i), [&](int64_t /*step*/, std::span<const double> row) { sums.add(row); });
  }
  return sums.moments();
}

Moments Part::target_moments(bool residual) const {
  Welford sums(dataset_->targets().width());
  for (int64_t i = 0; i < sequences(); ++i) {
    const Piece piece = sequence(i);
    const Piece due = dataset_->targets_of(piece);
    dataset_->targets().for_each_row(due, [&](int64_t step, std::span<const double> row) {
      const int64_t at = piece.end - due.end + step;
      sums.add(row,
               residual ? dataset_->inputs().array().read({piece.sequence, at, at + 1}) : std::span<const double>());
    });
  }
  return sums.moments();
}

}  // namespace elman::detail
