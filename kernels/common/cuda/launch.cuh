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
};

inline Status status_of(cudaError_t error) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // reported here, so not again by the caller's next launch
  return {cudaGetErrorString(error)};
}

inline Status fill_bytes(void* memory, int byte, int64_t count, const Context& context) {
  return status_of(cudaMemsetAsync(memory, byte, count, static_cast<cudaStream_t>(context.stream)));
}

template <class... Arguments>
Status launch(void (*kernel)(Arguments...), const Launch& shape, const Context& context,
              const std::type_identity_t<Arguments>&... arguments) {
  constexpr int64_t kSharedWithoutAsking = int64_t{48} * 1024;
  if (shape.shared_bytes > context.gpu.shared_bytes) return {"it needs more shared memory than this GPU has"};
  if (shape.shared_bytes > kSharedWithoutAsking) {
    // Always the device's limit: the setting is the kernel's, and other threads may be launching it.
    const auto most = static_cast<int>(context.gpu.shared_bytes);
    const cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
    if (error != cudaSuccess) return status_of(error);
  }

  cudaLaunchAttribute start{};
  if (shape.start == Start::kTogether) {
    start.id = cudaLaunchAttributeCooperative;
    start.val.cooperative = 1;
  } else if (shape.start == Start::kEarly && context.gpu.starts_early) {
    start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    start.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{.gridDim = shape.blocks,
                                  .blockDim = shape.threads,
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(context.stream),
                                  .attrs = &start,
                                  .numAttrs = start.id == cudaLaunchAttributeIgnore ? 0U : 1U};
  return status_of(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
ELMAN_DEVICE T* shared_memory() {
  extern __shared__ uint4 shared_words[];
  return reinterpret_cast<T*>(shared_words);
}

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
