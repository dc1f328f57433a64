#include "common/cuda/launch.cuh"

namespace elman::kernels {
namespace {

__global__ void probe_kernel() {}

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
  return status_of(error);
}

}  // namespace elman::kernels
