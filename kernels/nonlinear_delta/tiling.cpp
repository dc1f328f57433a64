#include <algorithm>
#include <iterator>

#include "nonlinear_delta/jobs.h"

namespace elman::kernels {

double DeltaTiling::step_microseconds() const {
  const int64_t waves = ceil_div(tiles, int64_t{groups} * tiles_at_once);
  return static_cast<double>(waves * tiles_at_once) * kShapes[shape].microseconds;
}

int64_t DeltaTiling::mailbox_bytes() const {
  constexpr int64_t kSlots = 2;
  return tiles * message_pieces * kSlots * kMostSequences * kPieceBytes;
}

namespace {

std::optional<DeltaTiling> tile_as(int shape, int at_once, DType dtype, int64_t sequences, int64_t channels,
                                   const GpuLimits& gpu) {
  const DeltaTiling::Shape& chosen = DeltaTiling::kShapes[shape];
  const int64_t piece_columns = DeltaTiling::kPieceBytes / size_of(dtype);
  const int64_t pieces = ceil_div(std::max<int64_t>(channels, 1), piece_columns);
  const int64_t blocks = ceil_div(pieces * piece_columns, int64_t{chosen.bands} * DeltaTiling::kBandRows);
  const bool fits = chosen.pieces <= pieces && pieces <= int64_t{chosen.pieces} * DeltaTiling::kBlockWarps;
  const bool has_room = blocks <= gpu.multiprocessors && chosen.shared_bytes(size_of(dtype)) <= gpu.shared_bytes;
  if (!chosen.takes(size_of(dtype)) || !fits || !has_room) return std::nullopt;

  const int64_t most_groups = gpu.multiprocessors / blocks;
  // Every block reads its tile's whole message in every round, so tiles are as thin as the same waves allow.
  sequences = std::max<int64_t>(sequences, 1);
  const int64_t waves = ceil_div(sequences, most_groups * at_once * DeltaTiling::kMostSequences);
  const int64_t tile_sequences = ceil_div(sequences, most_groups * at_once * waves);
  const int64_t tiles = round_up(ceil_div(sequences, tile_sequences), at_once);
  return DeltaTiling{.shape = shape,
                     .message_pieces = static_cast<int>(pieces),
                     .group_blocks = static_cast<int>(blocks),
                     .groups = static_cast<int>(std::min(tiles / at_once, most_groups)),
                     .tile_sequences = static_cast<int>(tile_sequences),
                     .tiles_at_once = at_once,
                     .tiles = tiles};
}

}  // namespace

std::optional<DeltaTiling> tile_delta(DType dtype, int64_t sequences, int64_t channels, const GpuLimits& gpu) {
  std::optional<DeltaTiling> best;
  for (int shape = 0; shape < std::ssize(DeltaTiling::kShapes); ++shape) {
    const bool rotates = DeltaTiling::kShapes[shape].rotates;
    for (int at_once = rotates ? DeltaTiling::kMostTilesAtOnce : 1; at_once >= (rotates ? 2 : 1); --at_once) {
      const std::optional<DeltaTiling> tiling = tile_as(shape, at_once, dtype, sequences, channels, gpu);
      if (tiling && (!best || tiling->step_microseconds() < best->step_microseconds())) best = tiling;
    }
  }
  return best;
}

}  // namespace elman::kernels
