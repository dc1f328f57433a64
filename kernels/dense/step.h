// A whole forward sweep of one step, products included. A team takes one pack of units.
#pragma once

#include "dense/passes.h"
#include "projection/dot.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The loads of several products need more registers than a full multiprocessor leaves each thread.
template <bool kSeveralProducts>
struct StepOccupancy {};
template <>
struct StepOccupancy<true> {
  static constexpr bool kFewThreads = true;
};

template <class Pass>
struct StepTask : StepOccupancy<(Pass::kRows > 1)> {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr int kWidth = V::kWidth;
  DenseSweep sweep;
  typename Pass::Io io;

  // The grid's rows are the packs of one group after another.
  ELMAN_DEVICE void operator()(int64_t row, int64_t sequence, Team team) const {
    const int units = static_cast<int>(sweep.units), first = static_cast<int>(row) * kWidth;
    const Group group(sweep, first / units);
    const Channels channels{first % units, team.rank == 0 ? kWidth : 0};
    const RoundMask before(sweep, group, 0, sequence);
    Pass pass(sweep, group, Pass::load_biases(sweep, group, channels));
    pass.start(0, sequence, channels);

    typename Pass::Products products{};
    if (const View h = sweep.carry_in[0].of<Wide<T>>(group.index); h && !before.cut()) {
      const View matrix = group.matrix<T>(sweep);
      ELMAN_UNROLL
      for (int product = 0; product < Pass::kRows; ++product) {
        Array<const T*, kWidth> rows;
        for (int i = 0; i < kWidth; ++i) rows[i] = matrix.at<T>(product, channels.first + i, 0);
        team.use_totals(dot_parts(team, rows, Array<const Wide<T>*, 1>{h.at<Wide<T>>(0, sequence, 0)}, units),
                        [&](int i, Wide<T> total) { products[product].lanes[kWidth > 1 ? i : 0] = total; });
      }
    }
    if (before.cut()) pass.carried = {};
    GroupStreams<Pass>(sweep, io, group)
        .run_round(pass, 1, sequence, channels, RoundMask(sweep, group, 1, sequence), products);
    pass.suspend(sequence, channels);
  }
};

template <template <class> class Cell>
Status run_cell(const DenseStep& job, const Context& context) {
  const DenseSweep& sweep = job.sweep;
  return visit_real(sweep.dtype, [&]<class T>(T) {
    using Pass = ForwardPass<Cell, T, PackOf<T>>;
    const int64_t packs = sweep.groups() * sweep.units / Pass::V::kWidth;
    return for_each_row(context, {packs, sweep.batch.sequences, sweep.units},
                        StepTask<Pass>{{}, sweep, Pass::streams(sweep)});
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
