// From tensors to the kernels' views and jobs.
#pragma once

#include <ATen/core/Tensor.h>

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

// The current stream of a CUDA device, or the threads of the CPU.
kernels::Context context_for(at::Device device);

template <class Job>
void submit(const Job& job, const kernels::Context& context) {
  check(kernels::run(job, context));
}

// out = a b for batches of matrices, accumulated in the state's type. `out` has that type or a's. On the GPU this is
// cuBLAS.
void multiply_into(Tensor& out, const Tensor& a, const Tensor& b);

}  // namespace elman::ops
