#include "data/order.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "files/mix.h"

namespace elman::detail {
namespace {

// A piece that starts mid-sequence has a fresh state where a carried one belongs. In validation, pieces this long make
// the harm negligible.
constexpr int64_t kLongPiece = 2048;

// A small sample from one place would say little of the rest, so it takes up to this many shorter pieces.
constexpr int64_t kFewestPlaces = 8;
constexpr int64_t kShortPiece = 256;

// In training the state is carried through at most this many batches, so that the model also learns to start afresh.
constexpr int64_t kMostBatchesCarried = 32;

// Where `index` goes in a random permutation of [0, count), found without storing the permutation: every round is
// a bijection on the enclosing power of two, and results outside the range go through again.
int64_t permute(int64_t index, int64_t count, uint64_t key) {
  const auto size = static_cast<uint64_t>(count);
  const uint64_t mask = std::bit_ceil(size) - 1;
  const int shift = std::popcount(mask) / 2 + 1;
  auto x = static_cast<uint64_t>(index);
  do {
    for (uint64_t round = 0; round < 4; ++round) {
      const uint64_t random = mix(key, round);
      x = (x * (random | 1) + (random >> 32)) & mask;
      x ^= x >> shift;
    }
  } while (x >= size);
  return static_cast<int64_t>(x);
}

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

Order listed(std::vector<Piece> pieces) {
  return [pieces = std::move(pieces)](int64_t index) {
    return index < std::ssize(pieces) ? std::optional(pieces[index]) : std::nullopt;
  };
}

struct Range {
  int64_t begin;
  int64_t end;
};

// Stratified sampling: [0, total) is divided into `strata` equal ranges, and each gives `size` consecutive numbers
// from a random start, wrapping round at its end. Even spacing would miss all but one phase of periodic data.
// The result is in rising order.
std::vector<Range> stratified(int64_t total, int64_t strata, int64_t size) {
  std::vector<Range> ranges;
  const auto bound = [&](int64_t i) { return i * (total / strata) + i * (total % strata) / strata; };
  for (int64_t i = 0; i < strata; ++i) {
    const int64_t begin = bound(i);
    const int64_t end = bound(i + 1);
    const int64_t start = begin + static_cast<int64_t>(mix(i) % (end - begin));
    if (start + size > end) {
      ranges.push_back({begin, std::min(begin + start + size - end, start)});
    }
    ranges.push_back({start, std::min(start + size, end)});
  }
  return ranges;
}

std::vector<Piece> sample_sequences(const Part& part, int64_t limit) {
  const int64_t available = part.nonempty_sequences();
  const double share = static_cast<double>(limit) / static_cast<double>(part.steps());
  const int64_t count = std::max<int64_t>(static_cast<int64_t>(share * static_cast<double>(available)), 1);
  const std::vector<Range> chosen = stratified(available, count, 1);
  std::vector<Piece> pieces;
  for (int64_t i = 0, rank = 0; pieces.size() < chosen.size(); ++i) {
    if (const Piece sequence = part.sequence(i); sequence.size() > 0 && rank++ == chosen[pieces.size()].begin) {
      pieces.push_back(sequence);
    }
  }
  return pieces;
}

// `ranges` count steps through all of the part's sequences, end to end.
std::vector<Piece> pieces_at(const Part& part, const std::vector<Range>& ranges) {
  std::vector<Piece> pieces;
  int64_t index = 0;
  int64_t before = 0;  // the steps of the sequences before that one
  for (Range range : ranges) {
    while (range.begin < range.end) {
      const Piece sequence = part.sequence(index);
      if (const int64_t end = std::min(range.end, before + sequence.size()); range.begin < end) {
        pieces.push_back({sequence.sequence, sequence.begin + range.begin - before, sequence.begin + end - before});
        range.begin = end;
      } else {
        before += sequence.size();
        ++index;
      }
    }
  }
  return pieces;
}

}  // namespace

Order in_order(const Part& part) {
  return
      [part](int64_t index) { return index < part.sequences() ? std::optional(part.sequence(index)) : std::nullopt; };
}

Order sampled(const Part& part, int64_t lanes, int64_t limit) {
  const int64_t total = part.steps();
  const bool can_be_cut = part.can_be_cut();
  const int64_t long_pieces = std::clamp<int64_t>(std::min(total, limit) / kLongPiece, 1, lanes);
  if (total <= limit) {
    if (!can_be_cut || !part.one_sequence()) {
      return in_order(part);
    }
    std::vector<Range> ranges;
    for (int64_t begin = 0, size = divide_up(total, long_pieces); begin < total; begin += size) {
      ranges.push_back({begin, std::min(begin + size, total)});
    }
    return listed(pieces_at(part, ranges));
  }
  const int64_t count = std::max(long_pieces, std::min(limit / kShortPiece, kFewestPlaces));
  const int64_t size = divide_up(limit, count);
  if (!can_be_cut || (!part.one_sequence() && part.longest() <= std::max(size, kLongPiece))) {
    return listed(sample_sequences(part, limit));
  }
  return listed(pieces_at(part, stratified(total, count, size)));
}

int64_t training_piece_size(const Part& part, int64_t lanes, int64_t seq_len, int64_t batches) {
  const int64_t size = seq_len * std::clamp<int64_t>(part.steps() / (lanes * seq_len), 2, kMostBatchesCarried);
  // Whole sequences are best, unless the run would end before a lane does, or lanes would read the same steps.
  const bool reaches_the_end = divide_up(part.longest(), seq_len) <= batches;
  const bool fills_the_lanes = part.nonempty_sequences() >= lanes || part.longest() <= size;
  const bool whole = !part.can_be_cut() || (!part.one_sequence() && reaches_the_end && fills_the_lanes);
  return whole ? 0 : size;
}

Order shuffled(const Part& part, int64_t piece_size, uint64_t seed) {
  if (piece_size == 0) {
    return [part, count = part.sequences(), seed](int64_t index) {
      return part.sequence(permute(index % count, count, mix(seed, index / count)));
    };
  }
  std::vector<int64_t> first_piece = {0};  // of each sequence, and then the number of all pieces
  for (int64_t i = 0; i < part.sequences(); ++i) {
    // The shift adds a piece, and so does the remainder.
    first_piece.push_back(first_piece.back() + part.sequence(i).size() / piece_size + 2);
  }
  return [part, first_piece = std::move(first_piece), piece_size, seed](int64_t index) {
    const int64_t count = first_piece.back();
    const uint64_t key = mix(seed, index / count);
    const int64_t piece = permute(index % count, count, key);
    const int64_t i = std::upper_bound(first_piece.begin(), first_piece.end(), piece) - first_piece.begin() - 1;
    const auto shift = static_cast<int64_t>((key + i * mix(key)) % piece_size);
    const auto [sequence, first, last] = part.sequence(i);
    const int64_t begin = first - shift + (piece - first_piece[i]) * piece_size;
    return Piece{sequence, std::clamp(begin, first, last), std::clamp(begin + piece_size, first, last)};
  };
}

bool has_target(const Dataset& dataset, const Order& order) {
  for (int64_t index = 0; const std::optional<Piece> piece = order(index); ++index) {
    if (dataset.has_target(*piece)) {
      return true;
    }
  }
  return false;
}

}  // namespace elman::detail
