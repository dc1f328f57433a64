// The scan on the CPU: threads share the channels, and each walks through time with its own.
#pragma once

#include <vector>

#include "common/for_each.h"
#include "scan/cpu_tile.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Packs that go through each chunk side by side, so that memory is read in runs that the prefetcher can follow.
inline constexpr int64_t kPacksTogether = 64;

template <class Sweep>
void sweep_packs(const Scan& job, int64_t begin, int64_t end) {
  struct Lane {
    int64_t sequence;
    Channels channels;
    Sweep sweep;
    typename Sweep::V carry;
  };

  constexpr int kWidth = Sweep::V::kWidth;
  const int64_t row_packs = ceil_div(job.channels, kWidth);
  std::vector<Lane> lanes;
  lanes.reserve(end - begin);
  for (int64_t pack = begin; pack < end; ++pack) {
    const Channels channels = pack_at(pack % row_packs * kWidth, kWidth, job.channels);
    const Sweep sweep(job, pack / row_packs, channels);
    lanes.push_back({pack / row_packs, channels, sweep, sweep.first_carry()});
  }

  TileBuffers<Sweep> buffers;
  for (int visit = 0; visit < job.chunks(); ++visit) {
    for (Lane& lane : lanes) {
      const auto info = lane.sweep.chunk_info(visit);
      const int64_t step = int64_t{info.chunk} * kScanChunk;
      const auto steps = static_cast<int>(clamp(job.batch.steps - step, 0, kScanChunk));
      const ChunkPlace place{step, lane.sequence, lane.channels, steps, Sweep::kBackward ? -kScanChunk : kScanChunk};
      const RowTile<Sweep> tile = buffers.open(job, place);
      lane.carry = take_chunk(lane.sweep, info, lane.carry, tile);
      buffers.close(job, place);
    }
  }
  for (const Lane& lane : lanes) {
    lane.sweep.put_last_carry(lane.carry);
    lane.sweep.put_sums(0);
  }
}

template <class Cell>
Status run_cell(const Scan& job, const Context& context) {
  const auto run_sweep = [&]<class Sweep>(std::type_identity<Sweep>) {
    const int64_t packs = job.batch.sequences * ceil_div(job.channels, Sweep::V::kWidth);
    return in_parallel(context, packs, job.chunks() * kScanChunk * 32, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += kPacksTogether)
        sweep_packs<Sweep>(job, begin, clamp(begin + kPacksTogether, 0, end));
    });
  };
  return job.backward ? visit_sweep<Cell, BackwardSweep>(job, run_sweep)
                      : visit_sweep<Cell, ForwardSweep>(job, run_sweep);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
