// E63:  a = sigmoid(gate),  v = tanh(W h + value),  h = a h + (1 - a) v,  y = h silu(h).
//
// Both directions are T + 1 rounds of the same shape. A round takes the product of a matrix with the last round's
// message, updates what each channel carries, and sends a new message:
//
//              matrix   message                              carried
//   forward    W        h                                    h
//   backward   W^T      the gradient of the tanh's argument  the gradient of h
#pragma once

#include <optional>

#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

// Views are [T, B, H] in `dtype` unless they say otherwise. Nothing that is written may overlap anything else.
struct DeltaSweep {
  static constexpr int64_t kMostSteps = int64_t{1} << 30;

  DType dtype = DType::kFloat32;
  Walk walk;
  int64_t channels = 0;
  bool backward = false, self_gate = true;

  View gate;
  Bias gate_bias;
  View carry_in;   // wide [1, B, H], optional: h0, or the gradient of h_n
  View carry_out;  // wide [1, B, H]: h_n, or the gradient of h0

  // Written by forward, if present, and read by backward. Both are zero in padding.
  View previous;  // the state that enters each step
  View argument;  // of the tanh

  // Forward only.
  View value, y;
  Bias value_bias;

  // Backward only.
  View grad_y, grad_gate, grad_value;
  View grad_sums;  // wide [2, B, H]: the gradients of gate and value, summed over time
};

// One round, for a caller that multiplies between rounds.
struct DeltaRound {
  DeltaSweep sweep;
  int round = 0;
  View product;  // wide [1, B, H]; not read in round 0
  View message;  // [1, B, H]
};

// A forward sweep of one step, as in generation, in one launch. The rows of carry_in and of the contiguous matrix are
// plain (projection/thin.h).
struct DeltaStep {
  DeltaSweep sweep;
  const void* matrix = nullptr;
};

// All rounds on the CPU.
struct DeltaOnThreads {
  DeltaSweep sweep;
  View matrix;  // wide [H, 1, H]
};

// All rounds in one launch, for few channels and all types but float64. CUDA only.
struct DeltaNarrow {
  static constexpr int kMostChannels = 64;

  DeltaSweep sweep;
  const void* transposed = nullptr;  // the matrix, [H, H] and contiguous
};

// How the persistent GPU kernel divides the work. A group of blocks holds one copy of the matrix, and takes tiles of
// sequences from start to end.
struct DeltaTiling {
  static constexpr int kMostSequences = 8;  // in a tile: the n of the tensor cores' product
  static constexpr int kMostTilesAtOnce = 4;
  static constexpr int kBlockWarps = 8, kPieceBytes = 64, kBandRows = 16;

  // A block holds `bands` bands of rows, and each of its warps `pieces` pieces of their columns.
  struct Shape {
    int pieces, bands;
    int shared_bands;     // these are in shared memory; each of the others takes 8 pieces registers a thread
    bool rotates;         // between two or more tiles: it works on one while the others' messages travel
    double microseconds;  // of one tile's round, on an H100 in 16 bits

    // A block has a thread for every 16 bytes of a round's four streams.
    [[nodiscard]] constexpr bool takes(int value_bytes) const { return value_bytes <= 4 && bands * value_bytes <= 8; }

    // At most: for the partial sums, the streams, the waiting tiles and the matrix.
    [[nodiscard]] constexpr int shared_bytes(int value_bytes) const {
      const int band_kilobytes = 10 + (rotates ? 3 * value_bytes + 7 : 5 * value_bytes);
      return bands * band_kilobytes * 1024 + shared_bands * kBandRows * kBlockWarps * pieces * kPieceBytes;
    }
  };

  // The shapes that are compiled.
  static constexpr Shape kShapes[] = {
      {1, 2, 0, false, 0.85},  {1, 4, 0, false, 1.05}, {1, 4, 0, true, 0.85},  {2, 2, 0, false, 0.95},
      {2, 4, 0, false, 1.2},   {2, 4, 0, true, 0.95},  {4, 2, 0, false, 1.2},  {4, 4, 0, false, 1.35},
      {4, 4, 0, true, 1.08},   {6, 2, 0, false, 1.3},  {6, 3, 0, false, 1.45}, {6, 3, 1, true, 1.1},
      {8, 2, 0, false, 1.5},   {8, 2, 0, true, 1.0},   {8, 3, 1, true, 1.3},   {8, 4, 2, true, 1.65},
      {12, 2, 1, false, 1.85}, {12, 2, 1, true, 1.3},  {16, 2, 1, false, 2.7}};

  int shape = 0;  // an index into kShapes
  int message_pieces = 0;
  int group_blocks = 0, groups = 0;
  int tile_sequences = 0, tiles_at_once = 0;
  int64_t tiles = 0;  // a multiple of tiles_at_once; the last ones may be empty

  [[nodiscard]] double step_microseconds() const;
  [[nodiscard]] int64_t mailbox_bytes() const;
};

// The quickest tiling; or nothing, if this GPU cannot hold a matrix of that size and type on chip.
std::optional<DeltaTiling> tile_delta(DType dtype, int64_t sequences, int64_t channels, const GpuLimits& gpu);

// All rounds in one launch, for all types but float64. CUDA only.
struct DeltaPersistent {
  DeltaSweep sweep;
  DeltaTiling tiling;
  const void* matrix = nullptr;  // [H, H rounded up to 8], zero in the added columns, aligned to 16 bytes
  void* mailboxes = nullptr;     // scratch of tiling.mailbox_bytes()
};

}  // namespace elman::kernels
