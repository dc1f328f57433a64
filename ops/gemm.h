// The matrix products around the dense kernels. Unlike ATen's, they let the caller say whether float32 may be TF32,
// and they avoid a slow BLAS on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace elman::ops {

// Of float32 products on the GPU.
enum class Precision : std::uint8_t {
  kAsMatmul,  // what PyTorch's switch for matrix products says
  kExact,
  kTf32,
};

// What PyTorch's switch for cuDNN's RNNs says.
Precision rnn_precision();

// Whether gemm() has a quicker way than ATen's to a [rows, columns] product of tensors like this one.
bool beats_blas(const at::Tensor& like, int64_t rows, int64_t columns);

// out = a b, accumulated in the state's type, for matrices or batches of them. `out` has that type or a's, and
// contiguous rows.
void gemm(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, Precision precision);

}  // namespace elman::ops
