// One pack of channels on its way through the chunks of a scan, forward or backward. For each chunk a driver calls
//
//   heading(chunk)         to look up its marks and, going backward, its checkpoint,
//   absorb(heading, tile)  to read it and get its Span,
//   replay(carry, tile)    to write its results, once the carry that enters it is known.
//
// Carries pass from chunk to chunk through spans alone, so rounding does not pile up step by step. A tile gives access
// to a chunk's rows: inputs(i), grad_y(i), put_y(i, y) and put_grads(i, grads).
#pragma once

#include "cells/scan_cells.h"
#include "common/strip.h"
#include "scan/jobs.h"
#include "scan/span.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Stands in for Marks where there are none, and compiles to nothing.
struct NoMarks {
  [[nodiscard]] ELMAN_DEVICE static bool idle(int /*i*/) { return false; }
  [[nodiscard]] ELMAN_DEVICE static bool cut_before(int /*i*/) { return false; }
};

// What both directions share.
template <class CellType, class StoredType, class FirstType>
class Sweep {
 public:
  using Cell = CellType;
  using T = StoredType;
  using First = FirstType;
  using V = PackOf<T>;
  using Inputs = Array<V, Cell::kInputs>;
  using Run = Span<V, Cell::kContracts>;

  ELMAN_DEVICE Sweep(const Scan& job, int64_t sequence, Channels channels)
      : job_(job), sequence_(sequence), channels_(channels) {
    ELMAN_UNROLL_EVERYWHERE
    for (int k = 0; k < Cell::kInputs; ++k) biases_[k] = load_bias<T, V>(job.biases[k], channels);
  }

  [[nodiscard]] ELMAN_DEVICE Strip<Wide<T>, V> wide(const View& view) const { return {view, sequence_, channels_}; }

 protected:
  [[nodiscard]] ELMAN_DEVICE bool self_gates() const { return Cell::kCanSelfGate && job_.self_gate; }
  [[nodiscard]] ELMAN_DEVICE V past_last_cut(V h) const {
    return Path(job_.walk, sequence_).cut_before(job_.walk.steps) ? V(0) : h;
  }

  [[nodiscard]] ELMAN_DEVICE Marks marks_of(int chunk) const {
    const bool plain = !job_.walk.lengths && !job_.walk.reset && chunk + 1 < job_.chunks();
    return plain ? Marks{} : Path(job_.walk, sequence_).marks(int64_t{chunk} * kScanChunk);
  }

  [[nodiscard]] ELMAN_DEVICE Inputs biased(Inputs z) const {
    if constexpr (Cell::kTakesBiases) {
      ELMAN_UNROLL_EVERYWHERE
      for (int k = 0; k < Cell::kInputs; ++k) z[k] = z[k] + biases_[k];
    }
    return z;
  }

  ELMAN_DEVICE static Step<V> step_unless(bool idle, const Inputs& z) {
    const Step<V> step = Cell::step(z);
    return {{idle ? V(1) : step.gate.keep, idle ? V(0) : step.gate.leak}, idle ? V(0) : step.add};
  }

  const Scan& job_;
  int64_t sequence_;
  Channels channels_;
  Inputs biases_;
};

// Only the first kSteps of a chunk are looked at.
template <class Cell, class T, class First, int kSteps>
class ForwardSweepOf : public Sweep<Cell, T, First> {
  using Base = Sweep<Cell, T, First>;

 public:
  using typename Base::Run;
  using typename Base::V;
  static constexpr bool kBackward = false;

  struct Heading {
    int chunk;
    Marks marks;
  };

  // What absorb() leaves for replay().
  struct Absorbed {
    V keep[kSteps], add[kSteps];
  };

  ELMAN_DEVICE ForwardSweepOf(const Scan& job, int64_t sequence, Channels channels) : Base(job, sequence, channels) {}

  [[nodiscard]] ELMAN_DEVICE V first_carry() const { return this->wide(this->job_.carry_in).or_zero(); }
  ELMAN_DEVICE void put_last_carry(V h) const { this->wide(this->job_.carry_out).store(0, this->past_last_cut(h)); }
  ELMAN_DEVICE void put_sums(int64_t /*part*/) const {}

  // `visit` counts chunks in the order that the sweep takes them.
  [[nodiscard]] ELMAN_DEVICE Heading heading(int visit) const { return {visit, this->marks_of(visit)}; }

  template <class MarksType, class Tile>
  ELMAN_DEVICE Run absorb(const Heading& /*heading*/, MarksType marks, const Tile& tile, Absorbed& steps) const {
    Run span;
    ELMAN_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const Step<V> step = Base::step_unless(marks.idle(i), this->biased(tile.inputs(i)));
      steps.keep[i] = step.gate.keep;
      steps.add[i] = step.add;
      span.cut |= marks.cut_before(i);
      span.add = step.gate.keep * (marks.cut_before(i) ? V(0) : span.add) + step.add;
      span.multiply(step.gate);
    }
    return span;
  }

  template <class MarksType, class Tile>
  ELMAN_DEVICE void replay(const Heading& heading, MarksType marks, const Absorbed& steps, V h, Tile& tile) const {
    if (this->job_.checkpoints && heading.chunk >= 0) this->wide(this->job_.checkpoints).store(heading.chunk, h);
    ELMAN_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      h = steps.keep[i] * (marks.cut_before(i) ? V(0) : h) + steps.add[i];
      tile.put_y(i, marks.idle(i) ? V(0) : output(h));
    }
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V output(V h) const {
    if constexpr (Cell::kCanSelfGate) {
      const V gated = self_gated(h);
      return this->self_gates() ? gated : h;
    } else {
      return h;
    }
  }
};

