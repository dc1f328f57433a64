// How the blocks of a model's step divide its stages.
#pragma once

#include "common/cuda/launch.cuh"
#include "native/model_step.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// A block takes a stage in patches of units by streams. It has two kinds of warps, so that the next weights load while
// an epilogue runs. The product warps divide the sum of each product, and have kBatch slices in flight each. An
// epilogue thread has one unit, and every kEpilogueRows-th stream.
template <int kUnitTileCount, int kStreamTileCount, int kBatchSlices>
struct PatchShape {
  static constexpr int kUnitTiles = kUnitTileCount, kStreamTiles = kStreamTileCount, kBatch = kBatchSlices;
  static constexpr int kUnits = kUnitTiles * ModelStage::kTileUnits, kStreams = kStreamTiles * ModelStep::kTileStreams;
  static constexpr int kProductWarps = 8, kProductThreads = kProductWarps * kWarpSize;
  static constexpr int kEpilogueThreads = 4 * kWarpSize, kEpilogueRows = kEpilogueThreads / kUnits;
  static constexpr int kThreads = kEpilogueThreads + kProductThreads;  // in this order
};

// Each row of the grid has its own streams, from the start of a tile on, and needs no other row.
struct BlockStreams {
  int first, count;

  ELMAN_DEVICE BlockStreams(const ModelStep& job, int streams_each)
      : first(static_cast<int>(blockIdx.y) * streams_each), count(min(job.streams - first, streams_each)) {}
};

// Calls visit(stage, first unit) for the block's patches. In all stages, a unit and a stream belong to the same thread.
template <class Shape, class Visit>
ELMAN_DEVICE void for_each_patch(const ModelStep& job, const ModelStage* stages, const Visit& visit) {
  for (const ModelStage* stage = stages; stage != stages + job.stage_count; ++stage) {
    for (int unit = blockIdx.x * Shape::kUnits; unit < stage->padded_units(); unit += gridDim.x * Shape::kUnits) {
      visit(*stage, unit);
    }
  }
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
