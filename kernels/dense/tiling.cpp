#include "dense/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace elman::kernels {
namespace {

// Microseconds for each of cluster_cost_terms(), without and with scatters(). benchmarks/tuning fits them on an H100.
constexpr double kClusterCosts[2][kCostTerms] = {{0.127, 0.0659, 0.0444, 0.00348, 0.00182, 0.012},
                                                 {0.189, 0.0641, 0.0349, 0.00211, 0.00153, 0.029}};

int groups_of(const DenseProblem& problem) { return problem.directions * problem.heads; }

int slices_of(const DenseProblem& problem) {
  return static_cast<int>(ceil_div(problem.units * size_of(problem.dtype), kSliceBytes));
}

ClusterShape cluster_shape(const DenseProblem& problem, int warps) {
  return {warps, problem.layout.products, size_of(problem.dtype), problem.backward};
}

// A round takes as long as its chain of dependent instructions, until there are so many warps that issuing them does.
std::optional<DenseTiling> tile_in_blocks(const DenseProblem& problem, const GpuLimits& gpu) {
  constexpr double kLatency = 0.1, kChain = 0.042, kIssue = 0.046;  // the last two for each warp
  if (problem.units > kMostBlockUnits) return std::nullopt;
  const int64_t warps = ceil_div(problem.units * std::bit_ceil<unsigned>(problem.layout.products), 32);
  const int64_t blocks_each = ceil_div(problem.sequences * groups_of(problem), gpu.multiprocessors);
  return DenseTiling{.microseconds = std::max(kLatency + kChain * static_cast<double>(warps),
                                              kIssue * static_cast<double>(blocks_each * warps))};
}

std::optional<DenseTiling> tile_in_clusters(const DenseProblem& problem, const GpuLimits& gpu, int index, int at_once) {
  const ClusterShape shape = cluster_shape(problem, kClusterWarps[index]);
  const int64_t blocks = ceil_div(problem.units, shape.units());
  if ((problem.dtype == DType::kFloat32 && !problem.tf32) || (at_once > 1 && !shape.rotates())) return std::nullopt;
  if (blocks > GpuLimits::kMostClusterBlocks || gpu.clusters[static_cast<int>(blocks)] == 0) return std::nullopt;

  DenseTiling tiling{.exchange = Exchange::kCluster,
                     .shape = index,
                     .blocks = static_cast<int>(blocks),
                     .block_units = shape.units(),
                     .warps = shape.warps,
                     .slices = slices_of(problem),
                     .tile_sequences = kMmaSequences,
                     .tiles_at_once = at_once,
                     .tiles = ceil_div(problem.sequences, kMmaSequences)};
  const int batches = static_cast<int>(shape.scatters() ? ceil_div(problem.units, int64_t{kMmaRows} * shape.warps)
                                                        : ceil_div(tiling.slices, shape.batch_slices()));
  const int64_t copies = ceil_div(tiling.tiles, at_once);
  if (batches > shape.most_batches() || at_once > tiling.tiles || copies * blocks > INT32_MAX) return std::nullopt;
  tiling.copies = static_cast<int>(copies);
  tiling.fragments = batches * shape.batch_fragments();

  // Partial sums are floats. A gathered message is followed by a batch of zeros, since its reader looks ahead.
  const int sent_bytes = tiling.blocks * shape.units() * kMmaSequences * (shape.scatters() ? 4 : shape.value_bytes);
  const int read_bytes = shape.scatters() ? 0 : (batches + 1) * shape.batch_slices() * kSliceBytes * kMmaSequences;
  tiling.buffer_bytes = std::max(sent_bytes, read_bytes);
  const int in_shared = std::max(tiling.fragments - shape.register_fragments(), 0);
  const int waiting_bytes = problem.layout.states * shape.units() * kMmaSequences * 4;
  tiling.shared_bytes =
      staging_bytes(problem.layout, problem.backward, shape.units(), shape.value_bytes, shape.stages()) +
      2 * ClusterShape::kMostTilesAtOnce * 8 + in_shared * 32 * shape.warps * kFragmentBytes +
      at_once * (2 * tiling.buffer_bytes + waiting_bytes);
  if (tiling.shared_bytes > gpu.shared_bytes) return std::nullopt;

  const Array<double, kCostTerms> terms = cluster_cost_terms(problem, tiling);
  const double* costs = kClusterCosts[shape.scatters() ? 1 : 0];
  tiling.waves = ceil_div(copies * groups_of(problem), gpu.clusters[tiling.blocks]);
  // Each wave also loads the matrix anew.
  constexpr double kWave = 0.03;
  const double turn = std::inner_product(costs, costs + kCostTerms, terms.item, 0.0);
  tiling.microseconds = static_cast<double>(tiling.waves) * (at_once * turn + kWave);
  return tiling;
}

std::optional<DenseTiling> tile_in_grid(const DenseProblem& problem, const GpuLimits& gpu, int index, int at_once) {
  const GridShape& shape = grid_shapes(problem.layout, problem.backward)[index];
  const int value_bytes = size_of(problem.dtype), slices = slices_of(problem);
  const int all_slices = slices * problem.layout.parts(problem.backward), units = shape.bands * kMmaRows;
  const int64_t blocks = ceil_div(int64_t{slices} * kSliceBytes / value_bytes, units);
  const int64_t most_copies = gpu.multiprocessors / (blocks * groups_of(problem));
  const int shared_bytes = shape.shared_bytes(problem.layout, problem.backward, value_bytes);
  if (!shape.takes(value_bytes) || shape.rotates != (at_once > 1) || at_once > GridShape::kMostTilesAtOnce ||
      all_slices < shape.slices || all_slices > shape.slices * kBlockWarps || most_copies == 0 ||
      shared_bytes > gpu.shared_bytes) {
    return std::nullopt;
  }

  // Every block reads its tile's whole message in every round, so tiles have as few sequences as the same waves allow.
  const int64_t waves = ceil_div(problem.sequences, most_copies * at_once * kMmaSequences);
  const int64_t tile_sequences = ceil_div(problem.sequences, most_copies * at_once * waves);
  const int64_t tiles = round_up(ceil_div(problem.sequences, tile_sequences), at_once);  // the last may be empty
  const int64_t copies = std::min(tiles / at_once, most_copies);
  const double turn = shape.microseconds * (value_bytes == 2 ? 1 : (problem.backward ? 1.1 : 1.25));
  return DenseTiling{.exchange = Exchange::kL2,
                     .shape = index,
                     .blocks = static_cast<int>(blocks),
                     .block_units = units,
                     .warps = kBlockWarps,
                     .fragments = shape.fragments(problem.layout.rows(problem.backward)),
                     .slices = slices,
                     .buffer_bytes = all_slices * kSliceBytes * kMmaSequences,
                     .shared_bytes = shared_bytes,
                     .copies = static_cast<int>(copies),
                     .tile_sequences = static_cast<int>(tile_sequences),
                     .tiles_at_once = at_once,
                     .tiles = tiles,
                     .waves = waves,
                     .microseconds = static_cast<double>(waves * at_once) * turn};
}

}  // namespace

