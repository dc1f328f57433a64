// How the persistent GPU kernels divide a sweep. Some blocks together hold one copy of a group's matrix, each block the
// rows of its own units. They take tiles of sequences from the first round to the last, and exchange the tiles'
// messages after each round. Copies never communicate.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/job.h"
#include "dense/layout.h"

namespace elman::kernels {

// Where the messages travel.
enum class Exchange : std::uint8_t {
  kBlock,    // the shared memory of one block (block.cuh)
  kCluster,  // the distributed shared memory of a cluster (cluster.cuh)
  kL2,       // global memory, between the blocks of a cooperative launch (grid.cuh)
};

inline constexpr int kMostBlockUnits = 64;  // of Exchange::kBlock

// The other two exchanges multiply on the tensor cores.
inline constexpr int kMmaSequences = 8;    // the n of an MMA, and so the most in a tile
inline constexpr int kMmaRows = 16;        // its m
inline constexpr int kSliceBytes = 64;     // the part of a message's row that two MMAs take: a slice of K
inline constexpr int kFragmentBytes = 16;  // a thread's part of an MMA's matrix operand
inline constexpr int kBlockWarps = 8, kBlockThreads = 32 * kBlockWarps;

// The shared memory in which a block's loads and stores wait (staging.cuh). The padding spreads rows over the banks.
ELMAN_HOST_DEVICE constexpr int staged_row_bytes(int block_units, int value_bytes) {
  return block_units * value_bytes + 16;
}
constexpr int staging_bytes(const DenseLayout& layout, bool backward, int block_units, int value_bytes, int stages) {
  const int stream_bytes = kMmaSequences * staged_row_bytes(block_units, value_bytes);
  return (stages * layout.loads(backward) + 2 * layout.stores(backward)) * stream_bytes + stages * 16;
}

// A compiled variant of the L2 kernel. Its warps split K.
struct GridShape {
  static constexpr int kMostTilesAtOnce = 4;

  int slices;              // of the message, for each warp
  int bands;               // of kMmaRows units, for each block
  int register_fragments;  // at most; the rest of the matrix is in shared memory
  bool rotates;            // between two or more tiles: it works on one while the others' messages travel
  double microseconds;     // of one tile's round, on an H100 in 16 bits

  [[nodiscard]] constexpr int fragments(int rows) const { return 2 * slices * bands * rows; }
  // The depth of the load pipeline, in turns; a turn is one round of one tile. DRAM takes longer than a turn, so loads
  // are requested 6 turns ahead with 8 stages, and 3 ahead with 4.
  [[nodiscard]] constexpr int stages() const { return rotates ? 4 : 8; }
  [[nodiscard]] constexpr bool takes(int value_bytes) const { return bands * value_bytes <= 8; }

  // The partial sums twice, the staging, the waiting tiles' states, and part of the matrix.
  [[nodiscard]] constexpr int shared_bytes(const DenseLayout& layout, bool backward, int value_bytes) const {
    const int rows = layout.rows(backward), units = bands * kMmaRows;
    const int waiting = rotates ? kMostTilesAtOnce * layout.states * units * kMmaSequences * 4 : 16;
    const int in_shared = fragments(rows) > register_fragments ? fragments(rows) - register_fragments : 0;
    return 2 * kBlockWarps * rows * bands * 640 + staging_bytes(layout, backward, units, value_bytes, stages()) +
           waiting + in_shared * kBlockThreads * kFragmentBytes;
  }
};

// For a square matrix; for one with several rows for each unit; and for its transpose.
inline constexpr GridShape kSquareShapes[] = {
    {1, 2, 36, false, 0.68}, {1, 4, 36, false, 0.85}, {2, 2, 36, false, 0.77}, {2, 4, 36, false, 1.02},
    {2, 4, 36, true, 0.82},  {4, 2, 36, false, 0.91}, {4, 4, 36, false, 1.23}, {4, 4, 36, true, 0.95},
    {6, 2, 36, false, 1.04}, {6, 3, 36, false, 1.2},  {6, 3, 24, true, 0.96},  {8, 2, 36, false, 1.23},
    {8, 2, 36, true, 0.94},  {8, 3, 32, true, 1.09},  {8, 4, 32, true, 1.4},   {12, 2, 24, false, 1.64},
    {12, 2, 24, true, 1.15}, {16, 2, 32, false, 2.18}};
inline constexpr GridShape kTallShapes[] = {{1, 1, 32, false, 0.82}, {2, 1, 32, false, 0.87}, {2, 2, 32, false, 1.12},
                                            {2, 2, 28, true, 0.87},  {3, 1, 32, false, 0.93}, {3, 2, 28, true, 1.01},
                                            {4, 1, 32, false, 1.0},  {4, 1, 32, true, 0.8},   {6, 1, 28, false, 1.38},
                                            {8, 1, 28, true, 1.1}};
inline constexpr GridShape kWideShapes[] = {{2, 1, 32, false, 0.92}, {4, 1, 32, false, 0.99},  {8, 1, 32, false, 1.11},
                                            {8, 2, 32, false, 1.29}, {8, 2, 24, true, 1.02},   {12, 1, 24, false, 1.24},
                                            {12, 2, 20, true, 1.28}, {16, 1, 20, false, 1.75}, {16, 2, 20, true, 1.71},
                                            {24, 1, 16, false, 2.42}};

constexpr std::span<const GridShape> grid_shapes(const DenseLayout& layout, bool backward) {
  if (layout.products == 1) return kSquareShapes;
  return backward ? std::span<const GridShape>(kWideShapes) : kTallShapes;
}

// A compiled variant of the cluster kernel. Each of its consumer warps takes kWarpUnits units.
struct ClusterShape {
  static constexpr int kWarpUnits = 8, kMostTilesAtOnce = 8;

