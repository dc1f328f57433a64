// Arithmetic on places. Each method adds instructions to a program, and returns the places of their results.
#pragma once

#include <memory>
#include <vector>

#include "native/jobs.h"
#include "native/places.h"
#include "native/program.h"

namespace elman::native {

using kernels::Formula;

class Builder {
 public:
  // See record() for `precision`.
  Builder(Program& program, at::ScalarType precision) : program_(program), precision_(precision) {}

  [[nodiscard]] Program& program() const { return program_; }

  // The operands broadcast.
  Places apply(Formula formula, const std::vector<Places>& operands);
  // One value at a time, for the functions that have no Formula.
  Places apply(std::function<float(float)> function, const Places& x);

  // Along the last dimension, which is left with size 1.
  Places sum(const Places& x) { return reduce(Formula::kAdd, x); }
  Places maximum(const Places& x) { return reduce(Formula::kMaximum, x); }

  // x W^T + bias, where the weight [outputs, inputs] and the optional bias are tensors of constants.
  Places linear(const Places& x, at::Tensor weight, const at::Tensor& bias = {});

  // An operand that holds these places, with the last dimension as its rows. They are copied together if need be.
  Rows rows_of(const Places& places);
  // Always a copy, for a kernel to change.
  Rows copy_of(const Places& places);

  // Those of new rows, as [count, width].
  static Places places_of(const Rows& rows, int64_t width);

 private:
  struct Packed {
    at::Tensor weight, panels;
  };

  // `run` has the operands as one row each, and `width` values in it.
  Places elementwise(const std::vector<Places>& operands, const std::function<Program::Function(int64_t width)>& run);
  Places reduce(Formula formula, const Places& x);
  at::Tensor panels_of(const at::Tensor& weight);

  Program& program_;
  at::ScalarType precision_;
  std::vector<Packed> packed_;  // so that a weight which the step uses twice is packed once
};

}  // namespace elman::native
