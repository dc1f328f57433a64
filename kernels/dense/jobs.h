// Dense recurrences: each step multiplies the last h by a matrix, W_hh, and then works unit by unit
// (cells/dense_cell.h).
//
// Forward and backward are both T + 1 rounds of the same shape. A round multiplies a matrix by the last round's
// message, updates what each unit carries, and sends a new message:
//
//              matrix   message                         carried
//   forward    W_hh     h                               the states
//   backward   W_hh^T   the gradients of the products   the gradients of the states
#pragma once

#include <concepts>

#include "cells/list.h"
#include "common/job.h"
#include "common/sequence.h"
#include "dense/tiling.h"

namespace elman::kernels {

DenseLayout layout_of(DenseCell cell);

// The same array of every group. Groups are the directions and heads of a layer: recurrences with weights of their own,
// which share a launch and nothing else. Group g is head g % heads of direction g / heads.
struct GroupedView {
  View first;
  int64_t group_stride = 0;

  template <class T>
  [[nodiscard]] ELMAN_HOST_DEVICE View of(int group) const {
    return {first ? static_cast<T*>(first.data) + group * group_stride : nullptr, first.step_stride,
            first.sequence_stride, first.channel_stride};
  }
};

// Those of one direction.
struct DenseParameters {
  GroupedView weight;  // W_hh as [products, H, H], by head
  // [heads H] each, and optional.
  Bias input_biases[DenseLayout::kMostValues], product_biases[DenseLayout::kMostValues];
};

// Views are [T, B, H] in `dtype` unless they say otherwise, and always in the order of time. An output may be the very
// view of an input, and otherwise overlaps nothing.
struct DenseSweep {
  static constexpr int64_t kMostSteps = int64_t{1} << 30;
  static constexpr int kMostValues = DenseLayout::kMostValues, kMostStates = DenseLayout::kMostStates;

  DenseCell cell{};
  DType dtype = DType::kFloat32;
  BatchInfo batch;  // of the first direction; the second runs the other way
  int64_t units = 0;
  int directions = 1, heads = 1;
  bool backward = false;
  bool option = false;  // the cell's own
  bool tf32 = false;    // whether float32 products may round their factors to TF32

  DenseParameters parameters[2];
  GroupedView inputs[kMostValues];     // the projections of x. Backward reads the first DenseLayout::unsaved() again
  GroupedView carry_in[kMostStates];   // wide [1, B, H], optional: the first states, or the gradients of the last
  GroupedView carry_out[kMostStates];  // wide [1, B, H]: the last states, or the gradients of the first

  // Written by forward, if present, and read by backward.
  GroupedView z[kMostValues];    // the pre-activations, from DenseLayout::unsaved() on
  GroupedView old[kMostStates];  // the states that enter each step; h is zero in padding

  GroupedView y;  // backward reads its gradient here

  // Backward only.
  GroupedView grad_z[kMostValues];
  GroupedView grad_sums;  // wide [values, B, H], whose sum over B is that of grad_z over time and B

  [[nodiscard]] ELMAN_HOST_DEVICE int groups() const { return directions * heads; }
  [[nodiscard]] ELMAN_HOST_DEVICE int steps() const { return static_cast<int>(batch.steps); }
  [[nodiscard]] DenseProblem problem() const {
    return {layout_of(cell), dtype, backward, tf32, batch.sequences, units, directions, heads};
  }
};

// One round, for a caller that multiplies between rounds.
struct DenseRound {
  DenseSweep sweep;
  int round = 0;
  GroupedView products;  // wide [rows of the matrix for each unit, B, H]; not read in round 0
  GroupedView message;   // [its parts, B, H]
};

// A forward sweep of one step, as in generation, in one launch. The rows of the first h and of the weights are plain
// (projection/gemv.h).
struct DenseStep {
  DenseSweep sweep;
};

// All rounds on the CPU. The weights are wide.
struct DenseCpu {
  DenseSweep sweep;

  // Optional, for a forward sweep in a wide type, with one head and a product for each input. Each round then projects
  // its own step of x, and `inputs` never go through memory.
  View x{};                 // [T, B, features]
  View input_weights[2]{};  // W_ih of each direction, as [inputs, H, features]
  int64_t features = 0;
};

// All rounds in one launch on the GPU, for all types but float64. With any exchange but Exchange::kBlock, each row of
// an array in `dtype` is contiguous, starts at a multiple of 16 bytes, and is padded to a multiple of kRowMultiple
// units. Padding that is read is zero.
struct DensePersistent {
  static constexpr int kRowMultiple = 8;

  DenseSweep sweep;
  DenseTiling tiling;
  void* scratch = nullptr;  // of offsets().bytes

  [[nodiscard]] DenseScratch offsets() const {
    return scratch_for(tiling, sweep.batch.steps, sweep.directions, sweep.heads);
  }
};

template <Exchange kExchange>
struct DenseThrough : DensePersistent {};

#define ELMAN_DENSE_CELL(name, Formulas, ...)                                          \
  ELMAN_CPU_GPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseRound>);                   \
  ELMAN_CPU_GPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseStep>);                    \
  ELMAN_CPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseCpu>);                         \
  ELMAN_GPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseThrough<Exchange::kBlock>>);   \
  ELMAN_GPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseThrough<Exchange::kCluster>>); \
  ELMAN_GPU_KERNEL(ForCell<DenseCell::k##Formulas, DenseThrough<Exchange::kL2>>);
#include "cells/table.def"

template <Target kFor, class Job>
  requires(std::same_as<decltype(Job::sweep), DenseSweep> && !std::same_as<Job, DensePersistent>)
Status execute(const Job& job, const Context& context) {
  switch (job.sweep.cell) {
#define ELMAN_DENSE_CELL(name, Formulas, ...) \
  case DenseCell::k##Formulas:                \
    return execute<kFor>(ForCell<DenseCell::k##Formulas, Job>{job}, context);
#include "cells/table.def"
  }
  return {"there is no such cell"};
}

// It passes the job on as a DenseThrough.
ELMAN_GPU_KERNEL(DensePersistent);

}  // namespace elman::kernels