  int warps;  // the consumers. If they are fewer than kBlockWarps, the others are producers, and load and store
  int products, value_bytes;
  bool backward;

  // Whether blocks exchange partial sums, and not messages (cluster_exchange.cuh).
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr bool scatters() const { return backward && products > 1; }
  // Whether a block may interleave several tiles. Only the variant in which all 8 warps compute does; the one with
  // producer warps takes a single tile.
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr bool rotates() const { return warps == kBlockWarps; }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int units() const { return warps * kWarpUnits; }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int stages() const { return warps * value_bytes <= 8 ? 8 : 4; }

  // A warp's fragments come in whole batches: a few slices of K; or, if it scatters, all of K for kMmaRows rows.
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int batch_slices() const {
    return scatters() ? products * units() * value_bytes / kSliceBytes : (products == 1 ? 4 : 2);
  }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int batch_fragments() const {
    return batch_slices() * (scatters() ? 2 : products);
  }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int register_fragments() const {
    const int room = value_bytes == 2 ? (scatters() ? 36 : 40) : 32;
    return scatters() ? room : room / batch_fragments() * batch_fragments();
  }
  [[nodiscard]] ELMAN_HOST_DEVICE constexpr int most_batches() const {
    const int for_largest_cluster = GpuLimits::kMostClusterBlocks * units() / kMmaRows / warps;
    const int that_fit = (register_fragments() + 320 / warps) / batch_fragments();
    return scatters() && for_largest_cluster < that_fit ? for_largest_cluster : that_fit;
  }
};
inline constexpr int kClusterWarps[] = {4, 8};

struct DenseProblem {
  DenseLayout layout;
  DType dtype = DType::kFloat32;
  bool backward = false, tf32 = false;
  int64_t sequences = 0, units = 0;
  int directions = 1, heads = 1;
};

struct DenseTiling {
  Exchange exchange = Exchange::kBlock;
  int shape = 0;                    // an index into grid_shapes() or kClusterWarps
  int blocks = 1, block_units = 0;  // of one copy of the matrix
  int warps = 0;                    // of a block, that hold the matrix
  int fragments = 0;                // of each of their threads
  int slices = 0;                   // of each part of a message
  int buffer_bytes = 0;             // of one message of one tile, where it is received
  int shared_bytes = 0;
  int copies = 0;  // of each group's matrix
  int tile_sequences = 0, tiles_at_once = 1;
  int64_t tiles = 0;        // of each group
  int64_t waves = 1;        // how many times the GPU is filled
  double microseconds = 0;  // expected, of one round of all tiles
};

// Offsets in bytes into a launch's scratch memory, which prologue.cu fills.
struct DenseScratch {
  // The fragments come first, as [groups][blocks][fragments][threads].
  int64_t biases;     // floats [groups][DenseLayout::kMostValues][the units of all blocks]
  int64_t masks;      // [directions][each set of tiles at once][its turns][kMmaSequences]
  int64_t mailboxes;  // [groups][tiles][2 messages]; only for Exchange::kL2
  int64_t bytes;
};
DenseScratch scratch_for(const DenseTiling& tiling, int64_t steps, int directions, int heads);

// The variables of the cluster kernel's cost model: one round of one tile takes a weighted sum of these.
inline constexpr int kCostTerms = 6;
Array<double, kCostTerms> cluster_cost_terms(const DenseProblem& problem, const DenseTiling& tiling);

// Every tiling that this GPU can run; none if it cannot hold a matrix of that size and type on chip.
std::vector<DenseTiling> dense_tilings(const DenseProblem& problem, const GpuLimits& gpu);
std::optional<DenseTiling> quickest_tiling(const DenseProblem& problem, const GpuLimits& gpu);

}  // namespace elman::kernels
