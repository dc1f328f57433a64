// From tensors to the kernels' views and jobs.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "common/sequence.h"
#include "gpu_context.h"

namespace elman::ops {

using at::Tensor;

kernels::DType dtype_of(const Tensor& tensor);

// The type of the state, for inputs of type `input`.
at::ScalarType state_type(at::ScalarType input);

// A [steps, sequences, channels] tensor, which may lack leading dimensions, or be undefined. Dimensions of size 1
// broadcast. With `reverse`, the view starts from the last step.
kernels::View view_of(const Tensor& tensor, bool reverse = false);

// The same, for a [sequences, rows, channels] tensor.
kernels::View rows_of(const Tensor& tensor);

// The tensor itself if it is contiguous and starts at a multiple of 16 bytes, or else such a copy.
Tensor aligned(const Tensor& tensor);

// A new tensor, as at::empty_symint() makes it. A large one of the CPU asks for huge pages: it is mapped afresh at
// every call, and faulting in small pages can take as long as a layer's arithmetic.
Tensor new_array(c10::SymIntArrayRef sizes, const at::TensorOptions& options);

// For inputs like x [T, B, .]. The masks may be undefined.
kernels::BatchInfo batch_of(const Tensor& x, const Tensor& lengths, const Tensor& reset, bool reverse);

// A contiguous int64 tensor of the CPU, on `device`. It does not wait for the GPU, and a CUDA graph can capture it.
Tensor upload(const Tensor& values, at::Device device);

// The scope of a CPU or CUDA kernel that works on tensors like this one.
class Running {
 public:
  explicit Running(const Tensor& like) : device_(like.device()) {}

 private:
  c10::DeviceGuard device_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

// The current stream of a CUDA device, or the threads of the CPU.
kernels::Context context_for(at::Device device);

template <class Job>
void submit(const Job& job, const kernels::Context& context) {
  check(kernels::run(job, context));
}

}  // namespace elman::ops
