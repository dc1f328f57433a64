// The kernel of a model's step (model_step.h), and its launch.
#pragma once

#include "common/gpus.h"
#include "native/epilogues.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

// With few streams a step waits for its weights and messages, so many blocks share a stage, and each has many loads in
// flight. With more it is bound by L2, from which every patch reads both its weights and its messages.
using SmallPatch = PatchShape<1, 1, 8>;
using LargePatch = PatchShape<2, 7, 2>;
static_assert(sizeof(StepMemory<LargePatch>) <= kRtx3060.shared_bytes);

template <class CellEpilogue, class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    model_step_kernel(const __grid_constant__ ModelStep job, const int streams_each) {
  StepMemory<Shape>& shared = *shared_memory<StepMemory<Shape>>();
  const BlockStreams streams(job, streams_each);
  const int thread = static_cast<int>(threadIdx.x);
  for (int i = thread; i < job.stage_count; i += Shape::kThreads) shared.stages[i] = job.stages[i];
  if (thread < Shape::kStreams) shared.streams[thread] = {job, streams.first + min(thread, streams.count - 1)};
  __syncthreads();

  if (thread < Shape::kEpilogueThreads) {
    for_each_patch<Shape>(job, shared.stages, [&](const ModelStage& stage, int unit) {
      run_epilogue<CellEpilogue>(EpilogueThread<T, Shape>(job, shared, streams, stage, unit));
    });
  } else {
    const ProductWarp<T, Shape> warp(job, streams, shared.partial);
    for_each_patch<Shape>(job, shared.stages, [&](const ModelStage& stage, int unit) { warp.run(stage, unit); });
    const int block = blockIdx.y * gridDim.x + blockIdx.x, blocks = gridDim.y * gridDim.x;
    StageMailboxes<T>::empty_the_used_set(job, block * Shape::kProductThreads + thread - Shape::kEpilogueThreads,
                                          blocks * Shape::kProductThreads);
  }
}

// The grid has as many rows as give each multiprocessor one patch of the residual stream, or else the fewest.
template <class CellEpilogue, class T, class Shape>
Status launch_patches(const ModelStep& job, const Context& context) {
  const int64_t tiles = ceil_div(job.streams, ModelStep::kTileStreams), multiprocessors = context.gpu.multiprocessors;
  const int64_t wanted = multiprocessors / (job.width / Shape::kUnits);
  const int64_t tiles_each = ceil_div(tiles, clamp(wanted, ceil_div(tiles, Shape::kStreamTiles), tiles));
  const int64_t rows = ceil_div(tiles, tiles_each);
  const int64_t unused_stages = ModelStep::kMostStages - job.stage_count;
  const Launch shape{.blocks = dim3(clamp(multiprocessors / rows, 1, job.widest / Shape::kUnits), rows),
                     .threads = dim3(Shape::kThreads),
                     .shared_bytes = int64_t{sizeof(StepMemory<Shape>)} - unused_stages * int64_t{sizeof(ModelStage)},
                     .start = Start::kTogether};
  return launch(model_step_kernel<CellEpilogue, T, Shape>, shape, context, job,
                static_cast<int>(tiles_each * ModelStep::kTileStreams));
}

template <class CellEpilogue>
Status launch_model_step(const ModelStep& job, const Context& context) {
  // The times cross where each block has two small patches of the residual stream.
  const int64_t tiles = ceil_div(job.streams, ModelStep::kTileStreams);
  const bool few = tiles == 1 || tiles * job.width / SmallPatch::kUnits <= int64_t{2} * context.gpu.multiprocessors;
  const auto launch_for = [&]<class T>(T) {
    return few ? launch_patches<CellEpilogue, T, SmallPatch>(job, context)
               : launch_patches<CellEpilogue, T, LargePatch>(job, context);
  };
  return job.dtype == DType::kFloat32 ? launch_for(float{}) : visit_16_bit(job.dtype, launch_for);
}

template <template <class> class Cell>
Status run_cell(const ModelStep& job, const Context& context) {
  return launch_model_step<DenseEpilogue<Cell>>(job, context);
}

template <class Cell>
Status run_cell([[maybe_unused]] const ModelStep& job, [[maybe_unused]] const Context& context) {
  if constexpr (Cell::kTakesReal && !Cell::kTakesBiases) {
    return {"the bare scan is no model's cell"};
  } else {
    return launch_model_step<ScanEpilogue<Cell>>(job, context);
  }
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
