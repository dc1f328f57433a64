// The scan on the GPU, where blocks do not communicate. The ScanPlan chooses among three uses of one kernel:
//
//   - One warp for each column: the sequential scan. The warp takes its chunks in order.
//   - Several warps of one block: they reduce adjacent chunks, and a block scan of the aggregates gives each its carry.
//   - Several blocks: reduce-then-scan, in two launches. Each warp owns a run of consecutive chunks. The first launch
//     stores the aggregate of every run and of every block. In the second, a warp gets its carry from the aggregates
//     before its run, and scans the run sequentially.
//
// A few blocks can instead share a column in one pass (look_back.cuh).
//
// The work is linear in the length, and aggregates always combine in the same order, so results repeat bit for bit.
#pragma once

#include "scan/worker.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Sweep>
struct WarpMemory {
  typename Worker<Sweep>::Tiles tiles;
  StoredAggregate<typename Sweep::Aggregate> aggregates[2][kWarpSize];  // double-buffered, to need one barrier
};

// Scans the aggregates of the warps that share a column. Threads are (lane, warp, column). The methods have barriers,
// so every thread of the block must call them together.
template <class Sweep>
class BlockScan {
  using Aggregate = typename Sweep::Aggregate;
  using V = typename Sweep::V;

 public:
  ELMAN_DEVICE BlockScan() : warps_(shared_memory<WarpMemory<Sweep>>() + threadIdx.z * blockDim.y) {}

  [[nodiscard]] ELMAN_DEVICE auto& tiles() const { return warps_[threadIdx.y].tiles; }

  // Advances `carry` past all of the warps' aggregates, and returns it as it enters the caller's.
  ELMAN_DEVICE V carry_through(const Aggregate& mine, int stage, V& carry) const {
    V entering = carry;
    share(mine, stage);
    for (unsigned warp = 0; warp < blockDim.y; ++warp) {
      if (warp == threadIdx.y) entering = carry;
      carry = aggregate_of(warp, stage).apply(carry);
    }
    return entering;
  }

  // The first launch's result: the aggregates of the column's blocks, followed by those of all warps' runs.
  template <class Aggregates>
  ELMAN_DEVICE void store_aggregates(const Aggregate& mine, const Aggregates& aggregates) const {
    StoredAggregate<Aggregate>::of(mine).store(aggregates, gridDim.y + part());
    share(mine, 0);
    if (threadIdx.y != 0) return;
    Aggregate total;
    ELMAN_KEEP_LOOP
    for (unsigned warp = 0; warp < blockDim.y; ++warp) total = total.then(aggregate_of(warp, 0));
    StoredAggregate<Aggregate>::of(total).store(aggregates, blockIdx.y);
  }

  // In the second launch: the carry that enters the caller's run, from the column's first. The warps divide the earlier
  // blocks' aggregates among them.
  template <class Aggregates>
  [[nodiscard]] ELMAN_DEVICE V carry_to_run(V carry, const Aggregates& aggregates) const {
    const Aggregate mine = StoredAggregate<Aggregate>::load(aggregates, gridDim.y + part());
    const unsigned share = (blockIdx.y + blockDim.y - 1) / blockDim.y, end = min(share * (threadIdx.y + 1), blockIdx.y);
    Aggregate earlier;
    constexpr int kBatch = 8;  // loads in flight
    for (unsigned first = share * threadIdx.y; first < end; first += kBatch) {
      Aggregate batch[kBatch];
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) batch[i] = StoredAggregate<Aggregate>::load(aggregates, min(first + i, end - 1));
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) earlier = first + i < end ? earlier.then(batch[i]) : earlier;
    }
    carry_through(earlier, 0, carry);
    return carry_through(mine, 1, carry);
  }

  ELMAN_DEVICE static unsigned part() { return blockIdx.y * blockDim.y + threadIdx.y; }

 private:
  ELMAN_DEVICE void share(const Aggregate& mine, int stage) const {
    warps_[threadIdx.y].aggregates[stage][threadIdx.x] = StoredAggregate<Aggregate>::of(mine);
    __syncthreads();
  }

  [[nodiscard]] ELMAN_DEVICE Aggregate aggregate_of(unsigned warp, int stage) const {
    return warps_[warp].aggregates[stage][threadIdx.x].unpack();
  }

  WarpMemory<Sweep>* warps_;
};

template <class Sweep>
inline constexpr int kMostWarps = most_scan_warps(sizeof(typename Sweep::V));

enum class Stage : std::uint8_t { kScan, kReduce };

template <class Sweep, Stage kStage>
__global__ void __launch_bounds__(kMostWarps<Sweep>* kWarpSize, 1)
    scan_kernel(const __grid_constant__ Scan job, const __grid_constant__ TileLayout<Sweep> layout) {
  using Aggregate = typename Sweep::Aggregate;
  constexpr bool kReduce = kStage == Stage::kReduce;
  // Backward is bound by memory, and measures quicker if it prefetches only after it has reduced the current tile.
  constexpr bool kPrefetchesEarly = kReduce || !Sweep::kBackward;
  const BlockScan<Sweep> block;

  // The last block may have columns past the end. They have no channels, and only take part in the barriers.
  const Column column = Column::of(job, int64_t{blockIdx.x} * blockDim.z + threadIdx.z);
  Worker<Sweep> worker(job, layout, column, block.tiles());
  auto carry = worker.first_carry();
  Aggregate total;
  typename Sweep::ChunkInfo next{};

  // The first launch reduces a run from its end, so that its start is still in L2 for the second. A warp is `alone` if
  // its chunks are consecutive, so that it needs no other warp from one to the next.
  const int part = static_cast<int>(block.part()), parts = static_cast<int>(gridDim.y * blockDim.y);
  const int rounds = layout.last_chunk / parts + 1;
  const bool in_runs = gridDim.y > 1, alone = in_runs || parts == 1;
  const int stride = alone ? (kReduce ? -1 : 1) : parts;
  const int first_visit = alone ? part * rounds + (kReduce ? rounds - 1 : 0) : part;

  // Round -1 prefetches the first tile, and meanwhile finds the run's carry.
  for (int round = -1; round < rounds; ++round) {
    const int visit = first_visit + (round + 1) * stride;
    const typename Sweep::ChunkInfo info = next;
    // Neighbouring columns share cache lines and pages, so keep their warps in step.
    if (blockDim.z > 1) __syncthreads();
    const auto prefetch = [&] {
      next = worker.prefetch(round + 1, visit, round + 1 < rounds && visit <= layout.last_chunk);
    };
    if (kPrefetchesEarly || round < 0) prefetch();
    if (round < 0) {
      if (!kReduce && in_runs) carry = block.carry_to_run(carry, worker.wide(job.aggregates));
      continue;
    }

    typename Sweep::Coefficients steps;
    const Aggregate aggregate = worker.template reduce<kPrefetchesEarly ? 1 : 0>(round, info, steps);
    if (!kPrefetchesEarly) prefetch();
    if (kReduce) {
      total = aggregate.then(total);
      continue;
    }
    auto entering = carry;
    if (alone) {
      carry = aggregate.apply(carry);
    } else {
      entering = block.carry_through(aggregate, round & 1, carry);
    }
    worker.scan(round, info, steps, entering);
  }

  if (kReduce) {
    block.store_aggregates(total, worker.wide(job.aggregates));
    return;
  }
  worker.put_sums(part);
  if (part == parts - 1) worker.put_last_carry(carry);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
