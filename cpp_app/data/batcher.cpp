#include "data/batcher.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace elman::detail {
namespace {

// Copies rows of `width` values to the start of `lane`, and repeats the last one to its end. Zeros would lie far
// outside the range of many sensors, and could overflow once normalised.
template <class T>
void copy_padded(std::span<const double> rows, size_t width, std::span<T> lane) {
  std::copy(rows.begin(), rows.end(), lane.begin());
  for (size_t i = rows.size(); i < lane.size(); ++i) {
    lane[i] = lane[i - width];
  }
}

}  // namespace

Batcher::Batcher(const Dataset& dataset, Order order, int64_t lanes, int64_t seq_len)
    : dataset_(&dataset), order_(std::move(order)), seq_len_(seq_len), position_{0, std::vector<Piece>(lanes)} {
  batch_.lanes = lanes;
}

void Batcher::deal() {
  batch_.fresh.assign(batch_.lanes, 0);
  batch_.steps = 0;
  for (int64_t lane = 0; lane < batch_.lanes; ++lane) {
    Piece& left = position_.lanes[lane];
    while (left.size() == 0) {
      batch_.fresh[lane] = 1;
      const std::optional<Piece> piece = order_(position_.next_piece);
      if (!piece) {
        break;
      }
      left = *piece;
      ++position_.next_piece;
    }
    batch_.steps = std::max(batch_.steps, std::min(left.size(), seq_len_));
  }
}

const Batch* Batcher::next() {
  deal();
  if (batch_.steps == 0) {
    return nullptr;
  }
  const int64_t cells = batch_.lanes * batch_.steps;
  const bool language = task() == Task::kLanguage;
  batch_.tokens.assign(language ? cells : 0, 0);
  batch_.features.assign(language ? 0 : cells * dataset_->inputs().array().width(), 0);
  const bool regression = task() == Task::kRegression;
  batch_.labels.assign(regression ? 0 : cells, kNoTarget);
  batch_.values.assign(regression ? cells * dataset_->targets().width() : 0, std::numeric_limits<float>::quiet_NaN());
  batch_.naive.assign(dataset_->naive() ? cells * dataset_->targets().width() : 0, 0);
  batch_.input_count = 0;
  batch_.target_count = 0;
  batch_.value_count = 0;
  for (int64_t lane = 0; lane < batch_.lanes; ++lane) {
    Piece& left = position_.lanes[lane];
    if (left.size() > 0) {
      const Piece piece = {left.sequence, left.begin, std::min(left.begin + batch_.steps, left.end)};
      fill_lane(lane, piece);
      left.begin = piece.end;
    }
  }
  return &batch_;
}

void Batcher::fill_lane(int64_t lane, const Piece& piece) {
  const int64_t first = lane * batch_.steps;
  const Array& inputs = dataset_->inputs().array();
  if (task() == Task::kLanguage) {
    copy_padded(inputs.read(piece), 1, std::span(batch_.tokens).subspan(first, batch_.steps));
  } else {
    const int64_t width = inputs.width();
    copy_padded(inputs.read(piece), width, std::span(batch_.features).subspan(first * width, batch_.steps * width));
  }

  const Piece due = dataset_->targets_of(piece);
  const std::span<const double> targets = dataset_->targets().read(due);
  const int64_t first_due = first + piece.size() - due.size();
  const int64_t width = dataset_->targets().width();
  if (const std::optional<Array>& naive = dataset_->naive()) {
    std::ranges::copy(naive->read(due), batch_.naive.begin() + first_due * width);
  }
  for (int64_t step = 0; step < due.size(); ++step) {
    const std::span<const double> row = targets.subspan(step * width, width);
    const int64_t present = width - std::ranges::count_if(row, [&](double it) { return dataset_->is_missing(it); });
    if (task() == Task::kRegression) {
      std::copy(row.begin(), row.end(), batch_.values.begin() + (first_due + step) * width);
    } else if (present > 0) {
      batch_.labels[first_due + step] = static_cast<int64_t>(row[0]);
    }
    batch_.target_count += present > 0 ? 1 : 0;
    batch_.value_count += present;
  }
  batch_.input_count += piece.size();
}

int64_t useful_lanes(const Order& order, int64_t most) {
  int64_t lanes = 1;
  while (lanes < most && order(lanes)) {
    ++lanes;
  }
  return lanes;
}

}  // namespace elman::detail
