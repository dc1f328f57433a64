// Registers every entry of every family. The families are headers, so that ATen is parsed once for all of them.
#include "elman/catalogue.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "catalogue/attention.h"
#include "catalogue/attractor.h"
#include "catalogue/backward.h"
#include "catalogue/complex.h"
#include "catalogue/indexing.h"
#include "catalogue/interpolation.h"
#include "catalogue/matmul.h"
#include "catalogue/reductions.h"
#include "catalogue/signature.h"

namespace elman::catalogue {
namespace {

constexpr std::pair<const char*, Entries (*)()> kFamilies[] = {
    {"backward", backward_family}, {"attractor", attractor_family}, {"matmul", matmul_family},
    {"indexing", indexing_family}, {"reduction", reduction_family}, {"interpolation", interpolation_family},
    {"complex", complex_family},   {"attention", attention_family}};

class CheckedKernel final : public c10::OperatorKernel {
 public:
  CheckedKernel(Signature signature, c10::KernelFunction formula)
      : signature_(std::move(signature)), formula_(std::move(formula)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    signature_.check(torch::jit::last(*stack, op.schema().arguments().size()));
    const c10::impl::ExcludeDispatchKeyGuard listed_types_only(c10::autocast_dispatch_keyset);
    formula_.callBoxed(op, keys, stack);
  }

 private:
  Signature signature_;
  c10::KernelFunction formula_;
};

// For Python: each operator's name, family and types, with spaces between.
std::vector<std::string> listing() {
  std::vector<std::string> lines;
  for (const Operator& one : operators()) {
    lines.push_back(one.name + " " + one.family);
    for (const at::ScalarType type : one.types) lines.back().append(" ").append(c10::getDtypeNames(type).first);
  }
  return lines;
}

}  // namespace

const std::vector<Operator>& operators() {
  static const std::vector<Operator> kAll = [] {
    std::vector<Operator> all;
    for (const auto& [family, entries] : kFamilies) {
      for (const Entry& entry : entries()) all.push_back({entry.name, family, entry.types});
    }
    return all;
  }();
  return kAll;
}

std::vector<Tensor> call(const std::string& name, std::vector<c10::IValue> arguments) {
  TORCH_CHECK(std::ranges::count(operators(), name, &Operator::name) > 0, "elman: the catalogue has no operator '",
              name, "'");
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(("elman::" + name).c_str(), "");
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  for (size_t i = 0; i < std::min(arguments.size(), parameters.size()); ++i) {
    if (arguments[i].isInt() && c10::FloatType::get()->isSubtypeOf(*parameters[i].type())) {
      arguments[i] = static_cast<double>(arguments[i].toInt());
    }
  }
  op.schema().checkAndNormalizeInputs(arguments);
  op.callBoxed(arguments);
  std::vector<Tensor> results(arguments.size());
  std::ranges::transform(arguments, results.begin(), [](const c10::IValue& value) { return value.toTensor(); });
  return results;
}

TORCH_LIBRARY_FRAGMENT(elman, library) {
  for (const auto& family : kFamilies) {
    for (const Entry& entry : family.second()) {
      Signature signature(entry.name, entry.tensors, entry.types);
      library.def(signature.schema(entry.scalars, entry.results).c_str(), {at::Tag::pt2_compliant_tag});
      library.impl(entry.name, c10::DispatchKey::CompositeImplicitAutograd,
                   torch::CppFunction::makeFromBoxedFunctor(
                       std::make_unique<CheckedKernel>(std::move(signature), entry.formula)));
    }
  }
  library.def("_catalogue() -> str[]", listing);
}

}  // namespace elman::catalogue
