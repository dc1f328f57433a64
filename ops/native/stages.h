// A stock model as the stages of a step on the GPU.
#pragma once

#include <vector>

#include "native/gpu_step.h"
#include "native/model_step.h"

namespace elman::native {

struct StagedModel {
  kernels::ModelStepKernel kernel = nullptr;
  kernels::ModelStep job;        // with all that the model decides
  std::vector<at::Tensor> held;  // what the job points to
};

StagedModel divide_into_stages(const StockModel& model, at::ScalarType precision);

}  // namespace elman::native
