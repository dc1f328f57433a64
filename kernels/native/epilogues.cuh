// The epilogue of each kind of stage (ModelStage::Kind), for an EpilogueThread. Each starts its loads before it waits
// for a product, and sends its message before it stores its results.
#pragma once

#include "cells/dense_cell.h"
#include "cells/scan_cell.h"
#include "native/epilogue_thread.cuh"
#include "scan/zero_order_hold.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Thread>
ELMAN_DEVICE void embed(const Thread& thread) {
  using T = typename Thread::Stored;
  const T* const column = static_cast<const T*>(thread.stage.weights) + thread.unit;
  thread.finish(thread.gather([&](const StreamRows& rows) {
    const auto token = static_cast<int64_t>(rows.token_or_dt);
    return widen<PackOf<T>>(Array<T, 1>{column[token * thread.stage.units]})[0];
  }));
}

template <class Thread>
ELMAN_DEVICE void standardise(const Thread& thread) {
  const auto centred = thread.feature() - thread.constant(0);
  thread.finish(Thread::V::each([&](int lane) { return centred[lane] / thread.constant(1); }));
}

template <class Thread>
ELMAN_DEVICE void add_linear(const Thread& thread) {
  const float bias = thread.constant(0), gain = thread.constant(1);
  const typename Thread::V earlier =
      thread.stage.adds == ModelStage::Kept::kNothing ? 0 : thread.kept(thread.stage.adds);
  const auto product = thread.next_product();
  thread.finish(product + bias + earlier * gain);
}

template <class Thread>
ELMAN_DEVICE void apply_gelu(const Thread& thread) {
  const auto x = thread.next_normalised_product();
  thread.finish(Thread::V::each([&](int lane) { return x[lane] * normcdff(x[lane]); }));
}

// Other blocks get h as a message, because this thread will replace it in the next stage, while they may be behind.
template <class Thread>
ELMAN_DEVICE void make_cell_input(const Thread& thread) {
  using V = typename Thread::V;
  const ModelStage& stage = thread.stage;
  if (stage.h.slices > 0) thread.send(stage.h, thread.state(stage.state, 0));

  const int past = stage.taps - 1;
  const float newest_weight = thread.constant(1 + past);
  V earlier = thread.constant(0), last = 0;
  ELMAN_KEEP_LOOP
  for (int tap = 0; tap < past; ++tap) {
    const V input = thread.state(stage.history, tap);
    earlier = earlier + input * thread.constant(1 + tap);
    if (tap > 0) thread.replace_state(stage.history, tap - 1, last, input);
    last = input;
  }
  const V input = thread.next_normalised_product(), z = earlier + input * newest_weight;
  thread.finish(z * sigmoid_gate(z).keep);
  if (past > 0) thread.replace_state(stage.history, past - 1, last, input);
}

template <class Thread>
ELMAN_DEVICE void write_outputs(const Thread& thread) {
  const float bias = thread.constant(0), deviation = thread.constant(1), mean = thread.constant(2);
  const typename Thread::V latest = thread.job.residual ? thread.feature() : 0;
  const auto product = thread.next_normalised_product();
  thread.scatter((product + bias) * deviation + mean + latest, [&](const StreamRows& rows) {
    return thread.job.outputs + (int64_t{rows.index} * thread.stage.units + thread.unit);
  });
}

