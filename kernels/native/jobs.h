// What a native step (ops/native/step.h) is made of, beside the cells' own jobs. These run on the CPU, in float32.
//
// Views are [1, rows, width]. The jobs move whole packs: they read past the end of a row, and write past it as far as
// the next multiple of kNativeRowMultiple.
#pragma once

#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

inline constexpr int kNativeRowMultiple = 16;

// Of the operands a, b and c. Truth is 1 or 0. Maximum and minimum pass NaN on.
enum class Formula : std::uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMultiplyAdd,  // a b + c
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  kSelect,  // a ? b : c
  kAbs,
  kSqrt,
  kSigmoid,
  kSilu,
  kTanh,
  kErf,
};

struct Pointwise {
  Formula formula = Formula::kAdd;
  int64_t rows = 0, width = 0;
  const View* operands = nullptr;  // as many as the formula takes, each with a channel stride of 1 or 0
  View result;
};
ELMAN_CPU_KERNEL(Pointwise);

// The sum or the maximum of each row.
struct Reduction {
  bool maximum = false;
  int64_t rows = 0, width = 0;
  View values, result;
};
ELMAN_CPU_KERNEL(Reduction);

// The matrix rows in one panel (common/cpu/panel.h).
constexpr int panel_rows(Target target) { return target == Target::kAvx512 ? 64 : (target == Target::kAvx2 ? 24 : 12); }

// y = x W^T + bias, with W packed beforehand.
struct PackedProduct {
  DType dtype = DType::kFloat32;  // of the panels
  int64_t rows = 0, inputs = 0, outputs = 0;
  const void* panels = nullptr;  // [panels, inputs, panel_rows()], padded with zeros, and aligned to 64 bytes
  const float* bias = nullptr;   // optional, and padded likewise
  View x{}, y{};
};
ELMAN_CPU_KERNEL(PackedProduct);

}  // namespace elman::kernels