DenseScratch scratch_for(const DenseTiling& tiling, int64_t steps, int directions, int heads) {
  const int64_t groups = int64_t{directions} * heads;
  const int64_t biases = groups * tiling.blocks * tiling.fragments * tiling.warps * 32 * kFragmentBytes;
  const int64_t masks = biases + groups * DenseLayout::kMostValues * tiling.blocks * tiling.block_units * 4;
  const int64_t mailboxes = round_up(masks + directions * tiling.tiles * (steps + 1) * kMmaSequences * 2, 512);
  return {biases, masks, mailboxes,
          mailboxes + (tiling.exchange == Exchange::kL2 ? groups * tiling.tiles * 2 * tiling.buffer_bytes : 0)};
}

Array<double, kCostTerms> cluster_cost_terms(const DenseProblem& problem, const DenseTiling& tiling) {
  const ClusterShape shape = cluster_shape(problem, tiling.warps);
  const double warps_each = tiling.warps / 4.0;  // of a multiprocessor's four schedulers
  const int staged_bytes =
      (problem.layout.loads(problem.backward) + problem.layout.stores(problem.backward)) * shape.value_bytes;
  const double mmas =
      shape.scatters() ? tiling.fragments : tiling.fragments / shape.products * round_up(shape.products, 2);
  const double in_shared = std::max(tiling.fragments - shape.register_fragments(), 0);
  return {1,
          warps_each,
          warps_each * staged_bytes / 8,
          warps_each * mmas,
          tiling.warps * in_shared,
          warps_each * tiling.blocks * (shape.scatters() ? 1 : shape.value_bytes / 2.0)};
}

std::vector<DenseTiling> dense_tilings(const DenseProblem& given, const GpuLimits& gpu) {
  constexpr int64_t kMostUnits = 1 << 16, kMostGroups = 65535;
  if (size_of(given.dtype) > 4 || given.units > kMostUnits || groups_of(given) > kMostGroups) return {};
  DenseProblem problem = given;
  problem.sequences = std::max<int64_t>(problem.sequences, 1);
  problem.units = std::max<int64_t>(problem.units, 1);

  std::vector<DenseTiling> tilings;
  const auto add = [&](const std::optional<DenseTiling>& tiling) {
    if (tiling) tilings.push_back(*tiling);
  };
  add(tile_in_blocks(problem, gpu));
  for (int at_once = ClusterShape::kMostTilesAtOnce; at_once > 0; --at_once) {
    for (int index = 0; index < std::ssize(kClusterWarps); ++index) add(tile_in_clusters(problem, gpu, index, at_once));
    for (int index = 0; index < std::ssize(grid_shapes(problem.layout, problem.backward)); ++index) {
      if (problem.units > kMostBlockUnits) add(tile_in_grid(problem, gpu, index, at_once));
    }
  }
  return tilings;
}

std::optional<DenseTiling> quickest_tiling(const DenseProblem& problem, const GpuLimits& gpu) {
  const std::vector<DenseTiling> tilings = dense_tilings(problem, gpu);
  if (tilings.empty()) return std::nullopt;
  return std::ranges::min(tilings, {}, &DenseTiling::microseconds);
}

}  // namespace elman::kernels
