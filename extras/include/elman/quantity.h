// Tensors with units. Each operation checks its units and then makes one ATen call, which brings autograd,
// broadcasting and every device.
#pragma once

#include <ATen/core/Tensor.h>

#include "elman/unit.h"

#pragma GCC visibility push(default)
namespace elman {

struct Quantity {
  at::Tensor value;
  Unit unit;

  [[nodiscard]] Quantity to(const Unit& other) const;
};

// These two give a's unit.
Quantity operator+(const Quantity& a, const Quantity& b);
Quantity operator-(const Quantity& a, const Quantity& b);

Quantity operator*(const Quantity& a, const Quantity& b);
Quantity operator/(const Quantity& a, const Quantity& b);
Quantity matmul(const Quantity& a, const Quantity& b);
Quantity dot(const Quantity& a, const Quantity& b);
Quantity pow(const Quantity& a, double power);

}  // namespace elman
#pragma GCC visibility pop
