// Makes a model's native step (ops/native/step.h and gpu_step.h), and checks it against the model's own code.
#pragma once

#include <functional>

#include "model/network.h"

namespace elman::detail {

// These throw native::Unsupported, which says why there is none.
std::shared_ptr<const native::Step> checked_cpu_step(const Network& network);
// `type` is the one that the network's weights have now.
std::shared_ptr<const native::GpuStep> checked_gpu_step(const Network& network, const native::StockModel& model,
                                                        at::ScalarType type);

// Runs `make`, and throws any other failure of it as native::Unsupported too.
void explain_failures(const std::function<void()>& make);

// All but the tensors, for a model that has a stock_architecture().
native::StockModel stock_model(const ModelInfo& info);

}  // namespace elman::detail
