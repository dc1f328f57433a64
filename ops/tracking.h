// What the Autograd kernels share.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

namespace elman::ops {

// While one lives, ops go straight to their CPU, CUDA or Meta kernels.
struct BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

// Forward-mode tangents count too: a Function refuses them, whereas going round it would drop them.
inline bool is_tracked(const at::Tensor& tensor) {
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(/*level=*/0).defined();
}

}  // namespace elman::ops
