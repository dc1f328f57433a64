// While a step is recorded, each tensor has a twin of the same shape that says where its values will be: its places.
// A place is an int64, which holds either a constant or a position in one of the program's buffers.
//
// So an op that only moves values, such as transpose, cat or pad, is recorded by doing the same to the places. It costs
// nothing at run time unless a kernel needs the values side by side, and then all the moves are one copy.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <bit>
#include <vector>

namespace elman::native {

using Places = at::Tensor;

// A constant is its bits as a float, so padding places with 0 pads with zeros.
inline constexpr int64_t kFirstPosition = int64_t{1} << 32;

inline int64_t place_at(int64_t buffer, int64_t offset) { return (buffer + 1) * kFirstPosition + offset; }
inline bool is_constant(int64_t place) { return place < kFirstPosition; }
inline int64_t buffer_of(int64_t place) { return place / kFirstPosition - 1; }
inline int64_t offset_of(int64_t place) { return place % kFirstPosition; }
inline float value_of(int64_t place) { return std::bit_cast<float>(static_cast<uint32_t>(place)); }

inline bool any_position(const Places& places) { return places.ge(kFirstPosition).any().item<bool>(); }

// Of a real tensor that is the same at every step.
inline Places constants(const at::Tensor& tensor) {
  return tensor.to(at::kFloat).contiguous().view(at::kUInt32).to(at::kLong);
}

inline Places number(double value) { return constants(at::scalar_tensor(value, at::kDouble)); }

// Along a new last dimension. They broadcast.
inline Places stacked(const std::vector<Places>& parts) { return at::stack(at::broadcast_tensors(parts), -1); }

}  // namespace elman::native
