// What the Autograd kernels share.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace elman::ops {

// While one lives, ops go straight to their CPU, CUDA or Meta kernels.
struct BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

inline constexpr const char* kUseReferenceMode = "; run the model inside `with elman.reference_mode():`";

// Whether backward will want the tensor's gradient. It refuses the other kinds of derivative, which would be dropped.
inline bool is_tracked(const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(/*level=*/0).defined(),
                              "elman: forward-mode derivatives (jvp) are not supported", kUseReferenceMode);
  if (!c10::GradMode::is_enabled() || !tensor.requires_grad()) return false;
  TORCH_CHECK(!c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode),
              "elman: derivatives by torch.func are not supported", kUseReferenceMode);
  return true;
}

// It looks at every one, so that none escapes those refusals.
inline bool any_tracked(at::TensorList tensors) { return std::ranges::count_if(tensors, is_tracked) > 0; }

}  // namespace elman::ops
