// How many sequences and steps go through the model at once.
#pragma once

#include <algorithm>

#include "data/dataset.h"
#include "elman/offline.h"
#include "files/errors.h"

namespace elman::detail {

inline void check_chunking(const Chunking& chunking) {
  check_range("batch", chunking.batch, 1, kMaxSize);
  check_range("seq_len", chunking.seq_len, 1, kMaxSize);
}

// For a model that cannot be streamed: whole sequences with no padding, in about the memory that `chunking` allows.
inline Chunking whole_sequences(const Inputs& inputs, const Chunking& chunking) {
  const int64_t steps = inputs.array().steps();
  const int64_t batch = std::clamp<int64_t>(chunking.batch * chunking.seq_len / steps, 1, chunking.batch);
  return {.batch = inputs.has_lengths() ? 1 : batch, .seq_len = steps};
}

}  // namespace elman::detail