template <class Cell, class T, class First>
using ForwardSweep = ForwardSweepOf<Cell, T, First, kScanChunk>;

// The carry is the gradient of the state. Through a step it goes g = conj(keep) (g + what y contributes): the same
// scan.
template <class Cell, class T, class First>
class BackwardSweep : public Sweep<Cell, T, First> {
  using Base = Sweep<Cell, T, First>;

 public:
  using typename Base::Inputs;
  using typename Base::Run;
  using typename Base::V;
  static constexpr bool kBackward = true;

  struct Heading {
    int chunk;
    Marks marks;
    V checkpoint;
  };

  struct Absorbed {
    V keep[kScanChunk], from_y[kScanChunk];
    Inputs slopes[kScanChunk];
  };

  ELMAN_DEVICE BackwardSweep(const Scan& job, int64_t sequence, Channels channels) : Base(job, sequence, channels) {}

  [[nodiscard]] ELMAN_DEVICE V first_carry() const {
    return this->past_last_cut(this->wide(this->job_.carry_in).or_zero());
  }

  ELMAN_DEVICE void put_last_carry(V grad) const { this->wide(this->job_.carry_out).store(0, grad); }

  ELMAN_DEVICE void put_sums(int64_t part) const {
    if (!this->job_.grad_sums) return;
    ELMAN_UNROLL_EVERYWHERE
    for (int k = 0; k < Cell::kInputs; ++k) this->wide(this->job_.grad_sums).store(part * Cell::kInputs + k, sums_[k]);
  }

  [[nodiscard]] ELMAN_DEVICE Heading heading(int visit) const {
    const int chunk = this->job_.chunks() - 1 - visit;
    return {chunk, this->marks_of(chunk), this->wide(this->job_.checkpoints)[chunk]};
  }

  // Recomputes the states, first to last. In that order each step goes in front of the gradient's span.
  template <class MarksType, class Tile>
  ELMAN_DEVICE Run absorb(const Heading& heading, MarksType marks, const Tile& tile, Absorbed& steps) const {
    V h = heading.checkpoint, states[kScanChunk], leaks[kScanChunk];
    ELMAN_UNROLL
    for (int i = 0; i < kScanChunk; ++i) {
      const Inputs z = this->biased(tile.inputs(i));
      const Step<V> step = Base::step_unless(marks.idle(i), z);
      h = marks.cut_before(i) ? V(0) : h;
      steps.slopes[i] = Cell::slopes(z, step, h);
      states[i] = h = step.gate.keep * h + step.add;
      steps.keep[i] = conj(step.gate.keep);
      leaks[i] = conj(step.gate.leak);
    }

    // In a loop of its own, or the chains of dependent operations would be too long for a CPU to overlap.
    Run span;
    ELMAN_UNROLL
    for (int i = 0; i < kScanChunk; ++i) {
      steps.from_y[i] = marks.idle(i) ? V(0) : through_output(states[i], tile.grad_y(i));
      span.cut |= marks.cut_before(i);
      span.multiply({steps.keep[i], leaks[i]});
      span.add = span.cut ? span.add : span.add + span.gate.keep * steps.from_y[i];
    }
    return span;
  }

  template <class MarksType, class Tile>
  ELMAN_DEVICE void replay(const Heading& /*heading*/, MarksType marks, const Absorbed& steps, V grad, Tile& tile) {
    Inputs sums{};
    ELMAN_UNROLL
    for (int i = kScanChunk - 1; i >= 0; --i) {
      grad = grad + steps.from_y[i];
      Inputs grads;
      ELMAN_UNROLL_EVERYWHERE
      for (int k = 0; k < Cell::kInputs; ++k) {
        grads[k] = marks.idle(i) ? V(0) : grad * conj(steps.slopes[i][k]);
        sums[k] = sums[k] + grads[k];
      }
      tile.put_grads(i, grads);
      grad = marks.cut_before(i) ? V(0) : grad * steps.keep[i];
    }
    ELMAN_UNROLL_EVERYWHERE
    for (int k = 0; k < Cell::kInputs; ++k) sums_[k] = sums_[k] + sums[k];
  }

 private:
  [[nodiscard]] ELMAN_DEVICE V through_output(V h, V grad_y) const {
    if constexpr (Cell::kCanSelfGate) {
      const V gated = grad_y * self_gated_slope(h);
      return this->self_gates() ? gated : grad_y;
    } else {
      return grad_y;
    }
  }

  Inputs sums_{};
};

// A whole chunk, for a driver that already has its carry. Returns the next chunk's.
template <class Sweep, class V, class Tile>
ELMAN_DEVICE V take_chunk(Sweep& sweep, const typename Sweep::Heading& heading, V carry, const Tile& tile) {
  typename Sweep::Absorbed steps;
  const auto span = sweep.absorb(heading, heading.marks, tile, steps);
  sweep.replay(heading, heading.marks, steps, carry, tile);
  return span.apply(carry);
}

// Calls visitor(std::type_identity<Sweep>{}) with the sweep for the job's cell and types.
template <template <class, class, class> class Direction, class Visitor>
Status visit_sweep(const Scan& job, const Visitor& visitor) {
  return visit_cell(job.cell, job.dtype, job.first_dtype, [&]<class Cell, class T, class First>(Cell, T, First) {
    return visitor(std::type_identity<Direction<Cell, T, First>>{});
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
