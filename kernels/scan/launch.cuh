// Launches the kernels that a scan's plan asks for.
#pragma once

#include "scan/kernel.cuh"
#include "scan/relay.cuh"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class Sweep>
Status launch_sweep(const Scan& job, const Context& context) {
  const ScanPlan& plan = job.plan;
  const Routes<Sweep> routes(job);
  Launch shape{.blocks = dim3(ceil_div(job.columns(), plan.block_columns), plan.segments),
               .threads = dim3(kWarpSize, plan.slices, plan.block_columns),
               .shared_bytes = int64_t{sizeof(WarpMemory<Sweep>)} * plan.slices * plan.block_columns};
  if constexpr (sizeof(typename Sweep::V) == sizeof(float)) {
    if (plan.relays) {
      ++shape.threads.y;  // the courier
      shape.shared_bytes = RelayMemory<Sweep>::bytes(plan.slices);
      shape.start = Start::kTogether;
      return launch(relay_kernel<Sweep>, shape, context, job, routes);
    }
  }
  Status status;
  if (plan.segments > 1) status = launch(scan_kernel<Sweep, Stage::kSummarise>, shape, context, job, routes);
  return status.error != nullptr ? status : launch(scan_kernel<Sweep, Stage::kScan>, shape, context, job, routes);
}

template <template <class, class, class> class Direction>
Status launch_scan(const Scan& job, const Context& context) {
  return visit_sweep<Direction>(
      job, [&]<class Sweep>(std::type_identity<Sweep>) { return launch_sweep<Sweep>(job, context); });
}

// In a file of its own, so that the two directions compile side by side.
Status launch_backward_scan(const Scan& job, const Context& context);

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
