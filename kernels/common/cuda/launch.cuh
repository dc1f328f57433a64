// Launching a kernel, and what its threads need to find their way.
#pragma once

#include <cuda_runtime.h>

#include "common/cuda/ptx.cuh"
#include "common/target.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

enum class Start : std::uint8_t {
  kPlain,
  kTogether,  // all blocks run at the same time, or the launch fails
  // While the last kernel is ending, where the GPU can. Every thread must begin with ptx::await_earlier_kernels(). This
  // saves 1.5 us between kernels of ours, and loses time after one of cuBLAS's in a graph.
  kEarly,
};

struct Launch {
  dim3 blocks, threads;
  int64_t shared_bytes = 0;
  Start start = Start::kPlain;
  unsigned cluster_blocks = 0;  // adjacent in x; none before sm_90
};

inline Status status_of(cudaError_t error) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // reported here, so not again by the caller's next launch
  return {cudaGetErrorString(error)};
}

inline Status fill_bytes(void* memory, int byte, int64_t count, const Context& context) {
  return status_of(cudaMemsetAsync(memory, byte, count, static_cast<cudaStream_t>(context.stream)));
}

// Lets a kernel have all the shared memory, and the largest clusters, if it needs more than the defaults. These
// settings are the kernel's, and other threads may be launching it, so they never depend on the size asked for.
template <class Kernel>
Status raise_limits(Kernel kernel, const Launch& shape, const GpuLimits& gpu) {
  constexpr int64_t kSharedWithoutAsking = int64_t{48} * 1024;
  constexpr unsigned kPortableCluster = 8;
  if (shape.shared_bytes > gpu.shared_bytes) return {"it needs more shared memory than this GPU has"};
  cudaError_t error = cudaSuccess;
  if (shape.shared_bytes > kSharedWithoutAsking) {
    const auto most = static_cast<int>(gpu.shared_bytes);
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
  }
  if (error == cudaSuccess && shape.cluster_blocks > kPortableCluster) {
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }
  return status_of(error);
}

// A Launch as the runtime wants it.
class LaunchConfig : public cudaLaunchConfig_t {
 public:
  LaunchConfig(const Launch& shape, const Context& context)
      : cudaLaunchConfig_t{.gridDim = shape.blocks,
                           .blockDim = shape.threads,
                           .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                           .stream = static_cast<cudaStream_t>(context.stream),
                           .attrs = attributes_,
                           .numAttrs = 0} {
    if (shape.start == Start::kTogether) add(cudaLaunchAttributeCooperative).cooperative = 1;
    if (shape.start == Start::kEarly && context.gpu.starts_early) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster_blocks > 0) add(cudaLaunchAttributeClusterDimension).clusterDim = {shape.cluster_blocks, 1, 1};
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[numAttrs].id = id;
    return attributes_[numAttrs++].val;
  }

  cudaLaunchAttribute attributes_[2]{};
};

template <class... Arguments>
Status launch(void (*kernel)(Arguments...), const Launch& shape, const Context& context,
              const std::type_identity_t<Arguments>&... arguments) {
  if (const Status raised = raise_limits(kernel, shape, context.gpu); raised.error != nullptr) return raised;
  const LaunchConfig config(shape, context);
  return status_of(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
ELMAN_DEVICE T* shared_memory() {
  extern __shared__ uint4 shared_words[];
  return reinterpret_cast<T*>(shared_words);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
