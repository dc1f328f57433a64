#include "padding.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>

#include "common/copy_rows.h"

namespace elman::ops {
namespace {

// Missing dimensions go before the last.
kernels::CopyRows::Rows describe(const Tensor& tensor) {
  kernels::CopyRows::Rows rows{static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())), {1, 1, 1, 1}, {}};
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    const int place = dim + 1 == tensor.dim() ? 3 : dim;
    rows.sizes[place] = tensor.size(dim);
    rows.strides[place] = tensor.stride(dim) * tensor.element_size();
  }
  return rows;
}

void copy_on_gpu(const Tensor& to, const Tensor& from, const int64_t* index) {
  if (to.numel() == 0) return;
  const c10::DeviceGuard guard(to.device());
  const kernels::CopyRows job{describe(to), describe(from), static_cast<int>(to.element_size()), index};
  check(kernels::run_on_gpu(job, context_for(to.device())));
}

}  // namespace

void copy_padded(const Tensor& to, const Tensor& from) {
  if (to.is_cuda() && to.stride(-1) == 1) return copy_on_gpu(to, from, nullptr);
  Tensor common_to = to, common_from = from;
  for (int64_t dim = 0; dim < to.dim(); ++dim) {
    const int64_t common = std::min(to.size(dim), from.size(dim));
    common_to.narrow(dim, common, to.size(dim) - common).zero_();
    common_to = common_to.narrow(dim, 0, common), common_from = common_from.narrow(dim, 0, common);
  }
  common_to.copy_(common_from);
}

Tensor resized(const Tensor& from, at::IntArrayRef sizes) {
  Tensor to = at::empty(sizes, from.options());
  copy_padded(to, from);
  return to;
}

Tensor gather_rows(const Tensor& rows, const Tensor& index) {
  const bool is_plain = rows.is_cuda() && rows.is_floating_point() && rows.element_size() > 1 && !rows.is_neg() &&
                        !at::isTensorSubclassLike(rows);
  if (!is_plain) return rows.index_select(0, index);
  Tensor gathered = at::empty({index.size(0), rows.size(1)}, rows.options());
  copy_on_gpu(gathered, rows, index.const_data_ptr<int64_t>());
  return gathered;
}

}  // namespace elman::ops
