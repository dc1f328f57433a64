#include "bridge.h"

#include <ATen/Parallel.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>

#include <sys/mman.h>
#include <array>
#include <vector>

#include "common/upload.h"

namespace elman::ops {
namespace {

void parallel_for(int64_t count, int64_t grain, const kernels::Range& range) {
  at::parallel_for(0, count, grain, range);
}

}  // namespace

kernels::DType dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return kernels::DType::kFloat16;
    case at::kBFloat16:
      return kernels::DType::kBFloat16;
    case at::kFloat:
      return kernels::DType::kFloat32;
    case at::kDouble:
      return kernels::DType::kFloat64;
    case at::kComplexFloat:
      return kernels::DType::kComplex64;
    case at::kComplexDouble:
      return kernels::DType::kComplex128;
    default:
      TORCH_CHECK(false, "elman: no kernel takes ", tensor.scalar_type());
  }
}

at::ScalarType state_type(at::ScalarType input) {
  return input == at::kHalf || input == at::kBFloat16 ? at::kFloat : input;
}

kernels::View view_of(const Tensor& tensor, bool reverse) {
  if (!tensor.defined() || tensor.numel() == 0) return {};
  std::array<int64_t, 3> strides{};
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    strides.at(3 - tensor.dim() + dim) = tensor.size(dim) > 1 ? tensor.stride(dim) : 0;
  }
  // Outputs are fresh tensors, so nothing is written through a pointer that was meant to be constant.
  auto* data = static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
  if (reverse) {
    data += (tensor.size(0) - 1) * strides[0] * tensor.element_size();
    strides[0] = -strides[0];
  }
  return {data, strides[0], strides[1], strides[2]};
}

kernels::View rows_of(const Tensor& tensor) {
  kernels::View view = view_of(tensor);
  std::swap(view.step_stride, view.sequence_stride);
  return view;
}

Tensor aligned(const Tensor& tensor) {
  const bool fits = tensor.is_contiguous() && reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  return fits ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

kernels::BatchInfo batch_of(const Tensor& x, const Tensor& lengths, const Tensor& reset, bool reverse) {
  const kernels::View cuts = view_of(reset);
  return {.steps = x.size(0),
          .sequences = x.size(1),
          .lengths = view_of(lengths),
          .reset = {cuts.data, cuts.sequence_stride, cuts.channel_stride, 0},
          .reverse = reverse};
}

Tensor new_array(c10::SymIntArrayRef sizes, const at::TensorOptions& options) {
  constexpr std::uintptr_t kHugePage = 2 << 20;
  Tensor array = at::empty_symint(sizes, options);
  if (!array.is_cpu() || at::isTensorSubclassLike(array) || array.nbytes() < 2 * kHugePage) return array;
  char* const data = static_cast<char*>(array.mutable_data_ptr());
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  madvise(data + skipped, (array.nbytes() - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);  // only a hint
  return array;
}

Tensor upload(const Tensor& values, at::Device device) {
  if (!device.is_cuda() || at::isTensorSubclassLike(values)) return values.to(device);
  const c10::DeviceGuard guard(device);
  Tensor uploaded = at::empty(values.sizes(), values.options().device(device));
  const kernels::Upload job{values.const_data_ptr<int64_t>(), uploaded.mutable_data_ptr<int64_t>(), values.numel()};
  check(kernels::run_on_gpu(job, context_for(device)));
  return uploaded;
}

kernels::Context context_for(at::Device device) {
  if (device.is_cuda()) return gpu_context(device);
  return {.target = kernels::cpu_target(), .parallel_for = parallel_for, .gpu = {}};
}

}  // namespace elman::ops
