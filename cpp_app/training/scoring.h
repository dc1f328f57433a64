// The loss, shared by training, validation and evaluation.
#pragma once

#include <functional>
#include <optional>

#include "data/batcher.h"
#include "elman/offline.h"
#include "model/network.h"

namespace elman::detail {

// A batch on the network's device. On the CPU it is a view, valid while the batch is.
struct DeviceBatch {
  Task task = Task::kLanguage;
  at::Tensor x;
  at::Tensor labels;  // all but regression
  at::Tensor values;  // regression only
  at::Tensor fresh;   // bool [lanes, 1]

  static DeviceBatch upload(const Network& network, Task task, const Batch& batch);
  [[nodiscard]] DeviceBatch lanes(int64_t first, int64_t count) const;
};

// Runs the model on a batch, from `state` or afresh, with autocast to `arithmetic` unless that is float32.
Network::Result forward_batch(const Network& network, const DeviceBatch& batch, const at::Tensor& state,
                              at::ScalarType arithmetic);

// The loss, summed over the batch's labels or values. Regression errors are divided by `target_std`, if that is
// defined.
at::Tensor summed_loss(const at::Tensor& y, const DeviceBatch& batch, const at::Tensor& target_std);

// Scores every batch. Empty if `should_stop`, which may be null, said so first.
std::optional<Score> score(const Network& network, Batcher& batches, at::ScalarType arithmetic,
                           const at::Tensor& target_std, const std::function<bool()>& should_stop);

}  // namespace elman::detail
