// What the formulas of a dense cell look like. A cell is a class template on the pack V, and an object is one step:
//
//   kLayout              how many values it takes and carries (dense/jobs.h),
//   forward(z, old)      the new states, from the pre-activations and the old states. It also keeps the slopes,
//   backward(grad_new)   the gradients of z and of the old states. The way back through W_hh is not its business.
//
// The kernels in dense/ do the rest: products, biases, masks, directions, types, and saving z for the backward pass,
// which calls forward() again. Where only the states are used, the compiler drops the slopes.
#pragma once

#include "cells/activations.h"
#include "dense/jobs.h"

namespace elman::kernels {
inline namespace ELMAN_TARGET {

template <class V, int kValues, int kStates>
struct Gradients {
  Array<V, kValues> z;
  Array<V, kStates> old;
};

// The parts that most cells leave as they are.
template <class V>
struct DenseStepBase {
  bool option = false;  // DenseSweep::option, which means what the cell says

  // Comes before forward(), while the products are still on their way: only z without a product is final.
  template <int kValues>
  ELMAN_DEVICE void prepare(const Array<V, kValues>& /*z*/) {}

  // Backward gets z and the old states as the inputs' type holds them. If that is too rough, a cell may change them
  // (but not h) after forward(), and change them back to any that have the same slopes. rounded(x) is x as it would be
  // held.
  template <class Z, class States, class Rounded>
  ELMAN_DEVICE void save(Z& /*z*/, States& /*old*/, const Rounded& /*rounded*/) const {}
  template <class Z, class States>
  ELMAN_DEVICE void restore(Z& /*z*/, States& /*old*/) const {}

  // y as a function of the new h, and the gradient of h that comes through it.
  [[nodiscard]] ELMAN_DEVICE V output(V h) const { return h; }
  [[nodiscard]] ELMAN_DEVICE V through_output(V /*h*/, V grad_y) const { return grad_y; }
};

}  // namespace ELMAN_TARGET
}  // namespace elman::kernels
