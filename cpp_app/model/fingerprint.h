// The hashes by which a saved state or a checkpoint names its TorchScript model.
#pragma once

#include <string>
#include <vector>

#include "model/script_network.h"

namespace elman::detail {

// Of the parameters and buffers alone. Files of release 0.1 hold this one, so it can never change.
std::string weights_fingerprint(const std::vector<NamedTensor>& tensors);

// Of every attribute of the module and its submodules, tensors included, but not of the training mode.
std::string attributes_fingerprint(const torch::jit::Module& module);

// Of the records under code/. Their grouping, and the numbers in their class names, depend on what else the exporting
// process had scripted, and do not count.
std::string code_fingerprint(const std::vector<std::string>& sources);

}  // namespace elman::detail
