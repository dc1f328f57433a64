// What the Autograd kernels share.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

namespace elman::ops {

// While one lives, ops go straight to their CPU, CUDA or Meta kernels.
struct BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

inline constexpr const char* kUseReferenceMode = "; run the model inside `with elman.reference_mode():`";

// Whether backward will want the tensor's gradient. It refuses the other kinds of derivative, which would be dropped.
inline bool is_tracked(const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(/*level=*/0).defined(),
                              "elman: the kernels have no forward-mode derivatives (jvp)", kUseReferenceMode);
  if (!c10::GradMode::is_enabled() || !tensor.requires_grad()) return false;
  TORCH_CHECK(!c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode),
              "elman: the kernels cannot be differentiated by torch.func", kUseReferenceMode);
  return true;
}

}  // namespace elman::ops
