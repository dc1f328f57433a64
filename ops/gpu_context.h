// The stream and limits that a job needs to run on a GPU. The extras, which do not link the core, compile it too.
#pragma once

#include <c10/core/Device.h>

#include <array>

#ifdef ELMAN_WITH_CUDA
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/CallOnce.h>
#endif

#include "common/job.h"

namespace elman::ops {

inline void check(kernels::Status status) {
  TORCH_CHECK(status.error == nullptr, "elman: a kernel failed: ", status.error);
}

#ifdef ELMAN_WITH_CUDA
inline kernels::GpuLimits find_limits(at::Device device) {
  const c10::DeviceGuard current(device);
  kernels::GpuLimits limits;
  check(kernels::find_gpu_limits(limits));
  return limits;
}

inline kernels::Context gpu_context(at::Device device) {
  static std::array<c10::once_flag, C10_COMPILE_TIME_MAX_GPUS> found;
  static std::array<kernels::GpuLimits, C10_COMPILE_TIME_MAX_GPUS> limits;
  c10::call_once(found.at(device.index()), [&] { limits.at(device.index()) = find_limits(device); });
  void* const stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
  return {.target = kernels::Target::kCuda,
          .stream = stream,
          .gpu = kernels::limits_of_stream(limits.at(device.index()), stream)};
}
#else
inline kernels::Context gpu_context(at::Device device) {
  TORCH_CHECK(false, "elman: the inputs are on ", device,
              ", but this library was built without CUDA. Rebuild it with nvcc on PATH.");
}
#endif

}  // namespace elman::ops
