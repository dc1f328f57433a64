// The scan of a few long columns, in one pass. Several blocks take turns at a column, a chunk to each working warp.
//
// A block's carry needs the spans of the turns before its own, and the slowest of those blocks would hold up all the
// others. So the workers absorb a round, park it in shared memory, and only then replay the round before.
// Meanwhile one more warp, the courier, joins their spans, publishes the result (ring.cuh), and fetches the carry.
#pragma once

#include <cuda/barrier>

#include "scan/ring.cuh"
#include "scan/worker.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// What whole warps tell others once a round. Unlike at a barrier, those who wait do not wait for each other.
class Signal {
 public:
  ELMAN_DEVICE void set_up(int sending_warps) {
    for (auto& barrier : barriers_) init(&barrier, int64_t{sending_warps} * kWarpSize);
  }

  // Every lane arrives for itself: racecheck cannot follow one that speaks for its warp.
  ELMAN_DEVICE void send(int round) { static_cast<void>(barriers_[round & 1].arrive()); }
  ELMAN_DEVICE void await(int round) const { barriers_[round & 1].wait_parity((round & 2) != 0); }

 private:
  cuda::barrier<cuda::thread_scope_block> barriers_[2];
};

// A block's shared memory. Pairs are for even and odd rounds.
template <class Sweep>
struct alignas(16) RelayMemory {
  struct Desk {
    static constexpr int kWords = sizeof(typename Sweep::Absorbed) / sizeof(uint4);

    typename Worker<Sweep>::Tiles tiles;
    uint4 parked[kWords][kWarpSize];
    // The worker leaves its chunk's span, and the courier replaces it by that of the block's chunks before.
    StoredSpan<typename Sweep::Run> spans[2][kWarpSize];

    // Parks `steps`, and gives back those of the round before.
    ELMAN_DEVICE void exchange(typename Sweep::Absorbed& steps) {
      auto words = bits_as<Array<uint4, kWords>>(steps);
      ELMAN_UNROLL
      for (int i = 0; i < kWords; ++i) cuda::std::swap(words[i], parked[i][threadIdx.x]);
      steps = bits_as<typename Sweep::Absorbed>(words);
    }
  };

  Signal absorbed, carried;
  typename Sweep::V carries[2][kWarpSize];  // as they enter the block

  // One for each worker follows.
  ELMAN_DEVICE Desk& desk(int slice) { return reinterpret_cast<Desk*>(this + 1)[slice]; }
  static int64_t bytes(int slices) { return sizeof(RelayMemory) + slices * sizeof(Desk); }
};

// Takes `carry` through the rounds, and returns it as it leaves this block's last turn.
template <class Sweep, class Run, class V>
ELMAN_DEVICE V run_courier(RelayMemory<Sweep>& shared, const Ring<Run>& ring, int rounds, V carry) {
  const int slices = static_cast<int>(blockDim.y) - 1, blocks = static_cast<int>(gridDim.y);
  Run total;
  for (int round = 0; round < rounds; ++round) {
    shared.absorbed.await(round);
    total = {};
    ELMAN_UNROLL_BY_4
    for (int slice = 0; slice < slices; ++slice) {
      StoredSpan<Run>& place = shared.desk(slice).spans[round & 1][threadIdx.x];
      const Run span = place.open();
      place = StoredSpan<Run>::of(total);
      total = total.then(span);
    }
    const int turn = round * blocks + static_cast<int>(blockIdx.y);
    ring.publish(turn, total);
    carry = ring.carry_through(turn - blocks, turn, carry);
    shared.carries[round & 1][threadIdx.x] = carry;
    shared.carried.send(round);
  }
  return total.apply(carry);
}

// Threads are (lane, slice), and the last slice is the courier.
template <class Sweep>
__global__ void __launch_bounds__(most_scan_warps(sizeof(float)) * kWarpSize, 1)
    relay_kernel(const __grid_constant__ Scan job, const __grid_constant__ Routes<Sweep> routes) {
  using Run = typename Sweep::Run;
  auto& shared = *shared_memory<RelayMemory<Sweep>>();
  const int slice = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.y), 0);  // so that ptxas knows it is uniform
  const int slices = static_cast<int>(blockDim.y) - 1;
  const int part = static_cast<int>(blockIdx.y) * slices + slice, parts = static_cast<int>(gridDim.y) * slices;
  const int rounds = routes.last_chunk / parts + 1;
  const bool is_courier = slice == slices;

  const Column column = Column::of(job, blockIdx.x);
  auto& desk = shared.desk(is_courier ? 0 : slice);
  Worker<Sweep> worker(job, routes, column, desk.tiles);
  const auto request = [&](int round) {
    const int visit = round * parts + part;
    return worker.request(round, visit, !is_courier && visit <= routes.last_chunk);
  };
  typename Sweep::Heading next = request(0), heading{};

  if (is_courier && threadIdx.x == 0) {
    shared.absorbed.set_up(slices);
    shared.carried.set_up(1);
  }
  const Ring<Run> ring(job);
  ring.open();
  if (is_courier) {
    const auto carry = run_courier(shared, ring, rounds, worker.first_carry());
    if (blockIdx.y == gridDim.y - 1) worker.put_last_carry(carry);
    return;
  }

  for (int round = 0; round <= rounds; ++round) {
    const typename Sweep::Heading parked = heading;
    heading = next;
    next = request(round + 1);
    typename Sweep::Absorbed steps{};
    if (round < rounds) {
      desk.spans[round & 1][threadIdx.x] = StoredSpan<Run>::of(worker.template absorb<1>(round, heading, steps));
      shared.absorbed.send(round);
    }
    desk.exchange(steps);
    if (round == 0) continue;

    shared.carried.await(round - 1);
    const int before = (round - 1) & 1;
    worker.replay(round, parked, steps,
                  desk.spans[before][threadIdx.x].open().apply(shared.carries[before][threadIdx.x]));
  }
  worker.put_sums(part);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
