// What one pack of channels computes in a round of E63, forward and backward. Drivers move the data, and call
//
//   prepare(inputs, marks, place)  for what needs no product,
//   advance(product)               for the next message, by the shortest way,
//   finish()                       for the rest, and the round's outputs.
#pragma once

#include "cells/activations.h"
#include "common/strip.h"
#include "nonlinear_delta/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// An array that a pass reads or writes, by round. It has rounds [first, first + T).
struct Stream {
  View view;
  int first;

  [[nodiscard]] ELMAN_DEVICE bool has(int round, int steps) const {
    return view && round >= first && round < first + steps;
  }
};

template <int kIn, int kOut>
struct Streams {
  static constexpr int kInputs = kIn, kOutputs = kOut;
  Stream inputs[kIn], outputs[kOut];
};

// The addition makes the GPU wait for the load here. At the bias's first use, it would wait for later loads too.
template <class T, class V>
ELMAN_DEVICE V awaited_bias(const Bias& bias, Channels channels) {
  return load_bias<T, V>(bias, channels) + V(0);
}

// Round r finishes step r - 1 and sends the state that enters step r.
template <class T, class V>
class DeltaForward {
  using WideRow = Strip<Wide<T>, V>;

 public:
  using Stored = T;
  using Io = Streams<2, 3>;
  using Carried = Array<V, 1>;  // from one round to the next

  static Io streams(const DeltaSweep& sweep) {
    const auto late = [](const View& view) { return Stream{view.from<T>(-1), 1}; };
    return {{late(sweep.gate), late(sweep.value)}, {late(sweep.y), late(sweep.argument), {sweep.previous, 0}}};
  }

  ELMAN_DEVICE static int step_of(const DeltaSweep& /*sweep*/, int round) { return round - 1; }

  ELMAN_DEVICE DeltaForward(const DeltaSweep& sweep, int round, int64_t sequence, Channels channels)
      : sweep_(sweep),
        gate_bias_(awaited_bias<T, V>(sweep.gate_bias, channels)),
        value_bias_(awaited_bias<T, V>(sweep.value_bias, channels)),
        h_(WideRow(round > 0 ? sweep.carry_out : sweep.carry_in, sequence, channels).or_zero()) {}

  // The round's step is at `place` in the marks, which reach one step further.
  ELMAN_DEVICE void prepare(const Array<V, 2>& inputs, Marks marks, int place) {
    idle_ = marks.idle(place);
    next_idle_ = marks.idle(place + 1);
    cut_ = marks.cut_before(place + 1);
    leak_ = sigmoid_gate(inputs[0] + gate_bias_).leak;
    argument_ = inputs[1] + value_bias_;
  }

  ELMAN_DEVICE V advance(V product) {
    argument_ = argument_ + product;
    reached_ = idle_ ? h_ : h_ + leak_ * (tanh(argument_) - h_);
    h_ = cut_ ? V(0) : reached_;
    return h_;
  }

  ELMAN_DEVICE Array<V, 3> finish() const {
    const V h = idle_ ? V(0) : reached_;
    return {sweep_.self_gate ? self_gated(h) : h, idle_ ? V(0) : argument_, next_idle_ ? V(0) : h_};
  }

  [[nodiscard]] ELMAN_DEVICE Carried carried() const { return {h_}; }
  ELMAN_DEVICE void resume(const Carried& carried) { h_ = carried[0]; }

  // Saves the carry, as the result or for the next round's pass.
  ELMAN_DEVICE void suspend(int64_t sequence, Channels channels) const {
    WideRow(sweep_.carry_out, sequence, channels).store(0, h_);
  }

 private:
  const DeltaSweep& sweep_;
  V gate_bias_, value_bias_, h_;
  V leak_{}, argument_{}, reached_{};
  bool idle_ = false, next_idle_ = false, cut_ = false;
};

// Round r undoes step T - 1 - r. The last round only adds the first step's product to the gradient of h0.
template <class T, class V>
class DeltaBackward {
  using WideRow = Strip<Wide<T>, V>;

 public:
  using Stored = T;
  using Io = Streams<4, 2>;
  using Carried = Array<V, 3>;

  static Io streams(const DeltaSweep& sweep) {
    const auto back = [&](const View& view) { return Stream{view.from<T>(sweep.walk.steps - 1, -1), 0}; };
    return {{back(sweep.gate), back(sweep.previous), back(sweep.argument), back(sweep.grad_y)},
            {back(sweep.grad_gate), back(sweep.grad_value)}};
  }

  ELMAN_DEVICE static int step_of(const DeltaSweep& sweep, int round) {
    return static_cast<int>(sweep.walk.steps) - 1 - round;
  }

  ELMAN_DEVICE DeltaBackward(const DeltaSweep& sweep, int round, int64_t sequence, Channels channels)
      : sweep_(sweep),
        gate_bias_(awaited_bias<T, V>(sweep.gate_bias, channels)),
        carry_(WideRow(round > 0 ? sweep.carry_out : sweep.carry_in, sequence, channels).or_zero()),
        gate_sum_(round > 0 ? WideRow(sweep.grad_sums, sequence, channels)[0] : V(0)),
        value_sum_(round > 0 ? WideRow(sweep.grad_sums, sequence, channels)[1] : V(0)) {}

