#include "common/cuda/launch.cuh"

namespace elman::kernels {
namespace {

__global__ void probe_kernel() {}

// Multiprocessors come in groups of uneven size, and a cluster must fit within one, so only the driver can tell.
Status count_clusters(GpuLimits& limits) {
  for (unsigned blocks = 1; blocks <= GpuLimits::kMostClusterBlocks; ++blocks) {
    const Launch shape{
        .blocks = dim3(blocks), .threads = dim3(1), .shared_bytes = limits.shared_bytes, .cluster_blocks = blocks};
    if (const Status raised = raise_limits(probe_kernel, shape, limits); raised.error != nullptr) return raised;
    const LaunchConfig config(shape, Context{});
    int count = 0;  // and so it stays for a size that this GPU refuses
    if (status_of(cudaOccupancyMaxActiveClusters(&count, probe_kernel, &config)).error != nullptr) break;
    limits.clusters[static_cast<int>(blocks)] = static_cast<std::uint8_t>(clamp(count, 0, UINT8_MAX));
  }
  return {};
}

}  // namespace

Status find_gpu_limits(GpuLimits& limits) {
  int device = 0, major = 0, shared_bytes = 0;
  cudaError_t error = cudaGetDevice(&device);
  const auto read = [&](int& value, cudaDeviceAttr which) {
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&value, which, device);
  };
  read(major, cudaDevAttrComputeCapabilityMajor);
  if (error == cudaSuccess && major < 8) return {"the GPU must have compute capability 8.0 or later"};
  read(limits.multiprocessors, cudaDevAttrMultiProcessorCount);
  read(shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.shared_bytes = shared_bytes;
  // The device alone does not tell: it may be running code that was compiled for an older one, and does not wait.
  cudaFuncAttributes probe{};
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&probe, probe_kernel);
  limits.starts_early = probe.ptxVersion >= 90;
  return error == cudaSuccess && probe.ptxVersion >= 90 ? count_clusters(limits) : status_of(error);
}

}  // namespace elman::kernels
