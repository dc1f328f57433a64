// One forward step of E63m, straight on the state. A team takes one slot's row of it.
#include "cells/activations.h"
#include "common/strip.h"
#include "matrix_state/tasks.h"

namespace elman::kernels {
namespace {

// What both launches need to know of their slot.
template <class T>
class SlotAtStep {
 public:
  using R = Wide<T>;
  using V = ChannelPack<T>;

  ELMAN_DEVICE SlotAtStep(const MatrixStep& job, int64_t slot, int64_t sequence)
      : job_(job),
        slot_(slot),
        sequence_(sequence),
        sequence_mask_(job.cell.batch, sequence),
        fresh_(!job.from || sequence_mask_.cut_before(job.step)) {}

  [[nodiscard]] ELMAN_DEVICE bool live() const { return sequence_mask_.live(job_.step); }
  [[nodiscard]] ELMAN_DEVICE bool cut_after() const { return sequence_mask_.cut_before(job_.step + 1); }
  [[nodiscard]] ELMAN_DEVICE R scale() const { return static_cast<R>(job_.cell.scale); }

  [[nodiscard]] ELMAN_DEVICE V state(Channels channels) const {
    return fresh_ ? V(0) : Strip<R, V>(job_.from, sequence_, channels)[slot_];
  }

  [[nodiscard]] ELMAN_DEVICE V input(const View& view, Channels channels) const {
    return live() ? Strip<T, V>(view, sequence_, channels)[job_.step] : V(0);
  }

  // In the pack's first lane.
  [[nodiscard]] ELMAN_DEVICE V own(const View& view, const Bias& bias) const {
    return input(view, {slot_, 1}) + load_bias<T, V>(bias, {slot_, 1});
  }

  template <class S = R>
  ELMAN_DEVICE void put(const View& view, Team team, V value) const {
    if (team.rank == 0) Strip<S, V>(view, sequence_, {slot_, 1}).store(job_.step, live() ? value : V(0));
  }

 private:
  const MatrixStep& job_;
  int64_t slot_, sequence_;
  SequenceMask sequence_mask_;
  bool fresh_;
};

template <class T>
struct ProbeTask {
  using V = ChannelPack<T>;
  static constexpr int kWidth = V::kWidth;
  MatrixStep job;

  ELMAN_DEVICE void operator()(int64_t slot, int64_t sequence, Team team) const {
    const SlotAtStep<T> at(job, slot, sequence);
    V part = 0;
    ELMAN_UNROLL_BY_4
    for (const Channels channels : Share<V>(team, job.cell.channels)) {
      const V state = at.state(channels);
      part = part + state * at.input(job.cell.key, channels);
      if (job.checkpoint) Strip<T, V>(job.checkpoint, sequence, channels).store(slot, state);
    }
    at.put(job.cell.trace.r, team, tanh(V(team.total(part) * at.scale())));
  }
};

template <class T>
struct WriteTask {
  using R = Wide<T>;
  using V = ChannelPack<T>;
  static constexpr int kWidth = V::kWidth;
  MatrixStep job;

  ELMAN_DEVICE void operator()(int64_t slot, int64_t sequence, Team team) const {
    const MatrixState& cell = job.cell;
    const SlotAtStep<T> at(job, slot, sequence);
    V part = 0;
    for (const Channels others : Share<V>(team, cell.slots)) {
      part = part + Strip<T, V>(job.weight, 0, others)[slot] * Strip<R, V>(cell.trace.r, sequence, others)[job.step];
    }
    const V v = tanh(V(team.total(part) + at.own(cell.value, cell.value_bias).lanes[0]));
    const Gate<V> gate = sigmoid_gate(V(at.own(cell.gate, cell.gate_bias).lanes[0]));
    const V w = gate.leak * at.scale() * v;

    const bool live = at.live(), cut_after = at.cut_after();
    part = 0;
    ELMAN_UNROLL_BY_4
    for (const Channels channels : Share<V>(team, cell.channels)) {
      const V before = at.state(channels), state = live ? gate.apply(before, w * at.input(cell.key, channels)) : before;
      part = part + state * at.input(cell.query, channels);
      Strip<R, V>(job.to, sequence, channels).store(slot, cut_after ? V(0) : state);
    }
    const V y = tanh(V(team.total(part) * at.scale()));
    at.put(cell.trace.v, team, v);
    at.put(cell.trace.y, team, y);
    at.template put<T>(cell.y, team, y);
  }
};

}  // namespace

template <>
Status execute<kTarget>(const MatrixStep& job, const Context& context) {
  const MatrixState& cell = job.cell;
  const Status status = for_each_row_of<ProbeTask>(job, cell, cell.slots, cell.channels, context);
  return status.error != nullptr ? status : for_each_row_of<WriteTask>(job, cell, cell.slots, cell.channels, context);
}

}  // namespace elman::kernels
