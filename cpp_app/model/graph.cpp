#include "model/graph.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>

#include <algorithm>
#include <array>
#include <vector>

namespace elman::detail {
namespace {

// A copy of a method's graph with its calls inlined, and all of its nodes.
struct Inlined {
  explicit Inlined(const torch::jit::Method& method) : graph(method.graph()->copy()) {
    torch::jit::Inline(*graph);
    torch::jit::DepthFirstGraphNodeIterator iterator(graph);
    while (torch::jit::Node* node = iterator.next()) {
      nodes.push_back(node);
    }
  }

  std::shared_ptr<torch::jit::Graph> graph;
  std::vector<torch::jit::Node*> nodes;
};

}  // namespace

std::unique_ptr<torch::jit::Function> with_our_layers(const torch::jit::Method& method) {
  const Inlined inlined(method);
  bool has_changed = false;
  for (torch::jit::Node* node : inlined.nodes) {
    const auto ours = c10::Symbol::fromQualString(c10::str("elman::_aten_", node->kind().toUnqualString()));
    if (node->kind().is_aten() && !torch::jit::getAllOperatorsFor(ours).empty()) {
      node->replaceWithNewSymbol(ours);
      node->destroy();
      has_changed = true;
    }
  }
  if (!has_changed) {
    return nullptr;
  }
  auto function = std::make_unique<torch::jit::GraphFunction>(method.function().qualname(), inlined.graph, nullptr);
  function->setSchema(method.function().getSchema());
  return function;
}

std::string find_unobservable(const torch::jit::Method& method) {
  constexpr std::array<std::string_view, 7> kUnobservable = {"prim::tolist",     "prim::fork",    "prim::awaitable",
                                                             "prim::CallMethod", "prim::SetAttr", "prim::Print",
                                                             "prim::TimePoint"};
  const Inlined inlined(method);
  for (const torch::jit::Node* node : inlined.nodes) {
    if (std::ranges::find(kUnobservable, node->kind().toQualString()) != kUnobservable.end()) {
      return node->kind().toQualString();
    }
  }
  return "";
}

}  // namespace elman::detail
