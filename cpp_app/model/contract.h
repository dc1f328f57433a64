// Tries on a small example whether a user's own module does what the runtime relies on.
#pragma once

#include <functional>
#include <string>

#include "model/network.h"

namespace elman::detail {

struct Behaviour {
  std::string why_not_streamable;  // empty if pieces equal the whole
  std::string why_not_checked;     // empty if the trials could be made
  bool is_random = false;
  bool honours_lengths = true;
};

// Throws if no way of calling the module gives right results: if streams affect each other, say.
// `attributes` gives a hash of the module's attributes. A `quantized` module scales its activations by their range over
// the whole call, so that all its inputs affect all its outputs a little.
Behaviour try_contract(const Network& network, bool quantized, const std::function<std::string()>& attributes);

}  // namespace elman::detail
