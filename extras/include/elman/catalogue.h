// The operator catalogue from C++. docs/catalogue.md defines the operators.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace elman::catalogue {

struct Operator {
  std::string name, family;
  std::vector<at::ScalarType> types;
};

const std::vector<Operator>& operators();

// Calls an operator through the dispatcher, and returns its results. Arguments that have defaults may be left off.
//
//   at::Tensor sum = elman::catalogue::call("reduce_sum_q_corrected", {x, 248})[0];
std::vector<at::Tensor> call(const std::string& name, std::vector<c10::IValue> arguments);

}  // namespace elman::catalogue
#pragma GCC visibility pop
