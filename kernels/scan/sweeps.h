// The arithmetic of the scan, forward and backward, for one pack of channels. The CPU and the GPU drive it alike. For
// each chunk they call
//
//   chunk_info(visit)   to look up its mask and, going backward, its checkpoint;
//   reduce(...)         to read its tile, and get its aggregate and each step's coefficients;
//   scan(...)           to write its results, once the carry that enters it is known.
//
// The carry passes from chunk to chunk through aggregates alone, so rounding does not pile up step by step. A tile
// gives access to a chunk's rows: inputs(i), grad_y(i), put_y(i, y) and put_grads(i, grads).
#pragma once

#include "cells/scan_cell.h"
#include "common/strip.h"
#include "scan/affine_map.h"
#include "scan/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// Stands in for the StepMask of a chunk with no padding and no reset, and compiles to nothing.
struct NoMask {
  [[nodiscard]] ELMAN_DEVICE static bool idle(int /*i*/) { return false; }
  [[nodiscard]] ELMAN_DEVICE static bool cut_before(int /*i*/) { return false; }
};

// What both directions share. T is the stored type, and First that of the first input, which may be wider.
template <class CellType, class StoredType, class FirstType>
class Sweep {
 public:
  using Cell = CellType;
  using T = StoredType;
  using First = FirstType;
  using V = PackOf<T>;
  using Inputs = Array<V, Cell::kInputs>;
  using Aggregate = AffineMap<V, Cell::kContracts>;

  ELMAN_DEVICE Sweep(const Scan& job, int64_t sequence, Channels channels)
      : job_(job), sequence_(sequence), channels_(channels) {
    ELMAN_UNROLL_EVERYWHERE
    for (int k = 0; k < Cell::kInputs; ++k) biases_[k] = load_bias<T, V>(job.biases[k], channels);
  }

  [[nodiscard]] ELMAN_DEVICE Strip<Wide<T>, V> wide(const View& view) const { return {view, sequence_, channels_}; }

 protected:
  [[nodiscard]] ELMAN_DEVICE bool self_gates() const { return Cell::kCanSelfGate && job_.self_gate; }
  [[nodiscard]] ELMAN_DEVICE V past_last_cut(V h) const {
    return SequenceMask(job_.batch, sequence_).cut_before(job_.batch.steps) ? V(0) : h;
  }

  [[nodiscard]] ELMAN_DEVICE StepMask mask_of(int chunk) const {
    const bool plain = !job_.batch.lengths && !job_.batch.reset && chunk + 1 < job_.chunks();
    return plain ? StepMask{} : SequenceMask(job_.batch, sequence_).step_mask(int64_t{chunk} * kScanChunk);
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
  using typename Base::Aggregate;
  using typename Base::V;
  static constexpr bool kBackward = false;

  struct ChunkInfo {
    int chunk;
    StepMask mask;
  };

  // What reduce() leaves for scan().
  struct Coefficients {
    V keep[kSteps], add[kSteps];
  };

  ELMAN_DEVICE ForwardSweepOf(const Scan& job, int64_t sequence, Channels channels) : Base(job, sequence, channels) {}

  [[nodiscard]] ELMAN_DEVICE V first_carry() const { return this->wide(this->job_.carry_in).or_zero(); }
  ELMAN_DEVICE void put_last_carry(V h) const { this->wide(this->job_.carry_out).store(0, this->past_last_cut(h)); }
  ELMAN_DEVICE void put_sums(int64_t /*part*/) const {}

  // `visit` counts chunks in the order that the sweep takes them.
  [[nodiscard]] ELMAN_DEVICE ChunkInfo chunk_info(int visit) const { return {visit, this->mask_of(visit)}; }

  template <class Mask, class Tile>
  ELMAN_DEVICE Aggregate reduce(const ChunkInfo& /*info*/, Mask mask, const Tile& tile, Coefficients& steps) const {
    Aggregate aggregate;
    ELMAN_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const Step<V> step = Base::step_unless(mask.idle(i), this->biased(tile.inputs(i)));
      steps.keep[i] = step.gate.keep;
      steps.add[i] = step.add;
      aggregate.cut |= mask.cut_before(i);
      aggregate.add = step.gate.keep * (mask.cut_before(i) ? V(0) : aggregate.add) + step.add;
      aggregate.multiply(step.gate);
    }
    return aggregate;
  }

