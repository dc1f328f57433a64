// Makes a model's native step (ops/native/step.h), and checks it against the model's own code.
#pragma once

#include "model/network.h"

namespace elman::detail {

// For a model on the CPU. Throws native::Unsupported, which says why there is none.
std::shared_ptr<const native::Step> checked_native_step(const Network& network);

}  // namespace elman::detail
