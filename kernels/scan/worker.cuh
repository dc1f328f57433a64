// One warp on its way through the chunks of a column, as both scan kernels drive it.
#pragma once

#include "scan/porter.cuh"
#include "scan/sweeps.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A span as it is kept in memory.
template <class Run>
struct alignas(16) StoredSpan {
  using V = decltype(Run::add);
  Array<V, Scan::kSummaryRows> rows;

  ELMAN_DEVICE static StoredSpan of(const Run& span) {
    return {span.gate.keep, span.gate.leak, span.add, V(span.cut ? 1 : 0)};
  }

  [[nodiscard]] ELMAN_DEVICE Run open() const {
    const StoredSpan copy = *this;  // in one load
    return {{copy.rows[0], copy.rows[1]}, copy.rows[2], abs(copy.rows[3])[0] != 0};
  }

  template <class Summaries>
  ELMAN_DEVICE static Run load(const Summaries& summaries, unsigned index) {
    StoredSpan stored;
    ELMAN_UNROLL
    for (int i = 0; i < Scan::kSummaryRows; ++i) stored.rows[i] = summaries[index * Scan::kSummaryRows + i];
    return stored.open();
  }

  template <class Summaries>
  ELMAN_DEVICE void store(const Summaries& summaries, unsigned index) const {
    ELMAN_UNROLL
    for (int i = 0; i < Scan::kSummaryRows; ++i) summaries.store(index * Scan::kSummaryRows + i, rows[i]);
  }
};

// A sweep with two tiles, so that one travels while the other is worked on. Rounds take them in turn.
template <class Sweep>
class Worker : public Sweep {
 public:
  using typename Sweep::Absorbed;
  using typename Sweep::Heading;
  using typename Sweep::Run;
  using typename Sweep::V;
  using Tiles = Tile<Sweep>[2];

  ELMAN_DEVICE Worker(const Scan& job, const Routes<Sweep>& routes, const Column& column, Tiles& tiles)
      : Sweep(job, column.sequence, pack_at(column.first_channel + threadIdx.x, 1, job.channels)),
        tiles_(tiles),
        porter_(job, routes, column) {}

  // Starts to load a round's tile. A visit that is not `wanted` gets chunk -1, which is idle.
  ELMAN_DEVICE Heading request(int round, int visit, bool wanted) const {
    Heading heading{};
    heading.chunk = -1;
    heading.marks = Marks::all_idle();
    __syncwarp();
    if (wanted) {
      heading = this->heading(visit);
      porter_.template move<kIn>(tiles_[round & 1], heading.chunk);
    }
    ptx::commit_copies();
    return heading;
  }

  // Waits for the round's tile, though not for the kLater that were requested since.
  template <int kLater>
  ELMAN_DEVICE Run absorb(int round, const Heading& heading, Absorbed& steps) const {
    ptx::await_copies<kLater>();
    __syncwarp();
    const Tile<Sweep>& tile = tiles_[round & 1];
    return heading.marks.any() ? Sweep::absorb(heading, heading.marks, tile, steps)
                               : Sweep::absorb(heading, NoMarks{}, tile, steps);
  }

  // The results leave through the tile that `round` has absorbed.
  ELMAN_DEVICE void replay(int round, const Heading& heading, const Absorbed& steps, V entering) {
    Tile<Sweep>& tile = tiles_[round & 1];
    if (heading.marks.any()) {
      Sweep::replay(heading, heading.marks, steps, entering, tile);
    } else {
      Sweep::replay(heading, NoMarks{}, steps, entering, tile);
    }
    __syncwarp();
    if (heading.chunk >= 0) porter_.template move<kOut>(tile, heading.chunk);
  }

 private:
  Tiles& tiles_;
  Porter<Sweep> porter_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
