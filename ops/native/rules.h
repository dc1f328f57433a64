// A rule says what an op computes, given that one of its tensors is live. Ops that are made of others need none.
#pragma once

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <map>
#include <string>

#include "native/builder.h"
#include "native/shadows.h"

namespace elman::native {

// One call of an op, before it runs. Arguments go by their names in the schema, so one rule serves all overloads.
class OpCall {
 public:
  OpCall(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, const Shadows& shadows,
         Builder& builder)
      : build(builder), schema_(schema), arguments_(arguments), shadows_(shadows) {}

  // None if this overload has no such argument.
  [[nodiscard]] const c10::IValue& operator[](std::string_view name) const {
    static const c10::IValue kNone;
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index ? arguments_[*index] : kNone;
  }

  [[nodiscard]] bool has(std::string_view name) const {
    const c10::IValue& value = (*this)[name];
    return !value.isNone() && (!value.isTensor() || value.toTensor().defined());
  }

  [[nodiscard]] double real(std::string_view name) const { return (*this)[name].toScalar().toDouble(); }
  [[nodiscard]] at::Tensor tensor(std::string_view name) const {
    return has(name) ? (*this)[name].toTensor() : at::Tensor();
  }

  [[nodiscard]] bool is_live(const at::Tensor& tensor) const { return shadows_.is_live(tensor); }
  [[nodiscard]] Places places_of(const at::Tensor& tensor) const { return shadows_.read(tensor); }

  // Of a tensor or a number, which must be real.
  [[nodiscard]] Places places(std::string_view name = "self") const {
    const c10::IValue& value = (*this)[name];
    require(value.isTensor() ? !value.toTensor().is_complex() : !value.isComplexDouble(), "with complex numbers");
    return value.isTensor() ? places_of(value.toTensor()) : number(real(name));
  }

  // A tensor that must be the same at every step. It may be undefined.
  [[nodiscard]] at::Tensor fixed(std::string_view name) const {
    require_fixed(tensor(name));
    return tensor(name);
  }

  void require_fixed(at::TensorList tensors) const {
    require(std::ranges::none_of(tensors, [&](const at::Tensor& tensor) { return is_live(tensor); }),
            "with a weight or an index that depends on the input");
  }

  void require(bool holds, std::string_view otherwise) const {
    if (!holds) throw Unsupported(c10::str("it calls ", schema_.name(), " ", otherwise));
  }

  Builder& build;

 private:
  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> arguments_;
  const Shadows& shadows_;
};

// The places of the op's first results. Any others must go unused, and read as NaN.
class Results : public std::vector<Places> {
 public:
  using vector::vector;
  Results(Places only) : vector{std::move(only)} {}  // NOLINT(google-explicit-constructor): most ops have one
};

using Rule = std::function<Results(const OpCall&)>;

// By the op's name, such as "aten::add". That covers add_ too.
using Rules = std::map<std::string, Rule, std::less<>>;

void add_pointwise_rules(Rules& rules);
void add_layer_rules(Rules& rules);
void add_cell_rules(Rules& rules);

}  // namespace elman::native
