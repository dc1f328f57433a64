// The product of a layer's input with all its weights.
#pragma once

#include "recurrence.h"

namespace elman::ops {

// aten::linear, in which a NaN stays in its own row, forward and backward.
Tensor linear_by_row(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// x [T, B, I] times each weight, as one tensor for each or as one for all. `shifts` is empty, or has a bias for each
// weight, to be added before the product is rounded.
Tensors project(const Call& call, const Tensor& x, Tensors weights, Tensors shifts);

// The private op _project: linear(x, cat(weights)), on the kernels of kernels/projection.
Tensor call_project(const Tensor& x, at::TensorList weights);

}  // namespace elman::ops
