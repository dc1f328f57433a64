#include "training/scoring.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "data/chunking.h"
#include "model/autocast.h"
#include "model/description.h"

namespace elman {
namespace detail {
namespace {

// Zero where there is no target.
at::Tensor regression_errors(const at::Tensor& y, const DeviceBatch& batch) {
  return y.to(at::kFloat).sub(batch.values).masked_fill(batch.values.isnan(), 0);
}

// Sums, for each column of targets, the squared errors of some predictions, or else counts the correct ones. The sums
// stay on the device, so that the host never waits for it.
class Tally {
 public:
  Tally(const Network& network, const Dataset& dataset)
      : regression_(dataset.task() == Task::kRegression),
        sums_(at::zeros({dataset.targets().width()}, network.floats().dtype(at::kDouble))),
        counts_(sums_.clone()) {}

  // `predicted` holds values or classes.
  void add(const at::Tensor& predicted, const DeviceBatch& batch) const {
    if (regression_) {
      sums_.add_(regression_errors(predicted, batch).to(at::kDouble).square().flatten(0, 1).sum(0));
      counts_.add_(batch.values.isnan().logical_not().flatten(0, 1).sum(0));
    } else {
      sums_.add_(predicted.view_as(batch.labels).eq(batch.labels).sum());
      counts_.add_(batch.labels.ne(kNoTarget).sum());
    }
  }

  // The rmse or the accuracy.
  [[nodiscard]] double overall() const { return of(sums_.sum(), counts_.sum()); }
  [[nodiscard]] double of_column(int64_t column) const { return of(sums_[column], counts_[column]); }

 private:
  [[nodiscard]] double of(const at::Tensor& sum, const at::Tensor& count) const {
    const auto mean = sum.div(count).item<double>();
    return regression_ ? std::sqrt(mean) : mean;
  }

  bool regression_;
  at::Tensor sums_;
  at::Tensor counts_;
};

}  // namespace

DeviceBatch DeviceBatch::upload(const Network& network, Task task, const Batch& batch) {
  const ModelInfo& info = network.info();
  return {
      .task = task,
      .x = task == Task::kLanguage ? network.upload(batch.tokens, {batch.lanes, batch.steps})
                                   : network.upload(batch.features, {batch.lanes, batch.steps, info.features}),
      .labels = task == Task::kRegression ? at::Tensor() : network.upload(batch.labels, {batch.lanes, batch.steps}),
      .values = task == Task::kRegression ? network.upload(batch.values, {batch.lanes, batch.steps, info.outputs})
                                          : at::Tensor(),
      .fresh = network.upload(batch.fresh, {batch.lanes, 1}).view(at::kBool),
  };
}

DeviceBatch DeviceBatch::lanes(int64_t first, int64_t count) const {
  const auto cut = [&](const at::Tensor& it) { return it.defined() ? it.narrow(0, first, count) : it; };
  return {task, cut(x), cut(labels), cut(values), cut(fresh)};
}

Network::Result forward_batch(const Network& network, const DeviceBatch& batch, const at::Tensor& state,
                              at::ScalarType arithmetic) {
  const AutocastScope autocast(network.device().type(), arithmetic);
  return network.forward(batch.x, state.masked_fill(batch.fresh, 0), {});
}

at::Tensor summed_loss(const at::Tensor& y, const DeviceBatch& batch, const at::Tensor& target_std) {
  if (batch.task == Task::kRegression) {
    const at::Tensor errors = regression_errors(y, batch);
    return (target_std.defined() ? errors.div(target_std) : errors).square().sum();
  }
  return at::cross_entropy_loss(y.to(at::kFloat).flatten(0, 1), batch.labels.flatten(), {}, at::Reduction::Sum,
                                kNoTarget);
}

std::optional<Score> score(const Network& network, Batcher& batches, at::ScalarType arithmetic,
                           const at::Tensor& target_std, const std::function<bool()>& should_stop) {
  const at::NoGradGuard no_grad;
  const bool regression = batches.task() == Task::kRegression;
  at::Tensor state = at::zeros({std::ssize(batches.position().lanes), network.info().state_size}, network.floats());
  const Dataset& dataset = batches.dataset();
  const at::Tensor loss = at::zeros({}, network.floats().dtype(at::kDouble));
  const Tally model(network, dataset);
  const Tally baseline(network, dataset);
  Score result;
  double count = 0;
  while (const Batch* next = batches.next()) {
    if (should_stop && should_stop()) {
      return std::nullopt;
    }
    const DeviceBatch batch = DeviceBatch::upload(network, batches.task(), *next);
    const Network::Result out = forward_batch(network, batch, state, arithmetic);
    state = out.state;
    loss.add_(summed_loss(out.y, batch, target_std));
    model.add(regression ? out.y : out.y.argmax(2), batch);
    if (dataset.naive()) {
      baseline.add(network.upload(next->naive, {next->lanes, next->steps, dataset.targets().width()}), batch);
    }
    result.targets += next->target_count;
    count += static_cast<double>(next->value_count);
  }
  result.loss = loss.item<double>() / count;
  (regression ? result.rmse : result.accuracy) = model.overall();
  if (const auto& folder = dataset.folder(); folder && dataset.naive()) {
    result.baseline = baseline.overall();
    const std::vector<std::string> names = folder->names("outputs");
    for (int64_t i = 0; regression && names.size() > 1 && i < std::ssize(names); ++i) {
      result.by_target.push_back({names[i], model.of_column(i), baseline.of_column(i)});
    }
  }
  return result;
}

}  // namespace detail

Score evaluate(const Model& model, const DataFiles& files, const Chunking& chunking, const Log& log) {
  detail::check_chunking(chunking);
  return detail::blaming(model.path(), [&] {
    const Model fitted = detail::preferring_features(model, detail::features_in(files));
    detail::log_warnings(fitted.info(), log);
    const detail::Dataset dataset(files, fitted.info(), log);
    const detail::Order order = detail::in_order(detail::Part(dataset));
    const auto [batch, seq_len] =
        fitted.info().streamable() ? chunking : detail::whole_sequences(dataset.inputs(), chunking);
    detail::Batcher batches(dataset, order, detail::useful_lanes(order, batch), seq_len);
    const Score result = detail::score(*detail::Network::of(fitted), batches, at::kFloat, {}, nullptr).value();
    if (!std::isfinite(result.loss)) {
      detail::fail(model.path(), "its loss on ", files.data.string(), " is not finite");
    }
    return result;
  });
}

}  // namespace elman
