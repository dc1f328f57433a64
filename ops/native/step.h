// A model's single step on the CPU, as a list of kernel calls over packed weights: no interpreter, no dispatcher, and
// no allocation. It is made by running the model once and recording what its ops do:
//
//   recorder   watches the dispatcher, and knows where each value of each tensor comes from
//   rules      say what an op computes
//   builder    turns that into instructions
//   program    holds them, and runs them for any number of streams
//
// The runtime uses this header. It is not installed.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>

#pragma GCC visibility push(default)
namespace elman::native {

// One stream's part of a call.
struct Lane {
  const float* x;  // a token too is a float
  float* y;
  float* state;  // the step replaces it
};

class Step {
 public:
  virtual ~Step() = default;

  // Any number of threads may call it at once. Each keeps its scratch memory for the next call.
  virtual void run(std::span<const Lane> lanes) const = 0;
};

// Why a model has no native step.
class Unsupported : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

// (x, state) -> (y, state)
using Forward = std::function<std::pair<at::Tensor, at::Tensor>(const at::Tensor&, const at::Tensor&)>;

// Calls `forward` on one step of one stream. The result holds for a model that treats every stream alike. `precision`
// is the model's type: the step keeps weights in it where that loses nothing, and computes in float32.
std::unique_ptr<const Step> record(const Forward& forward, const at::Tensor& x, const at::Tensor& state,
                                   at::ScalarType precision);

}  // namespace elman::native
#pragma GCC visibility pop
