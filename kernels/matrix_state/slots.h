// A chunk as one pack of slots of one sequence sees it. Steps count from the chunk's first.
#pragma once

#include "cells/activations.h"
#include "common/strip.h"
#include "matrix_state/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// The arithmetic is that for values stored as S. On the GPU the pack must have its one slot.
template <class S>
class Slots {
 public:
  using R = Wide<S>;
  using V = PackOf<S>;

  ELMAN_DEVICE Slots(const Chunk& chunk, int64_t sequence, Channels slots)
      : chunk_(chunk),
        sequence_(sequence),
        slots_(slots),
        workspace_(chunk.workspace.at<R>(chunk.first, sequence, slots.first)),
        segments_(chunk.segments.at<Segment>(chunk.first, sequence, 0)),
        dots_(chunk.dots.at<R>(0, sequence, 0)),
        dots_pitch_(static_cast<int>(chunk.dots.step_stride)) {}

  [[nodiscard]] ELMAN_DEVICE V get(Workspace::Field field, int step) const {
    return widen<V>(read_whole<V::kWidth>(workspace_ + Workspace::offset(field, step)));
  }
  ELMAN_DEVICE void put(Workspace::Field field, int step, V value) const {
    write_whole(workspace_ + Workspace::offset(field, step), narrow<R>(value));
  }

  // An array of N channels, or N of a wider one's from `offset` on.
  template <class Stored = R>
  [[nodiscard]] ELMAN_DEVICE Strip<Stored, V> strip(const View& view, int64_t offset = 0) const {
    return {view, sequence_, {offset + slots_.first, slots_.count}};
  }

  [[nodiscard]] ELMAN_DEVICE V keep(int step) const { return get(Workspace::kKeep, step); }
  [[nodiscard]] ELMAN_DEVICE V w(int step) const { return get(Workspace::kW, step); }
  [[nodiscard]] ELMAN_DEVICE Segment segment(int step) const { return segments_[step]; }
  [[nodiscard]] ELMAN_DEVICE R scale() const { return static_cast<R>(chunk_.cell.scale); }

  // The dot product of a query or key, given by its row, with a key, the first state, or the last state's gradient.
  [[nodiscard]] ELMAN_DEVICE R dot_key(int row, int key) const { return dots_[row * dots_pitch_ + key]; }
  [[nodiscard]] ELMAN_DEVICE V dot_state(int row) const { return dots_from(row, chunk_.capacity); }
  [[nodiscard]] ELMAN_DEVICE V dot_grad_state(int row) const {
    return dots_from(row, chunk_.capacity + chunk_.cell.slots);
  }

  // The product of the keeps of a group's steps before `end`. There must be one.
  [[nodiscard]] ELMAN_DEVICE V decay_within(int group, int end) const {
    return get(Workspace::kGroupDecay, (end < (group + 1) * kKeyGroup ? end : (group + 1) * kKeyGroup) - 1);
  }

  // The same, through the later groups too.
  [[nodiscard]] ELMAN_DEVICE V decay_from(int first_group, int end) const {
    V product = 1;
    ELMAN_UNROLL
    for (int i = 0; i < kMatrixChunk / kKeyGroup; ++i) {
      if ((first_group + i) * kKeyGroup < end) product = product * decay_within(first_group + i, end);
    }
    return product;
  }

  // S times the vector in `row`, once the steps of `segment` before `end` have been written.
  [[nodiscard]] ELMAN_DEVICE V state_times(int row, Segment segment, int end) const {
    V product = segment.from_state ? dot_state(row) : V(0);
    ELMAN_UNROLL_BY_8
    for (int step = segment.begin; step < end; ++step) product = keep(step) * product + w(step) * dot_key(row, step);
    return product;
  }

  // The gradient of the state that leaves `step`, times some vector. That vector's product with the last state's
  // gradient is `last`; by_query(t) and by_key(t) are what step t's reading and probing add to it.
  template <class ByQuery, class ByKey>
  [[nodiscard]] ELMAN_DEVICE V gradient_times(int step, V last, const ByQuery& by_query, const ByKey& by_key) const {
    const Segment around = segment(step);
    V product = around.to_state ? last : V(0);
    ELMAN_UNROLL_BY_8
    for (int later = around.end - 1; later > step; --later) {
      product = keep(later) * product + (keep(later) * by_query(later) + by_key(later));
    }
    return product + by_query(step);
  }

