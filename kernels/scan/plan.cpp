// Chooses how the GPU divides a scan. The thresholds are where the times crossed on an H100.
#include <algorithm>
#include <bit>
#include <optional>

#include "scan/jobs.h"

namespace elman::kernels {
namespace {

// Shared memory for two stages of every array, and for the aggregates that warps exchange. With look-back, a warp also
// sets one chunk's coefficients aside.
int64_t shared_bytes_of_warp(const Scan& job, bool looks_back) {
  const int64_t inputs = std::ranges::count_if(job.inputs, [](const View& view) { return static_cast<bool>(view); });
  const int64_t streamed = size_of(job.first_dtype) + (inputs - 1 + (job.backward ? 1 : 0)) * size_of(job.dtype);
  const int64_t deferred = looks_back ? (2 + (job.backward ? inputs : 0)) * state_size_of(job.dtype) : 0;
  const int64_t aggregate = int64_t{Scan::kAggregateRows} * state_size_of(job.dtype);
  return ScanPlan::kColumnChannels * (kScanChunk * (2 * streamed + deferred) + 2 * aggregate);
}

// One block on each multiprocessor; or nothing, if too few of them would have work.
std::optional<ScanPlan> plan_look_back(const Scan& job, const GpuLimits& gpu) {
  constexpr int64_t kFewestWarps = 4, kLookBackBytes = 512;
  const int64_t blocks_per_column =
      std::min<int64_t>(gpu.multiprocessors / job.columns(), ScanPlan::kMostLookBackBlocks);
  const int64_t most_warps =
      std::min<int64_t>((gpu.shared_bytes - kLookBackBytes) / shared_bytes_of_warp(job, /*looks_back=*/true),
                        most_scan_warps(sizeof(float)) - 1);
  const bool busy = blocks_per_column > 1 && 3 * blocks_per_column * job.columns() >= int64_t{2} * gpu.multiprocessors;
  if (state_size_of(job.dtype) != sizeof(float) || most_warps < kFewestWarps || !busy) return std::nullopt;

  const int64_t rounds = ceil_div(job.chunks(), blocks_per_column * most_warps);
  return ScanPlan{.warps_per_column = static_cast<int>(ceil_div(job.chunks(), blocks_per_column * rounds)),
                  .blocks_per_column = static_cast<int>(blocks_per_column),
                  .looks_back = true};
}

// A multiprocessor's four schedulers should get the same number of warps.
int64_t power_of_two_up_to(int64_t most) {
  return std::bit_floor(static_cast<std::uint64_t>(std::max<int64_t>(most, 1)));
}

}  // namespace

bool wants_parallel_scan(int64_t steps, int64_t columns, const GpuLimits& gpu) {
  return steps > kScanChunk && columns <= int64_t{8} * gpu.multiprocessors;
}

ScanPlan plan_scan(const Scan& job, bool parallel, const GpuLimits& gpu) {
  const int64_t columns = job.columns();
  const int64_t warps = clamp(gpu.shared_bytes * 15 / 16 / shared_bytes_of_warp(job, /*looks_back=*/false), 1,
                              most_scan_warps(state_size_of(job.dtype)));
  const auto plan = [](int64_t block_columns, int64_t warps_per_column, int64_t blocks_per_column) {
    return ScanPlan{static_cast<int>(block_columns), static_cast<int>(warps_per_column),
                    static_cast<int>(blocks_per_column)};
  };
  if (!parallel) return plan(clamp(columns / gpu.multiprocessors, 1, std::min<int64_t>(4, warps)), 1, 1);

  // Several blocks for each column pay where one would keep too few bytes in flight, for long.
  constexpr int64_t kFewestRounds = 4;
  const int64_t idle_below = gpu.multiprocessors * (size_of(job.dtype) == 2 ? 3 : 2) / 5;
  if (columns < idle_below && job.chunks() >= 2 * kFewestRounds * warps) {
    if (const std::optional<ScanPlan> looking_back = plan_look_back(job, gpu)) return *looking_back;
    const int64_t block_warps = power_of_two_up_to(columns > 1 ? warps / 2 : warps);
    const int64_t block_columns = power_of_two_up_to(std::min({columns, block_warps, int64_t{4}}));
    const int64_t warps_per_column = block_warps / block_columns;
    const int64_t room = gpu.multiprocessors * (warps / block_warps) / ceil_div(columns, block_columns);
    const int64_t rounds =
        std::max(ceil_div(job.chunks(), std::max<int64_t>(room, 1) * warps_per_column), kFewestRounds);
    return plan(block_columns, warps_per_column, ceil_div(job.chunks(), rounds * warps_per_column));
  }

  // All blocks should run at once: each lasts as long as the whole scan.
  const int64_t sharing = ceil_div(columns, gpu.multiprocessors);
  const int64_t warps_per_column = sharing > 1 ? power_of_two_up_to(warps / sharing) : warps;
  return plan(1, std::min(clamp(warps_per_column, 2, job.chunks()), warps), 1);
}

}  // namespace elman::kernels
