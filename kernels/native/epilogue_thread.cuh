// What an epilogue thread of a model's step can read and write, for its unit of a patch. A pack's lanes are streams.
#pragma once

#include "native/products.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Where a stream's values lie. Padding has those of the block's last stream, so that loads need no test.
struct StreamRows {
  float *state, *before, *kept;
  int index;
  float token_or_dt;

  StreamRows() = default;
  ELMAN_DEVICE StreamRows(const ModelStep& job, int stream)
      : state(job.states + job.rows[stream] * job.state_size),
        before(job.before + stream * job.state_size),
        kept(job.kept + int64_t{stream} * 2 * job.kept_units),
        index(stream),
        token_or_dt(job.token_or_dt[stream]) {}
};

template <class Shape>
struct StepMemory {
  PartialSums<Shape> partial;
  StreamRows streams[Shape::kStreams];
  ModelStage stages[ModelStep::kMostStages];  // only as many as there are
};

template <class T, class Shape>
class EpilogueThread {
  static constexpr int kRows = Shape::kEpilogueRows, kLanes = Shape::kStreams / kRows;

 public:
  using Stored = T;
  using V = PackOf<T, kLanes>;

  ELMAN_DEVICE EpilogueThread(const ModelStep& job, const StepMemory<Shape>& shared, BlockStreams streams,
                              const ModelStage& stage, int first_unit)
      : job(job),
        stage(stage),
        unit(min(first_unit + column(), stage.units - 1)),
        padded_unit_(first_unit + column()),
        stored_(unit == padded_unit_ ? streams.count - row() : 0),
        shared_(shared),
        mailboxes_(job, streams) {}

  const ModelStep& job;
  const ModelStage& stage;
  const int unit;  // padding reads the last unit's values, and its results are dropped

  // read(rows) of each stream.
  template <class Read>
  [[nodiscard]] ELMAN_DEVICE V gather(const Read& read) const {
    return V::each([&](int lane) { return read(rows_of(lane)); });
  }

  // Stores each stream's value at place(rows).
  template <class Place>
  ELMAN_DEVICE void scatter(V values, const Place& place) const {
    ELMAN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      float* const to = place(rows_of(lane));
      if (lane * kRows < stored_) __stwb(to, values[lane]);
    }
  }

  [[nodiscard]] ELMAN_DEVICE float constant(int row) const { return __ldg(stage.constants + row * stage.units + unit); }

  [[nodiscard]] ELMAN_DEVICE V feature() const {
    return gather([&](const StreamRows& rows) { return job.features[rows.index * job.feature_count + unit]; });
  }

  [[nodiscard]] ELMAN_DEVICE V kept(ModelStage::Kept which) const {
    return gather([place = place_of(which)](const StreamRows& rows) { return __ldca(rows.kept + place); });
  }

  // The unit's value in part `part` of the states that begin at `first`.
  [[nodiscard]] ELMAN_DEVICE V state(int first, int part) const {
    return gather([place = place_of(first, part)](const StreamRows& rows) { return __ldca(rows.state + place); });
  }

  ELMAN_DEVICE void replace_state(int first, int part, V old, V next) const {
    const int place = place_of(first, part);
    scatter(old, [&](const StreamRows& rows) { return rows.before + place; });
    scatter(next, [&](const StreamRows& rows) { return rows.state + place; });
    if (isnan(sum(next * 0))) report(next);
  }

  // These wait for the stage's next product. All threads must take all products, in their order.
  ELMAN_DEVICE V next_product() const {
    ptx::sync_block();
    ptx::sync_block();
    return totals(column());
  }

  ELMAN_DEVICE V next_normalised_product() const {
    const V product = next_product();
    const V squares = totals(PartialSums<Shape>::kSquares) * ptx::reciprocal(stage.input_units) + stage.epsilon;
    return V::each([&](int lane) { return product[lane] * rsqrtf(squares[lane]); });
  }

  // A message may have several parts, each of the stage's padded width.
  ELMAN_DEVICE void send(StageMessage message, V values, int part = 0) const {
    mailboxes_.template send<kRows>(message, row(), part * stage.padded_units() + padded_unit_,
                                    unit == padded_unit_ ? values : V(0));
  }

  // Sends the stage's results, and keeps them if a later stage will want them.
  ELMAN_DEVICE void finish(V values) const {
    send(stage.output, values);
    if (stage.keeps == ModelStage::Kept::kNothing) return;
    scatter(values, [place = place_of(stage.keeps)](const StreamRows& rows) { return rows.kept + place; });
  }

 private:
  ELMAN_DEVICE static int column() { return threadIdx.x % Shape::kUnits; }
  ELMAN_DEVICE static int row() { return threadIdx.x / Shape::kUnits; }

  [[nodiscard]] ELMAN_DEVICE const StreamRows& rows_of(int lane) const { return shared_.streams[lane * kRows + row()]; }
  [[nodiscard]] ELMAN_DEVICE int place_of(int first, int part) const { return first + part * stage.units + unit; }
  [[nodiscard]] ELMAN_DEVICE int place_of(ModelStage::Kept which) const {
    return static_cast<int>(which) * job.kept_units + unit;
  }

  ELMAN_DEVICE void report(V states) const {
    ELMAN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane * kRows < stored_ && !isfinite(states[lane])) job.witnesses[rows_of(lane).index] = NAN;
    }
  }

  [[nodiscard]] ELMAN_DEVICE V totals(int of_column) const {
    return V::each([&](int lane) { return shared_.partial.total(lane * kRows + row(), of_column); });
  }

  int padded_unit_;
  int stored_;  // how many streams exist, from the thread's first on; none, if its unit is padding
  const StepMemory<Shape>& shared_;
  StageMailboxes<T> mailboxes_;
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
