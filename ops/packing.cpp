#include "packing.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/repeat_interleave.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include "padding.h"
#include "table.h"

namespace elman::ops {
namespace {

// index_select, whose backward is one too. ATen's would add with atomics, since it cannot know that the rows that
// matter are each taken once.
struct Rearrangement : torch::autograd::Function<Rearrangement> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& rows, const Tensor& there,
                        const Tensor& back) {
    context->save_for_backward({there, back});
    return gather_rows(rows, there);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    const Tensors indices = context->get_saved_variables();
    return {apply(grads[0], indices[1], indices[0]), Tensor(), Tensor()};
  }
};

}  // namespace

Packing::Packing(std::string_view op, const Tensor& data, const Tensor& batch_sizes) {
  TORCH_CHECK(data.dim() == 2, "elman::", op,
              ": with batch_sizes, x must have 2 dimensions [N, features], but has shape ", data.sym_sizes());
  TORCH_CHECK(batch_sizes.dim() == 1 && batch_sizes.is_cpu() && batch_sizes.scalar_type() == at::kLong, "elman::", op,
              ": batch_sizes must be a one-dimensional int64 tensor on the CPU");
  const auto sizes = batch_sizes.accessor<const int64_t, 1>();
  steps_ = sizes.size(0);
  sequences_ = steps_ > 0 ? std::max<int64_t>(sizes[0], 0) : 0;
  int64_t total = 0;
  for (int64_t t = 0; t < steps_; total += sizes[t++]) {
    TORCH_CHECK(sizes[t] >= 0 && sizes[t] <= (t > 0 ? sizes[t - 1] : data.size(0)), "elman::", op,
                ": batch_sizes must lie in [0, ", data.size(0), "] and never grow, but batch_sizes[", t, "] is ",
                sizes[t]);
  }
  TORCH_CHECK(total == data.size(0), "elman::", op, ": batch_sizes must add up to the ", data.size(0),
              " rows of x, but add up to ", total);

  // Only these short lists go to the GPU, which makes the long ones: the first row of each step, its size, and the
  // lengths.
  const Tensor lists = at::zeros({2 * steps_ + sequences_}, batch_sizes.options());
  int64_t* const values = lists.mutable_data_ptr<int64_t>();
  for (int64_t t = 0, first = 0; t < steps_; first += sizes[t++]) {
    values[t] = first;
    values[steps_ + t] = sizes[t];
    std::fill(values + 2 * steps_ + (t + 1 < steps_ ? sizes[t + 1] : 0), values + 2 * steps_ + sizes[t], t + 1);
  }
  const Tensors there = upload(lists, data.device()).split_with_sizes({steps_, steps_, sequences_});
  const Tensor &firsts = there[0], &counts = there[1];
  lengths_ = there[2];

  const auto count_to = [&](int64_t end) { return at::arange(end, firsts.options()); };
  rows_ = firsts.unsqueeze(1).add(count_to(sequences_)).flatten().clamp_max_(total - 1);
  const Tensor step = at::repeat_interleave(counts, /*output_size=*/std::optional(total));
  places_ = count_to(total).sub_(firsts.index_select(0, step)).add_(step, sequences_);
}

Tensor Packing::pad(const Tensor& data) const {
  return Rearrangement::apply(data, rows_, places_).view({steps_, sequences_, data.size(1)});
}

Tensor Packing::pack(const Tensor& padded) const { return Rearrangement::apply(padded.flatten(0, 1), places_, rows_); }

}  // namespace elman::ops
