#include <cuda.h>

#include <cstdlib>

#include "common/cuda/launch.cuh"
#include "common/gpus.h"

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

#if CUDART_VERSION >= 12050
// Null if the driver is too old to have it.
template <class Function>
Function* from_driver(const char* name) {
  constexpr unsigned kFirstWithGreenContexts = 12040;
  void* function = nullptr;
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(name, &function, kFirstWithGreenContexts, cudaEnableDefault);
  return status_of(error).error == nullptr ? reinterpret_cast<Function*>(function) : nullptr;
}

// Zero if the stream has no context yet, and so will get the whole device.
int multiprocessors_of(void* stream) {
  static const auto context_of = from_driver<decltype(cuStreamGetCtx)>("cuStreamGetCtx");
  static const auto resource_of = from_driver<decltype(cuCtxGetDevResource)>("cuCtxGetDevResource");
  CUcontext context = nullptr;
  CUdevResource resource{};
  const bool known = resource_of != nullptr && context_of(static_cast<CUstream>(stream), &context) == CUDA_SUCCESS &&
                     resource_of(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return known ? static_cast<int>(resource.sm.smCount) : 0;
}
#else
int multiprocessors_of(void* /*stream*/) { return 0; }
#endif

}  // namespace

GpuLimits limits_of_stream(GpuLimits device, void* stream) {
  const int share = multiprocessors_of(stream);
  if (share == 0 || share >= device.multiprocessors) return device;
  device.multiprocessors = share;
  // The multiprocessors of a share are only sure to lie together in pairs.
  for (int blocks = 1; blocks <= GpuLimits::kMostClusterBlocks; ++blocks) {
    device.clusters[blocks] =
        static_cast<std::uint8_t>(blocks > 2 ? 0 : clamp(share / blocks, 0, device.clusters[blocks]));
  }
  return device;
}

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
  const char* imitated = std::getenv("ELMAN_GPU");  // NOLINT(concurrency-mt-unsafe): read once for each device
  if (error == cudaSuccess && imitated != nullptr && *imitated != '\0') return imitate_gpu(imitated, limits);
  // The device alone does not tell: it may be running code that was compiled for an older one, and does not wait.
  cudaFuncAttributes probe{};
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&probe, probe_kernel);
  limits.starts_early = probe.ptxVersion >= 90;
  return error == cudaSuccess && probe.ptxVersion >= 90 ? count_clusters(limits) : status_of(error);
}

}  // namespace elman::kernels
