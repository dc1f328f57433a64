// The orders in which the pieces of a part are read: for scoring, for validation and for training.
#pragma once

#include <functional>
#include <optional>

#include "data/part.h"

namespace elman::detail {

// Gives the piece with an index, or nothing past the last. Pieces may be empty. Each starts from a fresh state.
// An order is a pure function, so one index is all that a checkpoint needs of it.
using Order = std::function<std::optional<Piece>(int64_t index)>;

// Every sequence, whole.
Order in_order(const Part& part);

// Every step, if there are at most `limit`; one long sequence is cut so that up to `lanes` pieces run side by side.
// Otherwise a sample of about `limit` steps in which each step is equally likely, and which is the same at every call.
Order sampled(const Part& part, int64_t lanes, int64_t limit);

// The size of the pieces that a run of `batches` batches should train on, or 0 for whole sequences.
int64_t training_piece_size(const Part& part, int64_t lanes, int64_t seq_len, int64_t batches);

// Epoch after epoch without end, each in a new random order. Sequences are cut at new places each time.
Order shuffled(const Part& part, int64_t piece_size, uint64_t seed);

// Whether a finite order holds a target that is not missing.
bool has_target(const Dataset& dataset, const Order& order);

}  // namespace elman::detail
