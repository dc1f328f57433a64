#include "model/quick_steps.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/rms_norm.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/library.h>

#include <cmath>
#include <numeric>

namespace elman::detail {
namespace {

bool is_plain(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.is_contiguous();
}

at::Tensor rms_norm(const at::Tensor& x, at::IntArrayRef shape, const std::optional<at::Tensor>& weight,
                    std::optional<double> eps) {
  constexpr int64_t kMostValues = 1 << 14;  // beyond this, libtorch's threads and vectors win
  const bool small = weight && eps && shape.size() == 1 && x.dim() > 0 && x.numel() <= kMostValues && is_plain(x) &&
                     is_plain(*weight) && weight->sizes() == shape && x.size(-1) == shape[0];
  if (!small) {
    return at::rms_norm(x, shape, weight, eps);
  }
  at::Tensor y = at::empty(x.sizes(), x.options());
  const int64_t width = shape[0];
  for (int64_t first = 0; first < x.numel(); first += width) {
    const float* row = x.const_data_ptr<float>() + first;
    const double squares = std::transform_reduce(row, row + width, row, 0.0);
    const auto scale = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(width) + *eps));
    std::transform(row, row + width, weight->const_data_ptr<float>(), y.mutable_data_ptr<float>() + first,
                   [&](float value, float gain) { return value * scale * gain; });
  }
  return y;
}

// The name of the op that takes the place of another, or an empty one.
using Replacement = std::string (*)(c10::Symbol op);

std::string our_layer(c10::Symbol op) {
  const std::string name = c10::str("elman::_aten_", op.toUnqualString());
  return op.is_aten() && !torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name)).empty() ? name : "";
}

std::string quick_step(c10::Symbol op) {
  const std::string_view name = op.toQualString();
  return name == "aten::linear" ? "elman::_linear" : name == "aten::rms_norm" ? "elman::_rms_norm" : our_layer(op);
}

// Returns how many it replaced.
int replace_ops(torch::jit::Block* block, Replacement replacement) {
  int count = 0;
  for (auto node = block->nodes().begin(); node != block->nodes().end(); ++node) {
    for (torch::jit::Block* inner : node->blocks()) {
      count += replace_ops(inner, replacement);
    }
    if (const std::string name = replacement(node->kind()); !name.empty()) {
      node->replaceWithNewSymbol(c10::Symbol::fromQualString(name));
      node.destroyCurrent();
      ++count;
    }
  }
  return count;
}

std::unique_ptr<torch::jit::Function> rewritten(const torch::jit::Method& method, Replacement replacement) {
  const std::shared_ptr<torch::jit::Graph> graph = method.graph()->copy();
  torch::jit::Inline(*graph);
  if (replace_ops(graph->block(), replacement) == 0) {
    return nullptr;
  }
  auto function = std::make_unique<torch::jit::GraphFunction>(method.function().qualname(), graph, nullptr);
  function->setSchema(method.function().getSchema());
  return function;
}

}  // namespace

std::unique_ptr<torch::jit::Function> with_our_layers(const torch::jit::Method& method) {
  return rewritten(method, our_layer);
}

std::unique_ptr<torch::jit::Function> with_quick_steps(const torch::jit::Method& method) {
  return rewritten(method, quick_step);
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  library.def("_rms_norm(Tensor x, int[] shape, Tensor? weight, float? eps) -> Tensor", rms_norm);
}

}  // namespace elman::detail
