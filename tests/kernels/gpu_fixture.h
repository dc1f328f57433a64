// Running a kernel on the GPU and on the CPU, with no PyTorch between.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/gpus.h"
#include "common/sequence.h"

namespace elman::kernels {

inline void must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline void must(Status status) {
  if (status.error != nullptr) throw std::runtime_error(status.error);
}

inline std::shared_ptr<void> gpu_bytes(size_t count) {
  void* memory = nullptr;
  must(cudaMallocAsync(&memory, count + 1, nullptr));
  return {memory, [](void* freed) { cudaFreeAsync(freed, nullptr); }};
}

enum class Side : std::uint8_t { kCpu, kGpu };

// A contiguous [rows, sequences, channels] array, with a copy on each side.
template <class T>
class Twin {
 public:
  Twin(int64_t rows, int64_t sequences, int64_t channels)
      : sequences_(sequences), channels_(channels), cpu_(rows * sequences * channels), gpu_(gpu_bytes(bytes())) {}

  template <class Draw>
  void fill(const Draw& draw) {
    std::ranges::generate(cpu_, draw);
    must(cudaMemcpy(gpu_.get(), cpu_.data(), bytes(), cudaMemcpyHostToDevice));
  }

  [[nodiscard]] View on(Side side) {
    return {side == Side::kGpu ? gpu_.get() : cpu_.data(), sequences_ * channels_, channels_, 1};
  }

  // Reads the GPU's copy, and leaves NaN there for the next run to overwrite.
  [[nodiscard]] std::vector<T> take() const {
    std::vector<T> values(cpu_.size());
    must(cudaMemcpy(values.data(), gpu_.get(), bytes(), cudaMemcpyDeviceToHost));
    must(cudaMemset(gpu_.get(), 0xFF, bytes()));
    return values;
  }

  // Of the GPU's `values` against the CPU's, relative to those or to ones, whichever are larger.
  [[nodiscard]] double error_of(const std::vector<T>& values) const {
    double difference = 0, size = 0;
    for (size_t i = 0; i < cpu_.size(); ++i) {
      const double exact = static_cast<float>(cpu_[i]), off = static_cast<float>(values[i]) - exact;
      difference += off * off;
      size += exact * exact;
    }
    return std::sqrt(difference / std::max(size, 1.0));
  }

 private:
  [[nodiscard]] size_t bytes() const { return cpu_.size() * sizeof(T); }

  int64_t sequences_, channels_;
  std::vector<T> cpu_;
  std::shared_ptr<void> gpu_;
};

template <class T>
class OnGpu : public testing::Test {
 protected:
  static constexpr DType kType =
      sizeof(T) == 4 ? DType::kFloat32 : (std::is_same_v<T, __half> ? DType::kFloat16 : DType::kBFloat16);
  static constexpr double kTolerance = sizeof(T) == 4 ? 1e-4 : 1e-2;

  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "needs a CUDA GPU";
    must(find_gpu_limits(real_));
  }

  // The real GPU, used as if it were no larger than one of kGpus.
  Context some_gpu() {
    const GpuLimits& other = kGpus[random_() % std::size(kGpus)];
    return {.target = Target::kCuda,
            .gpu = {std::min(real_.multiprocessors, other.multiprocessors),
                    std::min(real_.shared_bytes, other.shared_bytes), real_.starts_early && other.starts_early,
                    other.clusters[1] > 0 ? real_.clusters : other.clusters}};
  }

  static Context cpu() {
    const auto one_thread = [](int64_t count, int64_t /*grain*/, const Range& range) { range(0, count); };
    return {.target = cpu_target(), .parallel_for = one_thread, .gpu = {}};
  }

  float uniform() { return std::uniform_real_distribution<float>(-1, 1)(random_); }

  // From 1 to `most`, with small and large sizes both common.
  int64_t size_up_to(int64_t most) {
    const double share = (uniform() + 1) / 2;
    return clamp(std::llround(static_cast<double>(most) * share * share), 1, most);
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): a failure must repeat

 private:
  GpuLimits real_;
};

using StoredTypes = testing::Types<float, __half, __nv_bfloat16>;

}  // namespace elman::kernels
