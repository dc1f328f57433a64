// Capturing and replaying CUDA graphs. This is all the CUDA that the runtime knows.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>

namespace elman::detail {

// Graphs that share one memory pool. So they must replay one at a time, and no tensor may outlive the captured work.
class CudaGraphs {
 public:
  static std::unique_ptr<CudaGraphs> create(c10::Device device);
  virtual ~CudaGraphs() = default;

  // Runs `work` a few times and then records it. It must draw no random numbers. The result replays it on the current
  // stream without waiting, for as long as this object lives. Free the buffers of `work` before this object.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
};

}  // namespace elman::detail