  template <class Mask, class Tile>
  ELMAN_DEVICE void scan(const ChunkInfo& info, Mask mask, const Coefficients& steps, V h, Tile& tile) const {
    if (this->job_.checkpoints && info.chunk >= 0) this->wide(this->job_.checkpoints).store(info.chunk, h);
    ELMAN_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      h = steps.keep[i] * (mask.cut_before(i) ? V(0) : h) + steps.add[i];
      tile.put_y(i, mask.idle(i) ? V(0) : output(h));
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

// The carry is the gradient of the state. Going back through a step, g becomes conj(keep) (g + what y contributes),
// which is again a scan of affine maps.
template <class Cell, class T, class First>
class BackwardSweep : public Sweep<Cell, T, First> {
  using Base = Sweep<Cell, T, First>;

 public:
  using typename Base::Aggregate;
  using typename Base::Inputs;
  using typename Base::V;
  static constexpr bool kBackward = true;

  struct ChunkInfo {
    int chunk;
    StepMask mask;
    V checkpoint;
  };

  struct Coefficients {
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

  [[nodiscard]] ELMAN_DEVICE ChunkInfo chunk_info(int visit) const {
    const int chunk = this->job_.chunks() - 1 - visit;
    return {chunk, this->mask_of(chunk), this->wide(this->job_.checkpoints)[chunk]};
  }

  // Recomputes the states from the checkpoint, first to last. The gradient flows the other way, so each step is
  // composed in front of the aggregate so far.
  template <class Mask, class Tile>
  ELMAN_DEVICE Aggregate reduce(const ChunkInfo& info, Mask mask, const Tile& tile, Coefficients& steps) const {
    V h = info.checkpoint, states[kScanChunk], leaks[kScanChunk];
    ELMAN_UNROLL
    for (int i = 0; i < kScanChunk; ++i) {
      const Inputs z = this->biased(tile.inputs(i));
      const Step<V> step = Base::step_unless(mask.idle(i), z);
      h = mask.cut_before(i) ? V(0) : h;
      steps.slopes[i] = Cell::slopes(z, step, h);
      states[i] = h = step.gate.keep * h + step.add;
      steps.keep[i] = conj(step.gate.keep);
      leaks[i] = conj(step.gate.leak);
    }

    // In a loop of its own, or the chains of dependent operations would be too long for a CPU to overlap.
    Aggregate aggregate;
    ELMAN_UNROLL
    for (int i = 0; i < kScanChunk; ++i) {
      steps.from_y[i] = mask.idle(i) ? V(0) : through_output(states[i], tile.grad_y(i));
      aggregate.cut |= mask.cut_before(i);
      aggregate.multiply({steps.keep[i], leaks[i]});
      aggregate.add = aggregate.cut ? aggregate.add : aggregate.add + aggregate.gate.keep * steps.from_y[i];
    }
    return aggregate;
  }

  template <class Mask, class Tile>
  ELMAN_DEVICE void scan(const ChunkInfo& /*info*/, Mask mask, const Coefficients& steps, V grad, Tile& tile) {
    Inputs sums{};
    ELMAN_UNROLL
    for (int i = kScanChunk - 1; i >= 0; --i) {
      grad = grad + steps.from_y[i];
      Inputs grads;
      ELMAN_UNROLL_EVERYWHERE
      for (int k = 0; k < Cell::kInputs; ++k) {
        grads[k] = mask.idle(i) ? V(0) : grad * conj(steps.slopes[i][k]);
        sums[k] = sums[k] + grads[k];
      }
      tile.put_grads(i, grads);
      grad = mask.cut_before(i) ? V(0) : grad * steps.keep[i];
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
ELMAN_DEVICE V take_chunk(Sweep& sweep, const typename Sweep::ChunkInfo& info, V carry, const Tile& tile) {
  typename Sweep::Coefficients steps;
  const auto aggregate = sweep.reduce(info, info.mask, tile, steps);
  sweep.scan(info, info.mask, steps, carry, tile);
  return aggregate.apply(carry);
}

// Calls visitor(std::type_identity<Sweep>{}) with the sweep for the cell and the job's types.
template <class Cell, template <class, class, class> class Direction, class Visitor>
Status visit_sweep(const Scan& job, const Visitor& visitor) {
  return visit_types<Cell>(job.dtype, job.first_dtype, [&]<class T, class First>(T, First) {
    return visitor(std::type_identity<Direction<Cell, T, First>>{});
  });
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