  ELMAN_DEVICE void prepare(const Array<V, 4>& inputs, Marks marks, int place) {
    const auto [gate, before, argument, grad_y] = inputs.item;
    idle_ = marks.idle(place);
    cut_ = marks.cut_before(place + 1);
    gate_ = sigmoid_gate(gate + gate_bias_);
    const V target = tanh(argument);
    change_ = target - before;
    value_slope_ = gate_.leak * tanh_slope(target);
    from_y_ = sweep_.self_gate ? grad_y * self_gated_slope(before + gate_.leak * change_) : grad_y;
  }

  ELMAN_DEVICE V advance(V product) {
    carry_ = cut_ ? V(0) : carry_ + product;
    return value_grad();
  }

  ELMAN_DEVICE Array<V, 2> finish() {
    const V grad_h = carry_ + from_y_;
    const Array<V, 2> grads{idle_ ? V(0) : -grad_h * gate_.slope() * change_, value_grad()};
    carry_ = idle_ ? carry_ : gate_.apply(grad_h, 0);
    gate_sum_ = gate_sum_ + grads[0];
    value_sum_ = value_sum_ + grads[1];
    return grads;
  }

  [[nodiscard]] ELMAN_DEVICE Carried carried() const { return {carry_, gate_sum_, value_sum_}; }

  ELMAN_DEVICE void resume(const Carried& carried) {
    carry_ = carried[0];
    gate_sum_ = carried[1];
    value_sum_ = carried[2];
  }

  ELMAN_DEVICE void suspend(int64_t sequence, Channels channels) const {
    WideRow(sweep_.carry_out, sequence, channels).store(0, carry_);
    const WideRow sums(sweep_.grad_sums, sequence, channels);
    sums.store(0, gate_sum_);
    sums.store(1, value_sum_);
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V value_grad() const { return idle_ ? V(0) : (carry_ + from_y_) * value_slope_; }

  const DeltaSweep& sweep_;
  V gate_bias_, carry_, gate_sum_, value_sum_;
  Gate<V> gate_{};
  V change_{}, value_slope_{}, from_y_{};
  bool idle_ = false, cut_ = false;
};

// One look-up of marks serves this many rounds, if it starts at their lowest step.
inline constexpr int kMarkedRounds = Marks::kSteps - 1;

template <class Pass>
ELMAN_DEVICE int first_marked_step(const DeltaSweep& sweep, int round) {
  const int first = Pass::step_of(sweep, round), last = Pass::step_of(sweep, round + kMarkedRounds - 1);
  return first < last ? first : last;
}

template <class Pass>
ELMAN_DEVICE Marks marks_of_round(const DeltaSweep& sweep, int round, int64_t sequence) {
  return Path(sweep.walk, sequence).marks(Pass::step_of(sweep, round), 2);
}

// The two ends of a round, straight from and to memory.
template <class V, class Pass>
ELMAN_DEVICE void begin_round(Pass& pass, const typename Pass::Io& io, int round, int steps, int64_t sequence,
                              Channels channels, Marks marks) {
  Array<V, Pass::Io::kInputs> inputs;
  ELMAN_UNROLL_EVERYWHERE
  for (int i = 0; i < Pass::Io::kInputs; ++i) {
    const Strip<typename Pass::Stored, V> row(io.inputs[i].view, sequence, channels);
    inputs[i] = marks.idle(0) ? V(0) : row[round];
    if (io.inputs[i].has(round + 1, steps)) row.prefetch_step(round + 1);
  }
  pass.prepare(inputs, marks, 0);
}

template <class V, class Pass>
ELMAN_DEVICE void end_round(Pass& pass, const typename Pass::Io& io, int round, int steps, int64_t sequence,
                            Channels channels) {
  using Row = Strip<typename Pass::Stored, V>;
  const auto outputs = pass.finish();
  ELMAN_UNROLL_EVERYWHERE
  for (int i = 0; i < Pass::Io::kOutputs; ++i) {
    if (io.outputs[i].has(round, steps)) Row(io.outputs[i].view, sequence, channels).store(round, outputs[i]);
  }
}

// A whole round, for drivers with nothing to overlap.
template <class Pass, class V>
ELMAN_DEVICE V play_round(Pass& pass, const typename Pass::Io& io, int round, int steps, int64_t sequence,
                          Channels channels, Marks marks, V product) {
  begin_round<V>(pass, io, round, steps, sequence, channels, marks);
  const V message = pass.advance(product);
  end_round<V>(pass, io, round, steps, sequence, channels);
  return message;
}

// Calls visitor(std::type_identity<Pass>{}) with the pass for the sweep's direction.
template <class T, class V, class Visitor>
Status visit_pass(const DeltaSweep& sweep, const Visitor& visitor) {
  return sweep.backward ? visitor(std::type_identity<DeltaBackward<T, V>>{})
                        : visitor(std::type_identity<DeltaForward<T, V>>{});
}

// The same, for the kernels that keep the matrix on chip, which take every type but float64.
template <int kWidth, class Visitor>
Status visit_pass_on_chip(const DeltaSweep& sweep, const Visitor& visitor) {
  const auto visit_as = [&]<class T>(T) { return visit_pass<T, PackOf<T, kWidth>>(sweep, visitor); };
  return sweep.dtype == DType::kFloat32 ? visit_as(float{}) : visit_16_bit(sweep.dtype, visit_as);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
