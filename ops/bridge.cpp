#include "bridge.h"

#include <ATen/Parallel.h>
#include <ATen/ops/bmm.h>

#include <array>
#include <vector>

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

kernels::Context context_for(at::Device device) {
  if (device.is_cuda()) return gpu_context(device);
  return {.target = kernels::cpu_target(), .parallel_for = parallel_for, .gpu = {}};
}

void multiply_into(Tensor& out, const Tensor& a, const Tensor& b) {
  const at::ScalarType wide = state_type(out.scalar_type());
  if (out.scalar_type() == a.scalar_type() && (out.is_cuda() || out.scalar_type() == wide)) {
    at::bmm_out(out, a, b);
  } else if (out.is_cuda()) {
    at::bmm_out(out, a, b, wide);
  } else {
    out.copy_(at::bmm(a.to(wide), b.to(wide)));  // few CPUs are quick in 16 bits
  }
}

}  // namespace elman::ops