template <template <class> class Cell>
struct DenseEpilogue {
  template <class Thread>
  ELMAN_DEVICE static void run(const Thread& thread) {
    using V = typename Thread::V;
    constexpr DenseLayout kLayout = Cell<V>::kLayout;
    Array<float, kLayout.values()> biases;
    Array<V, kLayout.states> old;
    ELMAN_UNROLL
    for (int i = 0; i < kLayout.values(); ++i) biases[i] = thread.constant(i);
    ELMAN_UNROLL
    for (int i = 0; i < kLayout.states; ++i) old[i] = thread.state(thread.stage.state, i);

    Array<V, kLayout.values()> z{};
    ELMAN_UNROLL
    for (int i = 0; i < kLayout.products; ++i) z[kLayout.value_of_product(i)] = thread.next_product();
    ELMAN_UNROLL
    for (int i = 0; i < kLayout.values(); ++i)
      z[i] = (i < kLayout.inputs ? thread.next_product() : 0) + z[i] + biases[i];

    Cell<V> cell;
    cell.option = thread.job.option;
    cell.prepare(z);
    const Array<V, kLayout.states> next = cell.forward(z, old);
    thread.finish(cell.output(next[0]));
    ELMAN_UNROLL
    for (int i = 0; i < kLayout.states; ++i) thread.replace_state(thread.stage.state, i, old[i], next[i]);
  }
};

template <class Cell>
struct ScanEpilogue {
  template <class Thread>
  ELMAN_DEVICE static void run(const Thread& thread) {
    using V = typename Thread::V;
    const V old = thread.state(thread.stage.state, 0);
    Array<V, Cell::kInputs> z;
    ELMAN_UNROLL
    for (int i = 0; i < Cell::kInputs; ++i) z[i] = thread.constant(i);
    ELMAN_UNROLL
    for (int i = 0; i < Cell::kInputs; ++i) z[i] = thread.next_product() + z[i];

    const Step<V> step = Cell::step(z);
    const V h = step.gate.apply(old, step.add);
    thread.finish(Cell::kCanSelfGate && thread.job.option ? self_gated(h) : h);
    thread.replace_state(thread.stage.state, 0, old, h);
  }
};

// keep, leak and gain. It is long, so all lanes share one copy of it.
__device__ __noinline__ inline Array<Complex<float>, 3> discretized(Complex<float> lambda, float dt) {
  const Hold held = hold({lambda.re, lambda.im}, dt);
  return {held.keep().rounded<float>(), held.leak().rounded<float>(), held.gain().rounded<float>()};
}

// The products, the states and the message each have a real part, and then an imaginary one.
template <class Cell>
  requires(!Cell::kTakesReal)
struct ScanEpilogue<Cell> {
  template <class Thread>
  ELMAN_DEVICE static void run(const Thread& thread) {
    using V = typename Thread::V;
    using C = ComplexPack<V>;
    const C old{thread.state(thread.stage.state, 0), thread.state(thread.stage.state, 1)};
    const Complex<float> lambda{thread.constant(0), thread.constant(1)};
    const V dt = thread.gather([&](const StreamRows& rows) { return rows.token_or_dt; });
    Array<C, 3> z;
    Array<Complex<float>, 3> held;
    ELMAN_UNROLL
    for (int lane = 0; lane < V::kWidth; ++lane) {
      if (lane == 0 || thread.job.timed)
        held = discretized(lambda, thread.constant(2) * (thread.job.timed ? dt[lane] : 1));
      ELMAN_UNROLL
      for (int i = 0; i < 3; ++i) z[i].re.lanes[lane] = held[i].re, z[i].im.lanes[lane] = held[i].im;
    }
    const V real = thread.next_product();
    z[2] = z[2] * C{real, thread.next_product()};

    const Step<C> step = Cell::step(z);
    const C h = step.gate.apply(old, step.add);
    thread.send(thread.stage.output, h.re, 0);
    thread.send(thread.stage.output, h.im, 1);
    thread.replace_state(thread.stage.state, 0, old.re, h.re);
    thread.replace_state(thread.stage.state, 1, old.im, h.im);
  }
};

template <class CellEpilogue, class Thread>
ELMAN_DEVICE void run_epilogue(const Thread& thread) {
  using enum ModelStage::Kind;
  switch (thread.stage.kind) {
    case kEmbedding:
      return embed(thread);
    case kFeatures:
      return standardise(thread);
    case kLinear:
      return add_linear(thread);
    case kGelu:
      return apply_gelu(thread);
    case kCellInput:
      return make_cell_input(thread);
    case kCell:
      return CellEpilogue::run(thread);
    case kHead:
      return write_outputs(thread);
  }
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
