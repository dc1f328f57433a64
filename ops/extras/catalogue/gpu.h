// Calling the catalogue's own GPU kernels. They stand in for ATen ops only where nothing watches those.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>

#include <algorithm>

#ifdef ELMAN_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include "catalogue/entry.h"
#include "catalogue/gpu_jobs.h"

namespace elman::catalogue {

// Whether these are dense values on a GPU, and no autograd, compiler or tracer needs to see what is done with them.
inline bool suit_own_kernel([[maybe_unused]] at::TensorList tensors) {
#ifdef ELMAN_WITH_CUDA
  const auto suits = [](In x) {
    return x.is_cuda() && x.numel() > 0 && x.is_contiguous() && !x.is_neg() && !is_tracked(x);
  };
  return !at::areAnyTensorSubclassLike(tensors) && !at::tracer::impl::is_dispatch_enabled() &&
         std::ranges::all_of(tensors, suits);
#else
  return false;
#endif
}

template <class Job>
void run_own_kernel(const Job& job, at::Device device) {
  const c10::DeviceGuard current(device);
  kernels::Context context{.target = kernels::Target::kCuda, .gpu = {}};
#ifdef ELMAN_WITH_CUDA
  context.stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
#endif
  const kernels::Status status = kernels::run_on_gpu(job, context);
  TORCH_CHECK(status.error == nullptr, "elman: a kernel failed: ", status.error);
}

}  // namespace elman::catalogue
