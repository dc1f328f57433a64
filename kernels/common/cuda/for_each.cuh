// Runs a task over a grid, in one launch. See common/for_each.h.
#pragma once

#include "common/cuda/launch.cuh"
#include "common/pack.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// On the GPU a team is a warp.
struct Team {
  static constexpr int kSize = kWarpSize;
  int rank;

  template <class V>
  [[nodiscard]] ELMAN_DEVICE typename V::Real total(V part) const {
    auto total = sum(part);
    ELMAN_UNROLL
    for (int distance = kSize / 2; distance > 0; distance /= 2) total += __shfl_xor_sync(kAllLanes, total, distance);
    return total;
  }

  // Each exchange halves the number of parts that a lane has to add, so N totals take about N shuffles.
  template <class V, int N, class Use>
  ELMAN_DEVICE void use_totals(const Array<V, N>& parts, const Use& use) const {
    static_assert(kSize % N == 0);
    Array<typename V::Real, N> sums;
    ELMAN_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = sum(parts[i]);
    ELMAN_UNROLL
    for (int half = N / 2; half > 0; half /= 2) {
      const bool upper = (rank & half) != 0;
      ELMAN_UNROLL
      for (int i = 0; i < N / 2; ++i) {
        if (i >= half) continue;
        const auto kept = upper ? sums[half + i] : sums[i], given = upper ? sums[i] : sums[half + i];
        sums[i] = kept + __shfl_xor_sync(kAllLanes, given, half);
      }
    }
    ELMAN_UNROLL
    for (int distance = N; distance < kSize; distance *= 2) sums[0] += __shfl_xor_sync(kAllLanes, sums[0], distance);
    if (rank < N) use(rank, sums[0]);
  }
};

inline constexpr int kTaskThreads = 128, kPhaseThreads = 512;
inline constexpr int64_t kMostBlocksInYOrZ = 65535;

// The blocks that a multiprocessor must have registers for. Left to itself, the compiler saves registers by putting
// each load next to its use, so that few are in flight.
template <class Task>
inline constexpr int kLeastBlocks = sizeof(typename Task::V::Real) > 4 || requires { Task::kFewThreads; } ? 1 : 8;

template <class Task>
ELMAN_DEVICE void do_packs(const Task& task, int64_t row, int64_t sequence, int64_t channels) {
  const int64_t stride = int64_t{gridDim.z} * blockDim.x * Task::kWidth;
  for (int64_t first = (int64_t{blockIdx.z} * blockDim.x + threadIdx.x) * Task::kWidth; first < channels;
       first += stride) {
    task(row, sequence, pack_at(first, Task::kWidth, channels));
  }
}

template <class Task>
__global__ void __launch_bounds__(kTaskThreads, kLeastBlocks<Task>)
    pack_kernel(const Grid grid, const __grid_constant__ Task task) {
  ptx::await_earlier_kernels();
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= grid.rows) return;
  for (int64_t sequence = blockIdx.y; sequence < grid.sequences; sequence += gridDim.y) {
    do_packs(task, row, sequence, grid.channels);
  }
}

template <class Task>
__global__ void __launch_bounds__(kTaskThreads, kLeastBlocks<Task>)
    row_kernel(const Grid grid, const __grid_constant__ Task task) {
  ptx::await_earlier_kernels();
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= grid.rows) return;
  for (int64_t sequence = blockIdx.y; sequence < grid.sequences; sequence += gridDim.y) {
    task(row, sequence, Team{static_cast<int>(threadIdx.x)});
  }
}

template <class Task>
__global__ void __launch_bounds__(kPhaseThreads, 1) phase_kernel(const Grid grid, const __grid_constant__ Task task) {
  for (int64_t phase = 0; phase < grid.rows; ++phase) {
    do_packs(task, phase, blockIdx.x, grid.channels);
    __syncthreads();
  }
}

// A block takes as many rows as fill it, with `across` threads on each.
inline Launch over_rows(const Grid& grid, int64_t across, int64_t blocks_across) {
  const int64_t rows = kTaskThreads / across;
  return {.blocks = dim3(ceil_div(grid.rows, rows), clamp(grid.sequences, 1, kMostBlocksInYOrZ),
                         clamp(blocks_across, 1, kMostBlocksInYOrZ)),
          .threads = dim3(across, rows),
          .start = grid.chained ? Start::kEarly : Start::kPlain};
}

template <class Task>
Status for_each_pack(const Context& context, const Grid& grid, const Task& task) {
  const int64_t packs = ceil_div(grid.channels, Task::kWidth), across = clamp(packs, 1, kTaskThreads);
  return launch(pack_kernel<Task>, over_rows(grid, across, ceil_div(packs, across)), context, grid, task);
}

template <class Task>
Status for_each_row(const Context& context, const Grid& grid, const Task& task) {
  return launch(row_kernel<Task>, over_rows(grid, kWarpSize, 1), context, grid, task);
}

template <class Task>
Status for_each_phase(const Context& context, const Grid& grid, const Task& task) {
  const int64_t threads = clamp(ceil_div(grid.channels, Task::kWidth), 1, kPhaseThreads);
  return launch(phase_kernel<Task>, {dim3(grid.sequences), dim3(threads)}, context, grid, task);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
