// The scan h = keep h + add, where a cell (cells/scan_cell.h) makes keep and add from its inputs.
//
// Time is divided into chunks of 16 steps. A chunk is first reduced to its aggregate, the one affine map that its steps
// amount to. Aggregates then give each chunk its carry, the state that enters it (CUB's "prefix"), and the chunk is
// scanned from there. Forward saves each carry as a checkpoint, and backward recomputes the states between them.
#pragma once

#include <concepts>

#include "cells/list.h"
#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

inline constexpr int kScanChunk = StepMask::kSteps, kMostScanInputs = 3;

// How the GPU divides the work. A warp takes one column, which is 32 channels of one sequence, a chunk at a time.
struct ScanPlan {
  static constexpr int kColumnChannels = 32;
  // A block that looks back reads the aggregate of every other block of its column, so those must be few.
  static constexpr int kMostLookBackBlocks = 32, kRingSlots = 4 * kMostLookBackBlocks;

  int block_columns = 1;
  int warps_per_column = 1;   // warps of a block that share a column
  int blocks_per_column = 1;  // blocks that share a column
  // How several blocks share a column. With look-back (look_back.cuh) they do it in one pass, and each has one warp
  // more than warps_per_column; that needs a float state, and block_columns = 1. Without, they take two launches
  // (block_scan.cuh).
  bool looks_back = false;
};

// Views are [T, B, H] in `dtype` unless they say otherwise. Nothing that is written may overlap anything else.
struct Scan {
  static constexpr int64_t kMostSteps = int64_t{1} << 34;  // chunks are counted in an int

  ScanCell cell = ScanCell::kLinear;
  DType dtype = DType::kFloat32, first_dtype = DType::kFloat32;  // the latter is that of inputs[0] and its gradient
  BatchInfo batch;
  int64_t channels = 0;
  bool backward = false, self_gate = false;

  View inputs[kMostScanInputs];
  Bias biases[kMostScanInputs];
  View carry_in;     // wide [1, B, H], optional: h0, or the gradient of h_n
  View carry_out;    // wide [1, B, H]: h_n, or the gradient of h0
  View checkpoints;  // wide [chunks, B, H]: written by forward, if present, and read by backward

  View y;  // in backward, its gradient

  // Backward only, each optional.
  View grads[kMostScanInputs];
  View grad_sums;  // wide [parts() * inputs, B, H]: the inputs' gradients, summed over each part of time

  // CUDA only.
  ScanPlan plan;
  View aggregates;       // scratch of the two-launch scan, wide [aggregate_rows(), B, H]
  void* ring = nullptr;  // scratch of the look-back, ring_bytes() long
  static constexpr int kAggregateRows = 4;

  [[nodiscard]] ELMAN_HOST_DEVICE int chunks() const {
    return static_cast<int>(static_cast<std::uint64_t>(batch.steps + kScanChunk - 1) / kScanChunk);  // just a shift
  }
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t columns() const {
    return batch.sequences * ceil_div(channels, ScanPlan::kColumnChannels);
  }
  [[nodiscard]] int64_t parts() const { return int64_t{plan.warps_per_column} * plan.blocks_per_column; }
  [[nodiscard]] int64_t ring_bytes() const {
    constexpr int64_t kAggregateBytes = 16 * ScanPlan::kColumnChannels;
    return plan.looks_back ? columns() * ScanPlan::kRingSlots * kAggregateBytes : 0;
  }
  [[nodiscard]] int64_t aggregate_rows() const {
    return plan.blocks_per_column > 1 && !plan.looks_back ? kAggregateRows * (plan.blocks_per_column + parts()) : 0;
  }
};

// A forward scan of one step. It ignores the plan.
struct ScanStep : Scan {};

#define ELMAN_SCAN_CELL(name, Formulas, ...)                  \
  ELMAN_CPU_GPU_KERNEL(ForCell<ScanCell::k##Formulas, Scan>); \
  ELMAN_CPU_GPU_KERNEL(ForCell<ScanCell::k##Formulas, ScanStep>);
#include "cells/table.def"

template <Target kFor, class Job>
  requires std::derived_from<Job, Scan>
Status execute(const Job& job, const Context& context) {
  switch (job.cell) {
#define ELMAN_SCAN_CELL(name, Formulas, ...) \
  case ScanCell::k##Formulas:                \
    return execute<kFor>(ForCell<ScanCell::k##Formulas, Job>{job}, context);
#include "cells/table.def"
  }
  return {"there is no such cell"};
}

// The most warps that a block may have, and that a multiprocessor is sure to have registers for.
constexpr int most_scan_warps(int state_bytes) { return state_bytes > 4 ? 8 : 16; }

// Whether so few columns would leave the GPU idle, unless time is divided too.
bool wants_parallel_scan(int64_t steps, int64_t columns, const GpuLimits& gpu);

// For a job whose cell, types, sizes, direction and inputs are set.
ScanPlan plan_scan(const Scan& job, bool parallel, const GpuLimits& gpu);

}  // namespace elman::kernels