  // What the chunk as a whole does to the carry.
  ELMAN_DEVICE void put_decay() const {
    Gate<V> whole{1, 0};
    ELMAN_UNROLL_BY_8
    for (int step = 0; step < chunk_.steps; ++step) whole = whole.then({keep(step), get(Workspace::kLeak, step)});
    const Strip<R, V> to = strip(chunk_.carry.decay);
    to.store(0, whole.keep);
    to.store(1, whole.leak);
    to.store(2, segment(0).from_state && segment(0).to_state ? 0 : 1);
  }

  // w as it is left in the last state.
  [[nodiscard]] ELMAN_DEVICE V written(int step) const {
    V left = w(step) * decay_from(step / kKeyGroup + 1, chunk_.steps);
    ELMAN_UNROLL
    for (int i = 1; i < kKeyGroup; ++i) {
      if (step % kKeyGroup + i < kKeyGroup) left = left * keep(step + i);
    }
    return segment(step).to_state ? left : V(0);
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V dots_from(int row, int64_t column) const {
    const R* first = dots_ + (column + slots_.first) + row * dots_pitch_;
    if (V::kWidth == 1 || slots_.count == V::kWidth) return widen<V>(read_whole<V::kWidth>(first));
    return widen<V>(read_each<V::kWidth>(first, 1, slots_.count));
  }

  const Chunk& chunk_;
  int64_t sequence_;
  Channels slots_;
  R* workspace_;
  const Segment* segments_;
  const R* dots_;
  int dots_pitch_;
};

// The two halves of a serial step, around its product with W_r. `sum` is what the earlier steps contribute, each as a
// multiple of its key's dot product with this one's; multiple() is this step's.
template <class S>
struct ForwardStep {
  using V = PackOf<S>;
  static constexpr bool kBackward = false;
  static constexpr Workspace::Field kMessage = Workspace::kR;
  V scale, leak, value;
  bool live;

  ELMAN_DEVICE static ForwardStep fetch(const Slots<S>& slots, int step) {
    return {slots.scale(), slots.get(Workspace::kLeak, step), slots.get(Workspace::kV, step), slots.segment(step).live};
  }

  [[nodiscard]] ELMAN_DEVICE V message(V sum) const { return live ? tanh(sum * scale) : V(0); }
  [[nodiscard]] ELMAN_DEVICE V v(V product) const { return live ? tanh(product + value) : V(0); }
  [[nodiscard]] ELMAN_DEVICE V multiple(V product) const { return leak * scale * v(product); }

  ELMAN_DEVICE void record(const Slots<S>& slots, int step, V product) const {
    const V squashed = v(product), w = multiple(product);
    slots.put(Workspace::kV, step, squashed);
    slots.put(Workspace::kW, step, w);
  }
};

template <class S>
struct BackwardStep {
  using V = PackOf<S>;
  static constexpr bool kBackward = true;
  static constexpr Workspace::Field kMessage = Workspace::kGradValue;
  V scale, leak, v, r, seed;
  bool live;

  ELMAN_DEVICE static BackwardStep fetch(const Slots<S>& slots, int step) {
    return {slots.scale(),
            slots.get(Workspace::kLeak, step),
            slots.get(Workspace::kV, step),
            slots.get(Workspace::kR, step),
            slots.get(Workspace::kGradValue, step),
            slots.segment(step).live};
  }

  [[nodiscard]] ELMAN_DEVICE V message(V sum) const {
    return live ? (sum + seed) * (leak * scale * tanh_slope(v)) : V(0);
  }
  [[nodiscard]] ELMAN_DEVICE V multiple(V product) const { return live ? product * (tanh_slope(r) * scale) : V(0); }

  ELMAN_DEVICE void record(const Slots<S>& slots, int step, V product) const {
    slots.put(Workspace::kGradProbe, step, multiple(product));
  }
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
