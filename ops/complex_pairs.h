// Complex tensors as pairs of reals, [..., P, 2].
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

#include "recurrence.h"

namespace elman::ops {

inline Tensor pairs_of(const Tensor& complex) { return at::view_as_real(complex.resolve_conj()); }

// Inductor may pad a product whose width, 2 P, is no multiple of 4. It then has to copy a complex view of the result,
// for which it has no GPU code.
inline bool may_have_gaps(const Tensor& tensor, const c10::SymInt& pairs) {
  return at::isTensorSubclassLike(tensor) && pairs.maybe_as_int().value_or(1) % 2 != 0;
}

// Where that can happen, the pairs and their gradient are packed anew.
inline Tensor without_gaps(const Tensor& pairs) {
  return may_have_gaps(pairs, pairs.sym_size(-2)) ? at::stack(pairs.unbind(-1), -1) : pairs;
}

// The factors of Re h and Im h in 2 Re(C h), which is how S5 reads its state.
inline Tensors readout_factors(const Tensor& pairs_of_C) {
  return {pairs_of_C.select(-1, 0).mul(2), pairs_of_C.select(-1, 1).mul(-2)};
}

}  // namespace elman::ops
