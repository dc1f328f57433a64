// An operator's tensor arguments in a short notation, from which come its schema and its checks:
//
//   X[B,D] c[D]     sizes with the same letter must agree, and a number is a fixed size
//   g[*] y[*]       any shape, but the same one
//   idx:long[n]     int64; `:real` is the real type that matches a complex one
//   w?[n]  mem![C]  optional; changed in place
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace elman::catalogue {

class Signature {
 public:
  // The first tensor has one of `types`, and sets the type and device of the others.
  Signature(std::string name, const std::string& tensors, std::vector<at::ScalarType> types);

  [[nodiscard]] std::string schema(const std::string& scalars, size_t results) const;

  // `arguments` starts with the tensors.
  void check(c10::ArrayRef<c10::IValue> arguments) const;

 private:
  struct Size {
    char letter;  // or 0
    int64_t fixed;
  };

  struct Parameter {
    std::string name, kind, shape;
    bool optional, changed;
    std::vector<Size> sizes;
  };

  std::string name_;
  std::vector<Parameter> parameters_;
  std::vector<at::ScalarType> types_;
};

}  // namespace elman::catalogue
