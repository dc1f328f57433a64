// The scan of a few long columns, in one pass, by decoupled look-back (Merrill and Garland, "Single-pass Parallel
// Prefix Scan with Decoupled Look-back", 2016).
//
// The blocks of a column take its block tiles round-robin; a block tile is one chunk for each of the block's worker
// warps. Each worker reduces its chunk to an aggregate. One extra warp does the look-back: it combines the workers'
// aggregates, and publishes the block's own (aggregate_ring.cuh). It then advances the block's carry through the
// block's previous aggregate, and through one from each of the other blocks.
//
// Two things differ from the paper:
//   - No inclusive prefix is published. Every block applies every aggregate itself, in order, so that the rounding does
//     not depend on timing.
//   - Workers scan a round late. They reduce round r, set its coefficients aside in shared memory, and then scan round
//     r - 1, whose carry has had a whole round to arrive. Otherwise the slowest block would hold up all the others.
#pragma once

#include <cuda/barrier>

#include "scan/aggregate_ring.cuh"
#include "scan/worker.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A split arrive/wait barrier, by which producer warps tell consumer warps that a round is ready. Consumers do not wait
// for each other.
class RoundSignal {
 public:
  ELMAN_DEVICE void set_up(int sending_warps) {
    for (auto& barrier : barriers_) init(&barrier, int64_t{sending_warps} * kWarpSize);
  }

  // Every lane arrives, not just one for its warp, which racecheck would report.
  ELMAN_DEVICE void send(int round) { static_cast<void>(barriers_[round & 1].arrive()); }
  ELMAN_DEVICE void await(int round) const { barriers_[round & 1].wait_parity((round & 2) != 0); }

 private:
  cuda::barrier<cuda::thread_scope_block> barriers_[2];
};

// A block's shared memory. Arrays of two are double buffers, for even and odd rounds.
template <class Sweep>
struct alignas(16) LookBackMemory {
  struct WorkerMemory {
    static constexpr int kWords = sizeof(typename Sweep::Coefficients) / sizeof(uint4);

    typename Worker<Sweep>::Tiles tiles;
    uint4 deferred[kWords][kWarpSize];
    // The worker writes its chunk's aggregate. The look-back warp replaces it by the aggregate of the block's earlier
    // chunks: an exclusive scan.
    StoredAggregate<typename Sweep::Aggregate> aggregates[2][kWarpSize];

    // Swaps this round's coefficients, in registers, with the last round's, in shared memory.
    ELMAN_DEVICE void exchange(typename Sweep::Coefficients& steps) {
      auto words = bits_as<Array<uint4, kWords>>(steps);
      ELMAN_UNROLL
      for (int i = 0; i < kWords; ++i) cuda::std::swap(words[i], deferred[i][threadIdx.x]);
      steps = bits_as<typename Sweep::Coefficients>(words);
    }
  };

  RoundSignal reduced, carried;
  typename Sweep::V carries[2][kWarpSize];  // as they enter the block

  // The workers' memory lies right after this struct.
  ELMAN_DEVICE WorkerMemory& worker_memory(int warp) { return reinterpret_cast<WorkerMemory*>(this + 1)[warp]; }
  static int64_t bytes(int workers) { return sizeof(LookBackMemory) + workers * sizeof(WorkerMemory); }
};

// The look-back warp's whole loop. Returns the carry after this block's last tile.
template <class Sweep, class Aggregate, class V>
ELMAN_DEVICE V run_look_back_warp(LookBackMemory<Sweep>& shared, const AggregateRing<Aggregate>& ring, int rounds,
                                  V carry) {
  const int workers = static_cast<int>(blockDim.y) - 1, blocks = static_cast<int>(gridDim.y);
  Aggregate total;
  for (int round = 0; round < rounds; ++round) {
    shared.reduced.await(round);
    total = {};
    ELMAN_UNROLL_BY_4
    for (int warp = 0; warp < workers; ++warp) {
      StoredAggregate<Aggregate>& place = shared.worker_memory(warp).aggregates[round & 1][threadIdx.x];
      const Aggregate aggregate = place.unpack();
      place = StoredAggregate<Aggregate>::of(total);
      total = total.then(aggregate);
    }
    const int block_tile = round * blocks + static_cast<int>(blockIdx.y);
    ring.publish(block_tile, total);
    carry = ring.carry_through(block_tile - blocks, block_tile, carry);
    shared.carries[round & 1][threadIdx.x] = carry;
    shared.carried.send(round);
  }
  return total.apply(carry);
}

// Blocks are (column, block of that column). Threads are (lane, warp), and the last warp does the look-back.
template <class Sweep>
__global__ void __launch_bounds__(most_scan_warps(sizeof(float)) * kWarpSize, 1)
    look_back_kernel(const __grid_constant__ Scan job, const __grid_constant__ TileLayout<Sweep> layout) {
  using Aggregate = typename Sweep::Aggregate;
  auto& shared = *shared_memory<LookBackMemory<Sweep>>();
  const int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.y), 0);  // so that ptxas knows it is uniform
  const int workers = static_cast<int>(blockDim.y) - 1;
  const int part = static_cast<int>(blockIdx.y) * workers + warp, parts = static_cast<int>(gridDim.y) * workers;
  const int rounds = layout.last_chunk / parts + 1;
  const bool is_look_back_warp = warp == workers;

  const Column column = Column::of(job, blockIdx.x);
  auto& worker_memory = shared.worker_memory(is_look_back_warp ? 0 : warp);
  Worker<Sweep> worker(job, layout, column, worker_memory.tiles);
  const auto prefetch = [&](int round) {
    const int visit = round * parts + part;
    return worker.prefetch(round, visit, !is_look_back_warp && visit <= layout.last_chunk);
  };
  typename Sweep::ChunkInfo next = prefetch(0), info{};

  if (is_look_back_warp && threadIdx.x == 0) {
    shared.reduced.set_up(workers);
    shared.carried.set_up(1);
  }
  const AggregateRing<Aggregate> ring(job);
  ring.clear();
  if (is_look_back_warp) {
    const auto carry = run_look_back_warp(shared, ring, rounds, worker.first_carry());
    if (blockIdx.y == gridDim.y - 1) worker.put_last_carry(carry);
    return;
  }

  for (int round = 0; round <= rounds; ++round) {
    const typename Sweep::ChunkInfo deferred = info;
    info = next;
    next = prefetch(round + 1);
    typename Sweep::Coefficients steps{};
    if (round < rounds) {
      worker_memory.aggregates[round & 1][threadIdx.x] =
          StoredAggregate<Aggregate>::of(worker.template reduce<1>(round, info, steps));
      shared.reduced.send(round);
    }
    worker_memory.exchange(steps);
    if (round == 0) continue;

    shared.carried.await(round - 1);
    const int before = (round - 1) & 1;
    worker.scan(round, deferred, steps,
                worker_memory.aggregates[before][threadIdx.x].unpack().apply(shared.carries[before][threadIdx.x]));
  }
  worker.put_sums(part);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
