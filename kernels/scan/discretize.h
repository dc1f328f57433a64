// S5's zero-order hold. With z = Lambda dt:  keep = exp(z),  leak = 1 - exp(z),  gain = (exp(z) - 1) / Lambda.
//
// All of it is computed in double. The state turns by Im(z) at every step, so an error in z grows with the memory.
#pragma once

#include "common/job.h"
#include "common/sequence.h"

namespace elman::kernels {

// Views are [steps, sequences, channels]. They are complex, with parts of type `dtype`, except those of dt.
struct Discretize {
  DType dtype = DType::kFloat32;
  int64_t steps = 0, sequences = 0, channels = 0;
  bool backward = false;

  View lambda, dt;
  View keep, gain;            // written by forward; backward reads their gradients here
  View leak;                  // forward only: it has no gradient of its own
  View grad_lambda, grad_dt;  // backward only, one for each element
};
ELMAN_CPU_GPU_KERNEL(Discretize);

}  // namespace elman::kernels
