// One round of a dense cell, for the stepwise algorithm.
#pragma once

#include "common/for_each.h"
#include "dense/passes.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Pass>
struct RoundTask {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr int kWidth = V::kWidth;
  static constexpr bool kFewThreads = true;
  DenseRound job;
  typename Pass::Io io;

  // The grid's rows are the sequences, several of which share a block in a narrow layer.
  ELMAN_DEVICE void operator()(int64_t sequence, int64_t group_index, Channels channels) const {
    const DenseSweep& sweep = job.sweep;
    const Group group(sweep, static_cast<int>(group_index));
    const View products_view = job.products.of<Wide<T>>(group.index), message_view = job.message.of<T>(group.index);
    Pass pass(sweep, group, Pass::load_biases(sweep, group, channels));
    pass.start(job.round, sequence, channels);

    typename Pass::Products products{};
    if (job.round > 0) {
      ELMAN_UNROLL_EVERYWHERE
      for (int i = 0; i < Pass::kRows; ++i) products[i] = Strip<Wide<T>, V>(products_view, sequence, channels)[i];
    }
    const auto message =
        GroupStreams<Pass>(sweep, io, group)
            .run_round(pass, job.round, sequence, channels, RoundMask(sweep, group, job.round, sequence), products);
    ELMAN_UNROLL_EVERYWHERE
    for (int i = 0; i < Pass::kParts; ++i) Strip<T, V>(message_view, sequence, channels).store(i, message[i]);
    pass.suspend(sequence, channels);
  }
};

template <template <class> class Cell>
Status run_dense(const DenseRound& job, const Context& context) {
  const DenseSweep& sweep = job.sweep;
  return visit_real(sweep.dtype, [&]<class T>(T) {
    return visit_pass<Cell, T, PackOf<T, 2>>(sweep, [&]<class Pass>(std::type_identity<Pass>) {
      return for_each_pack(context, {sweep.walk.sequences, sweep.groups(), sweep.units},
                           RoundTask<Pass>{job, Pass::streams(sweep)});
    });
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
