// One round of a dense cell, for the stepwise algorithm.
#pragma once

#include <algorithm>
#include <span>

#include "common/for_each.h"
#include "dense/passes.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// kWhole makes the promise of Channels::whole. The GPU then has all loads in flight at once, with no test between them.
template <class Pass, bool kWhole>
struct RoundTask {
  using T = typename Pass::Stored;
  using V = typename Pass::V;
  static constexpr int kWidth = V::kWidth;
  static constexpr bool kFewThreads = true;
  DenseRound job;
  typename Pass::Io io;

  // The grid's rows are the sequences, several of which share a block in a narrow layer.
  ELMAN_DEVICE void operator()(int64_t sequence, int64_t group_index, Channels channels) const {
    channels.whole = kWhole;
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

// Whether every row that the round touches is made of aligned vectors of 16 bytes.
inline bool is_vectorized(const DenseRound& job) {
  const DenseSweep& sweep = job.sweep;
  const int stored = size_of(sweep.dtype), wide = std::max(stored, 4);
  bool all = true;
  const auto check = [&](std::span<const GroupedView> arrays, int bytes) {
    for (const auto& [view, group_stride] : arrays)
      all = all && (!view || (view.vectorized(bytes, sweep.units) && group_stride * bytes % 16 == 0));
  };
  for (const auto* arrays : {&sweep.inputs, &sweep.z, &sweep.grad_z}) check(*arrays, stored);
  for (const auto* arrays : {&sweep.carry_in, &sweep.carry_out}) check(*arrays, wide);
  check(sweep.old, stored);
  check({{sweep.y, job.message}}, stored);
  check({{sweep.grad_sums, job.products}}, wide);
  for (const DenseParameters& parameters : sweep.parameters) {
    for (const auto* biases : {&parameters.input_biases, &parameters.product_biases}) {
      for (const Bias& bias : *biases) check({{GroupedView{bias.values}}}, bias.wide ? wide : stored);
    }
  }
  return all;
}

template <template <class> class Cell, class T, bool kWhole>
Status run_round(const DenseRound& job, const Context& context) {
  const DenseSweep& sweep = job.sweep;
  return visit_pass<Cell, T, PackOf<T, kWhole ? 4 : 2>>(sweep, [&]<class Pass>(std::type_identity<Pass>) {
    return for_each_pack(context, {sweep.batch.sequences, sweep.groups(), sweep.units},
                         RoundTask<Pass, kWhole>{job, Pass::streams(sweep)});
  });
}

template <template <class> class Cell>
Status run_cell(const DenseRound& job, const Context& context) {
  return visit_real(job.sweep.dtype, [&]<class T>(T) {
    if constexpr (kTarget == Target::kCuda && sizeof(T) <= 4) {
      if (is_vectorized(job)) return run_round<Cell, T, true>(job, context);
    }
    return run_round<Cell, T, false>(job, context);
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
