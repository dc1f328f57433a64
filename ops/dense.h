// From tensors to the dense kernels (kernels/dense/jobs.h): chooses an algorithm, and gives it what it needs.
#pragma once

#include <array>
#include <string_view>

#include "bridge.h"
#include "dense/jobs.h"
#include "gemm.h"
#include "table.h"

namespace elman::ops {

inline constexpr std::array<std::string_view, 2> kDenseAlgorithms{"persistent", "stepwise"};

// [T, B, groups * parts * width], where the width is a group's units, or those padded to whole rows for the GPU.
struct DenseArray {
  Tensor tensor;
  int parts = 1;
};

// One forward or backward sweep. The fields are those of DenseSweep, with each list's parts counted end to end.
struct DenseCall {
  const CellRow& row;
  bool option = false, backward = false;
  Precision precision = Precision::kAsMatmul;  // only kTf32 lets the persistent kernels round
  std::string_view algorithm;
  kernels::BatchInfo batch;
  int64_t units = 0;
  int heads = 1;

  struct Direction {
    Tensor weight;                             // [products * heads * units, units]
    Tensor input_weight{};                     // W_ih, with `x`
    Tensors input_biases{}, product_biases{};  // whose values lie end to end, [heads * units] for each input or product
  };
  std::vector<Direction> directions{};

  std::vector<DenseArray> inputs{}, z{}, old{}, grad_z{};  // z starts at DenseLayout::unsaved()
  Tensor x{};  // takes the place of `inputs`, where projects_itself() allows
  Tensor y;
  Tensors carry_in{}, carry_out{};  // [groups, B, units]; the former may be undefined
  Tensor grad_sums{};               // [B, groups, values, units]
};

inline kernels::DenseLayout layout_of(const CellRow& row) {
  return kernels::layout_of(std::get<kernels::DenseCell>(row.kernel));
}

// No size is zero.
// The units of a row that the persistent kernels take with no copy.
c10::SymInt padded_units(const c10::SymInt& units);

// Zeroes the padding of a contiguous array of such rows, and returns it. Not every kernel writes there, and some read.
Tensor zero_padding(const Tensor& array, int64_t units);

// Whether a forward call would be quicker with this x, [T, B, features], than with its projections.
bool projects_itself(const DenseCall& call, const Tensor& x);

void run_dense(const DenseCall& call);

// What "auto" means for one direction and head, on inputs like x [T, B, .].
std::string_view choose_dense(const CellRow& row, const Tensor& x, int64_t units, Precision precision);

}  // namespace elman::ops
