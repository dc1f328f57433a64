#include "native/shadows.h"

#include <ATen/ops/view_as_real.h>

#include "native/step.h"

namespace elman::native {
namespace {

using at::Tensor;

Tensor as_real(const Tensor& tensor) { return tensor.is_complex() ? at::view_as_real(tensor) : tensor; }
const c10::StorageImpl* storage_of(const Tensor& tensor) { return tensor.storage().unsafeGetStorageImpl(); }

void check_plain(const Tensor& tensor) {
  if (tensor.is_conj() || tensor.is_neg()) throw Unsupported("it takes a complex conjugate");
}

}  // namespace

bool Shadows::is_live(const Tensor& tensor) const {
  return tensor.defined() && tensor.has_storage() && tensor.numel() > 0 && shadows_.contains(storage_of(tensor));
}

Places Shadows::view(const Shadow& shadow, const Tensor& real) {
  if (real.scalar_type() != shadow.type) throw Unsupported("it reads the bits of one type as another");
  return shadow.places.as_strided(real.sizes(), real.strides(), real.storage_offset());
}

Places Shadows::read(const Tensor& tensor) const {
  if (!is_live(tensor)) return constants(as_real(tensor.resolve_conj()));
  check_plain(tensor);
  return view(shadows_.at(storage_of(tensor)), as_real(tensor)).clone(at::MemoryFormat::Contiguous);
}

void Shadows::write(const Tensor& tensor, const Places& places) {
  if (tensor.numel() == 0) return;
  check_plain(tensor);
  const Tensor real = as_real(tensor);
  if (!is_live(tensor)) {
    const auto size = static_cast<int64_t>(real.storage().nbytes() / real.element_size());
    shadows_[storage_of(real)] = {real.storage(), real.scalar_type(), constants(real.as_strided({size}, {1}, 0))};
  }
  view(shadows_.at(storage_of(real)), real).copy_(places.reshape(real.sizes()));
}

}  // namespace elman::native
