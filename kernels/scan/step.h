// A forward scan of one step, as in generation, without the cost of a whole chunk.
#pragma once

#include "common/for_each.h"
#include "scan/sweeps.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Cell, class T, class First>
using StepSweep = ForwardSweepOf<Cell, T, First, 1>;

// A tile of the one step, where it lies.
template <class Sweep>
class OneRow {
  using V = typename Sweep::V;
  using Row = Strip<typename Sweep::T, V>;

 public:
  ELMAN_DEVICE OneRow(const Scan& job, int64_t sequence, Channels channels)
      : first_(job.inputs[0], sequence, channels),
        y_(job.y, sequence, channels),
        rest_{{job.inputs[1], sequence, channels}, {job.inputs[2], sequence, channels}} {}

  [[nodiscard]] ELMAN_DEVICE typename Sweep::Inputs inputs(int /*only*/) const {
    typename Sweep::Inputs z;
    z[0] = first_[0];
    ELMAN_UNROLL
    for (int k = 1; k < Sweep::Cell::kInputs; ++k) z[k] = rest_[k - 1][0];
    return z;
  }

  ELMAN_DEVICE void put_y(int /*only*/, V y) const { y_.store(0, y); }

 private:
  Strip<typename Sweep::First, V> first_;
  Row y_, rest_[kMostScanInputs - 1];
};

template <class Sweep>
struct ScanStepTask {
  using V = typename Sweep::V;
  static constexpr int kWidth = V::kWidth;
  Scan job;

  ELMAN_DEVICE void operator()(int64_t sequence, int64_t /*only*/, Channels channels) const {
    Sweep sweep(job, sequence, channels);
    const OneRow<Sweep> row(job, sequence, channels);
    const V carry = sweep.first_carry();
    sweep.put_last_carry(take_chunk(sweep, sweep.chunk_info(0), carry, row));
  }
};

template <class Cell>
Status run_cell(const ScanStep& job, const Context& context) {
  return visit_sweep<Cell, StepSweep>(job, [&]<class Sweep>(std::type_identity<Sweep>) {
    return for_each_pack(context, {job.batch.sequences, 1, job.channels}, ScanStepTask<Sweep>{job});
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
