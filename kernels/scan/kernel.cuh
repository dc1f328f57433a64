// The scan on the GPU. One kernel serves both algorithms, by how its ScanPlan divides time:
//
//   - One slice is the sequential scan: a warp takes its column's chunks in order, one in flight while it works on one.
//   - Several slices take adjacent chunks at once, exchange their spans, and each then knows its carry.
//   - Several segments need two launches, and give each slice a run of chunks of its own. The first launch reduces
//     every run and segment to a span. In the second, a slice starts from the spans before its run, and scans it
//     sequentially.
//
// A few segments can instead take turns, in a kernel of their own (relay.cuh).
//
// The work is linear in the length, and spans always combine in the same order, so results repeat bit for bit.
#pragma once

#include "scan/worker.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Sweep>
struct WarpMemory {
  typename Worker<Sweep>::Tiles tiles;
  StoredSpan<typename Sweep::Run> spans[2][kWarpSize];  // two, so that one barrier is enough
};

// The warps of a block that share a column. Threads are (lane, slice, column).
template <class Sweep>
class Slices {
  using Run = typename Sweep::Run;
  using V = typename Sweep::V;

 public:
  ELMAN_DEVICE Slices() : warps_(shared_memory<WarpMemory<Sweep>>() + threadIdx.z * blockDim.y) {}

  [[nodiscard]] ELMAN_DEVICE auto& tiles() const { return warps_[threadIdx.y].tiles; }

  // Every thread of the block must call these together. This one takes `carry` past all slices, and returns it as it
  // enters the caller's.
  ELMAN_DEVICE V carry_through(const Run& mine, int stage, V& carry) const {
    V entering = carry;
    share(mine, stage);
    for (unsigned slice = 0; slice < blockDim.y; ++slice) {
      if (slice == threadIdx.y) entering = carry;
      carry = span_of(slice, stage).apply(carry);
    }
    return entering;
  }

  // The summaries are the spans of all segments, and then those of all slices' runs.
  template <class Summaries>
  ELMAN_DEVICE void summarise(const Run& mine, const Summaries& summaries) const {
    StoredSpan<Run>::of(mine).store(summaries, gridDim.y + part());
    share(mine, 0);
    if (threadIdx.y != 0) return;
    Run segment;
    ELMAN_KEEP_LOOP
    for (unsigned slice = 0; slice < blockDim.y; ++slice) segment = segment.then(span_of(slice, 0));
    StoredSpan<Run>::of(segment).store(summaries, blockIdx.y);
  }

  // Takes the scan's first carry to the start of the caller's run. The slices share the earlier segments.
  template <class Summaries>
  [[nodiscard]] ELMAN_DEVICE V carry_to_run(V carry, const Summaries& summaries) const {
    const Run mine = StoredSpan<Run>::load(summaries, gridDim.y + part());
    const unsigned share = (blockIdx.y + blockDim.y - 1) / blockDim.y, end = min(share * (threadIdx.y + 1), blockIdx.y);
    Run earlier;
    constexpr int kBatch = 8;  // loads in flight
    for (unsigned first = share * threadIdx.y; first < end; first += kBatch) {
      Run batch[kBatch];
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) batch[i] = StoredSpan<Run>::load(summaries, min(first + i, end - 1));
      ELMAN_UNROLL
      for (int i = 0; i < kBatch; ++i) earlier = first + i < end ? earlier.then(batch[i]) : earlier;
    }
    carry_through(earlier, 0, carry);
    return carry_through(mine, 1, carry);
  }

  ELMAN_DEVICE static unsigned part() { return blockIdx.y * blockDim.y + threadIdx.y; }

 private:
  ELMAN_DEVICE void share(const Run& mine, int stage) const {
    warps_[threadIdx.y].spans[stage][threadIdx.x] = StoredSpan<Run>::of(mine);
    __syncthreads();
  }

  [[nodiscard]] ELMAN_DEVICE Run span_of(unsigned slice, int stage) const {
    return warps_[slice].spans[stage][threadIdx.x].open();
  }

  WarpMemory<Sweep>* warps_;
};

template <class Sweep>
inline constexpr int kMostWarps = most_scan_warps(sizeof(typename Sweep::V));

enum class Stage : std::uint8_t { kScan, kSummarise };

template <class Sweep, Stage kStage>
__global__ void __launch_bounds__(kMostWarps<Sweep>* kWarpSize, 1)
    scan_kernel(const __grid_constant__ Scan job, const __grid_constant__ Routes<Sweep> routes) {
  using Run = typename Sweep::Run;
  constexpr bool kSummarise = kStage == Stage::kSummarise;
  // Backward moves so much that memory serves it better when it asks for a tile only once it has absorbed the last.
  constexpr bool kAsksEarly = kSummarise || !Sweep::kBackward;
  const Slices<Sweep> slices;

  // A spare column in the last block only keeps the barriers company.
  const Column column = Column::of(job, int64_t{blockIdx.x} * blockDim.z + threadIdx.z);
  Worker<Sweep> worker(job, routes, column, slices.tiles());
  auto carry = worker.first_carry();
  Run total;
  typename Sweep::Heading next{};

  // A run is summarised from its end, so that its start is still in L2 when the second launch wants it.
  const int part = static_cast<int>(slices.part()), parts = static_cast<int>(gridDim.y * blockDim.y);
  const int rounds = routes.last_chunk / parts + 1;
  const bool in_runs = gridDim.y > 1, alone = in_runs || parts == 1;
  const int stride = alone ? (kSummarise ? -1 : 1) : parts;
  const int first_visit = alone ? part * rounds + (kSummarise ? rounds - 1 : 0) : part;

  // Round -1 requests the first tile, and meanwhile finds the run's carry.
  for (int round = -1; round < rounds; ++round) {
    const int visit = first_visit + (round + 1) * stride;
    const typename Sweep::Heading heading = next;
    // Neighbouring columns share lines and pages of memory, and would drift apart.
    if (blockDim.z > 1) __syncthreads();
    const auto request = [&] {
      next = worker.request(round + 1, visit, round + 1 < rounds && visit <= routes.last_chunk);
    };
    if (kAsksEarly || round < 0) request();
    if (round < 0) {
      if (!kSummarise && in_runs) carry = slices.carry_to_run(carry, worker.wide(job.summaries));
      continue;
    }

    typename Sweep::Absorbed steps;
    const Run span = worker.template absorb<kAsksEarly ? 1 : 0>(round, heading, steps);
    if (!kAsksEarly) request();
    if (kSummarise) {
      total = span.then(total);
      continue;
    }
    auto entering = carry;
    if (alone) {
      carry = span.apply(carry);
    } else {
      entering = slices.carry_through(span, round & 1, carry);
    }
    worker.replay(round, heading, steps, entering);
  }

  if (kSummarise) {
    slices.summarise(total, worker.wide(job.summaries));
    return;
  }
  worker.put_sums(part);
  if (part == parts - 1) worker.put_last_carry(carry);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
