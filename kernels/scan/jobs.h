// The scan h = keep h + add, where a cell (cells/scan_cells.h) makes keep and add from its inputs.
//
// Time is cut into chunks. Forward saves the state that enters each chunk, and backward recomputes the others from it.
#pragma once

#include "cells/list.h"
#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

inline constexpr int kScanChunk = Marks::kSteps, kMostScanInputs = 3;

// How the GPU divides the work. A warp takes one column, which is 32 channels of one sequence, a chunk at a time.
struct ScanPlan {
  static constexpr int kColumnChannels = 32;
  // A block that relays reads every other's span in every round, so there must be few.
  static constexpr int kMostRelaySegments = 32, kRingTurns = 4 * kMostRelaySegments;

  int block_columns = 1;
  int slices = 1;    // warps of a block that share a column
  int segments = 1;  // blocks that share a column
  // They take turns, all at once on the GPU; or else they read the inputs twice. For a float state and one block
  // column. A block then has one more warp than slices.
  bool relays = false;
};

// Views are [T, B, H] in `dtype` unless they say otherwise. Nothing that is written may overlap anything else.
struct Scan {
  static constexpr int64_t kMostSteps = int64_t{1} << 34;  // chunks are counted in an int

  ScanCell cell = ScanCell::kLinear;
  DType dtype = DType::kFloat32, first_dtype = DType::kFloat32;  // the latter is that of inputs[0] and its gradient
  Walk walk;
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
  View summaries;         // scratch, wide [summary_rows(), B, H]
  void* relay = nullptr;  // scratch of relay_bytes()
  static constexpr int kSummaryRows = 4;

  [[nodiscard]] ELMAN_HOST_DEVICE int chunks() const {
    return static_cast<int>(static_cast<std::uint64_t>(walk.steps + kScanChunk - 1) / kScanChunk);  // just a shift
  }
  [[nodiscard]] ELMAN_HOST_DEVICE int64_t columns() const {
    return walk.sequences * ceil_div(channels, ScanPlan::kColumnChannels);
  }
  [[nodiscard]] int64_t parts() const { return int64_t{plan.slices} * plan.segments; }
  [[nodiscard]] int64_t relay_bytes() const {
    constexpr int64_t kSpanBytes = 16 * ScanPlan::kColumnChannels;
    return plan.relays ? columns() * ScanPlan::kRingTurns * kSpanBytes : 0;
  }
  [[nodiscard]] int64_t summary_rows() const {
    return plan.segments > 1 && !plan.relays ? kSummaryRows * (plan.segments + parts()) : 0;
  }
};

// A forward scan of one step. It ignores the plan.
struct ScanStep : Scan {};

// The most warps that a block may have, and that a multiprocessor is sure to have registers for.
constexpr int most_scan_warps(int state_bytes) { return state_bytes > 4 ? 8 : 16; }

// Whether so few columns would leave the GPU idle, unless time is divided too.
bool wants_parallel_scan(int64_t steps, int64_t columns, const GpuLimits& gpu);

// For a job whose cell, types, sizes, direction and inputs are set.
ScanPlan plan_scan(const Scan& job, bool parallel, const GpuLimits& gpu);

}  // namespace elman::kernels
