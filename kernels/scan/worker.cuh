// What one warp does with its chunks, in both scan kernels: prefetch a tile, reduce it, scan it, and store the results.
#pragma once

#include "scan/sweeps.h"
#include "scan/tile_copy.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// An aggregate in shared or global memory: keep, leak, add, and the cut flag as a number.
template <class Aggregate>
struct alignas(16) StoredAggregate {
  using V = decltype(Aggregate::add);
  Array<V, Scan::kAggregateRows> rows;

  ELMAN_DEVICE static StoredAggregate of(const Aggregate& aggregate) {
    return {aggregate.gate.keep, aggregate.gate.leak, aggregate.add, V(aggregate.cut ? 1 : 0)};
  }

  [[nodiscard]] ELMAN_DEVICE Aggregate unpack() const {
    const StoredAggregate copy = *this;  // in one load
    return {{copy.rows[0], copy.rows[1]}, copy.rows[2], abs(copy.rows[3])[0] != 0};
  }

  template <class Aggregates>
  ELMAN_DEVICE static Aggregate load(const Aggregates& aggregates, unsigned index) {
    StoredAggregate stored;
    ELMAN_UNROLL
    for (int i = 0; i < Scan::kAggregateRows; ++i) stored.rows[i] = aggregates[index * Scan::kAggregateRows + i];
    return stored.unpack();
  }

  template <class Aggregates>
  ELMAN_DEVICE void store(const Aggregates& aggregates, unsigned index) const {
    ELMAN_UNROLL
    for (int i = 0; i < Scan::kAggregateRows; ++i) aggregates.store(index * Scan::kAggregateRows + i, rows[i]);
  }
};

// A sweep with a two-stage pipeline: one tile loads while the other is worked on. Round r uses stage r % 2.
template <class Sweep>
class Worker : public Sweep {
 public:
  using typename Sweep::Aggregate;
  using typename Sweep::ChunkInfo;
  using typename Sweep::Coefficients;
  using typename Sweep::V;
  using Tiles = Tile<Sweep>[2];

  ELMAN_DEVICE Worker(const Scan& job, const TileLayout<Sweep>& layout, const Column& column, Tiles& tiles)
      : Sweep(job, column.sequence, pack_at(column.first_channel + threadIdx.x, 1, job.channels)),
        tiles_(tiles),
        copier_(job, layout, column) {}

  // Starts to load a round's tile. `visit` counts chunks in the sweep's order. If it is not `wanted`, as past the last
  // chunk, the round gets chunk -1, whose steps all do nothing.
  ELMAN_DEVICE ChunkInfo prefetch(int round, int visit, bool wanted) const {
    ChunkInfo info{};
    info.chunk = -1;
    info.mask = StepMask::all_idle();
    __syncwarp();
    if (wanted) {
      info = this->chunk_info(visit);
      copier_.template copy<kLoad>(tiles_[round & 1], info.chunk);
    }
    ptx::commit_copies();
    return info;
  }

  // Waits for the round's tile, and reduces it. kLater newer prefetches may stay in flight.
  template <int kLater>
  ELMAN_DEVICE Aggregate reduce(int round, const ChunkInfo& info, Coefficients& steps) const {
    ptx::await_copies<kLater>();
    __syncwarp();
    const Tile<Sweep>& tile = tiles_[round & 1];
    return info.mask.any() ? Sweep::reduce(info, info.mask, tile, steps) : Sweep::reduce(info, NoMask{}, tile, steps);
  }

  // Scans a reduced chunk from the carry `entering`. The results go out through the stage of `round`, whose inputs
  // reduce() has already read.
  ELMAN_DEVICE void scan(int round, const ChunkInfo& info, const Coefficients& steps, V entering) {
    Tile<Sweep>& tile = tiles_[round & 1];
    if (info.mask.any()) {
      Sweep::scan(info, info.mask, steps, entering, tile);
    } else {
      Sweep::scan(info, NoMask{}, steps, entering, tile);
    }
    __syncwarp();
    if (info.chunk >= 0) copier_.template copy<kStore>(tile, info.chunk);
  }

 private:
  Tiles& tiles_;
  TileCopier<Sweep> copier_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
