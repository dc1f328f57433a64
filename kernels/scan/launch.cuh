// Launches the kernels that a scan's plan asks for.
#pragma once

#include "scan/block_scan.cuh"
#include "scan/look_back.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Sweep>
Status launch_sweep(const Scan& job, const Context& context) {
  const ScanPlan& plan = job.plan;
  const TileLayout<Sweep> layout(job);
  Launch shape{.blocks = dim3(ceil_div(job.columns(), plan.block_columns), plan.blocks_per_column),
               .threads = dim3(kWarpSize, plan.warps_per_column, plan.block_columns),
               .shared_bytes = int64_t{sizeof(WarpMemory<Sweep>)} * plan.warps_per_column * plan.block_columns};
  if constexpr (sizeof(typename Sweep::V) == sizeof(float)) {
    if (plan.looks_back) {
      ++shape.threads.y;  // the look-back warp
      shape.shared_bytes = LookBackMemory<Sweep>::bytes(plan.warps_per_column);
      shape.start = Start::kTogether;
      return launch(look_back_kernel<Sweep>, shape, context, job, layout);
    }
  }
  Status status;
  if (plan.blocks_per_column > 1) status = launch(scan_kernel<Sweep, Stage::kReduce>, shape, context, job, layout);
  return status.error != nullptr ? status : launch(scan_kernel<Sweep, Stage::kScan>, shape, context, job, layout);
}

template <class Cell>
Status run_cell(const Scan& job, const Context& context) {
  const auto run_sweep = [&]<class Sweep>(std::type_identity<Sweep>) { return launch_sweep<Sweep>(job, context); };
  return job.backward ? visit_sweep<Cell, BackwardSweep>(job, run_sweep)
                      : visit_sweep<Cell, ForwardSweep>(job, run_sweep);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
