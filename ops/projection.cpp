#include "projection.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <torch/library.h>

#include <algorithm>

#include "arguments.h"
#include "dispatch.h"
#include "gemm.h"
#include "projection/gemv.h"

namespace elman::ops {
namespace {

// From here on, one wide product saves more than it costs to copy the weights together.
constexpr int64_t kRowsWorthACopy = 256;

c10::SymInt outputs_of(at::TensorList weights) {
  c10::SymInt outputs = 0;
  for (const Tensor& weight : weights) outputs += weight.sym_size(0);
  return outputs;
}

// Whether the work is so little that calling BLAS for each weight would take longer than doing it.
bool suits_gemv(const Tensor& x, int64_t rows, at::TensorList weights) {
  constexpr int64_t kMostSize = 1 << 20;
  if (weights.size() > kernels::Gemv::kMostWeights) return false;
  // Past a few rows, the CPU's BLAS and the tensor cores win. In float32 the GPU stays quicker than Python's calls.
  if (rows > (!x.is_cuda() ? 4 : x.element_size() == 4 ? kMostSize : 16)) return false;
  const int64_t features = x.sym_size(2).maybe_as_int().value_or(0);
  const int64_t outputs = outputs_of(weights).maybe_as_int().value_or(0);
  if (std::min({rows, features, outputs}) == 0 || std::max(features, outputs) > kMostSize) return false;
  const int64_t products = rows * std::max<int64_t>(features, 256) * outputs;  // short rows leave a warp's lanes idle
  return features % kernels::kPlainRowMultiple == 0 &&
         (!x.is_cuda() || products <= (x.element_size() == 4 ? 1 << 27 : 1 << 25));
}

// Zero if it is symbolic.
int64_t known_rows(const Tensor& x) { return (x.sym_size(0) * x.sym_size(1)).maybe_as_int().value_or(0); }

Tensor project_meta(const Tensor& x, at::TensorList weights) {
  return at::empty_symint({x.sym_size(0), x.sym_size(1), outputs_of(weights)}, x.options());
}

void project_by_gemv(const Tensor& out, const Tensor& x, at::TensorList weights) {
  Tensors held{aligned(x)};
  kernels::Gemv job{.dtype = dtype_of(x),
                    .rows = static_cast<int>(x.size(0) * x.size(1)),
                    .features = static_cast<int>(x.size(2)),
                    .x = held[0].const_data_ptr(),
                    .out = out.mutable_data_ptr()};
  for (size_t i = 0; i < weights.size(); ++i) {
    job.weights[i] = held.emplace_back(aligned(weights[i])).const_data_ptr();
    job.first_output[i] = job.outputs;
    job.outputs += static_cast<int>(weights[i].size(0));
  }
  submit(job, context_for(x.device()));
}

Tensor project_kernel(const Tensor& x, at::TensorList weights) {
  const Running running(x);
  Tensor out = project_meta(x, weights);
  if (suits_gemv(x, known_rows(x), weights)) {
    project_by_gemv(out, x, weights);
  } else {
    const Tensor all = weights.size() > 1 ? at::cat(weights) : weights[0];
    gemm(out.flatten(0, 1), x.flatten(0, 1), all.t(), Precision::kAsMatmul);
  }
  return out;
}

}  // namespace

// On CPUs with AMX, oneDNN's 16-bit product fills a row's last 32 values from the next row, and multiplies those by
// zero.
Tensor linear_by_row(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (!bias.defined() && x.dim() == 3 && beats_blas(x, known_rows(x), weight.sym_size(0).maybe_as_int().value_or(0))) {
    return call_project(x, weight);
  }
  const auto is_whole = [](const c10::SymInt& size) { return size.maybe_as_int().value_or(1) % 32 == 0; };
  if (!x.is_cpu() || x.element_size() > 2 || std::ranges::all_of(weight.sym_sizes(), is_whole)) {
    return at::linear(x, weight, or_none(bias));
  }
  const auto wide = [](const Tensor& tensor) { return tensor.defined() ? tensor.to(at::kFloat) : tensor; };
  return at::linear(wide(x), wide(weight), or_none(wide(bias))).to(x.scalar_type());
}

Tensor call_project(const Tensor& x, at::TensorList weights) {
  return call<call_project>("elman::_project", x, weights);
}

Tensors project(const Call& call, const Tensor& x, Tensors weights, Tensors shifts) {
  Tensor input = without_padding(call, in_memory_order(call, x), x.sym_size(0));
  const auto rows = (x.sym_size(0) * x.sym_size(1)).maybe_as_int();
  if (rows && shifts.empty() && suits_gemv(x, *rows, weights))
    return {in_memory_order(call, call_project(input, weights))};

  if (!rows || *rows >= kRowsWorthACopy) {
    weights = {at::cat(weights)};
    if (!shifts.empty()) shifts = {at::cat(shifts)};
  }
  if (!shifts.empty()) input = input.contiguous();  // or else linear() would round, and then add
  shifts.resize(weights.size());
  Tensors projections;
  for (size_t i = 0; i < weights.size(); ++i) {
    projections.push_back(in_memory_order(call, linear_by_row(input, weights[i], shifts[i])));
  }
  return projections;
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  library.def("_project(Tensor x, Tensor[] weights) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("_project", c10::DispatchKey::CPU, TORCH_FN(project_kernel));
  library.impl("_project", c10::DispatchKey::CUDA, TORCH_FN(project_kernel));
  library.impl("_project", c10::DispatchKey::Meta, TORCH_FN(project_meta));
}

}  // namespace elman::ops
