// Times the promising tilings of the persistent dense kernels on this GPU, and prints them as CSV for fit.py.
//
//   elman_time_tilings [CELL:TYPE:B:H:DIRECTIONS ...]     such as lstm:bfloat16:32:128:2; by default, a wide survey
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

#include "dense/jobs.h"

namespace elman::kernels {
namespace {

void must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void must(Status status) {
  if (status.error != nullptr) throw std::runtime_error(status.error);
}

// GPU memory whose 16-bit words are random values of about 2 to the `exponent`, as bfloat16. Read as floats, they are
// much the same.
class Pool {
 public:
  Pool(int64_t bytes, int exponent) : bytes_(bytes) {
    std::vector<std::uint16_t> words(1 << 22);
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs must compare
    std::ranges::generate(words,
                          [&] { return static_cast<std::uint16_t>((random() & 0x807F) | (127 + exponent) << 7); });
    must(cudaMalloc(&memory_, bytes));
    for (int64_t at = 0; at < bytes; at += std::ssize(words) * 2) {
      must(cudaMemcpy(memory_ + at, words.data(), std::min(std::ssize(words) * 2, bytes - at), cudaMemcpyHostToDevice));
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { cudaFree(memory_); }

  void* take(int64_t bytes) {
    if (used_ + bytes > bytes_) throw std::runtime_error("the shape is too large");
    return memory_ + std::exchange(used_, used_ + round_up(bytes, 512));
  }
  void give_back() { used_ = 0; }

 private:
  char* memory_ = nullptr;
  int64_t bytes_, used_ = 0;
};

class Bench {
 public:
  Bench() {
    must(find_gpu_limits(context_.gpu));
    for (cudaEvent_t& event : events_) must(cudaEventCreate(&event));
  }

  [[nodiscard]] const GpuLimits& gpu() const { return context_.gpu; }

  // The median, in microseconds.
  double time(DenseSweep sweep, const DenseTiling& tiling, int64_t steps) {
    sweep.batch.steps = steps;
    DensePersistent job{with_arrays(sweep), tiling};
    job.scratch = outputs_.take(job.offsets().bytes);
    std::array<float, 5> milliseconds{};
    for (float& one : milliseconds) {
      must(run_on_gpu(job, context_));  // so that the timed launch need not wait for the host
      must(cudaEventRecord(events_[0]));
      must(run_on_gpu(job, context_));
      must(cudaEventRecord(events_[1]));
      must(cudaEventSynchronize(events_[1]));
      must(cudaEventElapsedTime(&one, events_[0], events_[1]));
    }
    std::ranges::sort(milliseconds);
    return 1000.0 * milliseconds[milliseconds.size() / 2];
  }

 private:
  DenseSweep with_arrays(DenseSweep sweep) {
    for (Pool* pool : {&inputs_, &outputs_, &weights_}) pool->give_back();
    const DenseLayout layout = layout_of(sweep.cell);
    const int64_t pitch = round_up(sweep.units, DensePersistent::kRowMultiple), sequences = sweep.batch.sequences;
    const auto fill = [&](GroupedView* views, int parts, Pool& pool, int64_t steps, int value_bytes) {
      const int64_t row = sweep.groups() * pitch * parts;
      char* data = static_cast<char*>(pool.take(steps * sequences * row * value_bytes));
      for (int i = 0; i < parts; ++i)
        views[i] = {{data + i * pitch * value_bytes, sequences * row, row, 1}, parts * pitch};
    };
    const int64_t steps = sweep.batch.steps;
    const int bytes = size_of(sweep.dtype);
    Pool& saved = sweep.backward ? inputs_ : outputs_;
    fill(sweep.inputs, layout.inputs, inputs_, steps, bytes);
    fill(sweep.z, layout.values(), saved, steps, bytes);
    fill(sweep.old, layout.states, saved, steps, bytes);
    fill(&sweep.y, 1, saved, steps, bytes);
    fill(sweep.grad_z, layout.values(), outputs_, steps, bytes);
    fill(sweep.carry_out, layout.states, outputs_, 1, sizeof(float));
    fill(&sweep.grad_sums, 1, outputs_, layout.values(), sizeof(float));
    for (DenseParameters& parameters : sweep.parameters) {
      const int64_t square = sweep.units * sweep.units;
      parameters.weight = {{weights_.take(layout.products * square * bytes), square, sweep.units, 1}};
    }
    return sweep;
  }

  Context context_{.target = Target::kCuda, .gpu = {}};
  Pool inputs_{int64_t{6} << 30, -1}, outputs_{int64_t{6} << 30, 0}, weights_{1 << 28, -7};
  std::array<cudaEvent_t, 2> events_{};
};

DenseSweep parse(std::string shape) {
  const std::map<std::string, DenseCell> cells{
#define ELMAN_DENSE_CELL(name, Formulas, ...) {#name, DenseCell::k##Formulas},
#include "cells/table.def"
  };
  std::ranges::replace(shape, ':', ' ');
  std::istringstream fields(shape);
  std::string cell, type;
  DenseSweep sweep;
  fields >> cell >> type >> sweep.batch.sequences >> sweep.units >> sweep.directions;
  if (!fields || !cells.contains(cell) || (type != "bfloat16" && type != "tf32" && type != "float32") ||
      sweep.batch.sequences < 1 || sweep.units < 1 || sweep.directions < 1 || sweep.directions > 2) {
    throw std::runtime_error("a shape is CELL:TYPE:B:H:DIRECTIONS, where TYPE is bfloat16, tf32 or float32");
  }
  sweep.cell = cells.at(cell);
  sweep.dtype = type == "bfloat16" ? DType::kBFloat16 : DType::kFloat32;
  sweep.tf32 = type == "tf32";
  return sweep;
}

std::vector<std::string> survey() {
  std::vector<std::string> shapes;
  for (const std::string cell : {"lstm:bfloat16:", "gru:bfloat16:", "e63:bfloat16:", "lstm:tf32:", "gru:tf32:"}) {
    for (const int units : {40, 64, 128, 200, 256, 384, 512, 648, 768, 1024, 1536, 2048, 3072, 4096}) {
      for (const int sequences : {16, 64, 256, 1024}) {
        if (sequences * units <= 1 << 19)
          shapes.push_back(cell + std::to_string(sequences) + ":" + std::to_string(units) + ":1");
      }
    }
  }
  return shapes;
}

void time_shape(Bench& bench, const std::string& shape) {
  constexpr int64_t kShort = 16, kLong = 112;
  constexpr double kWorthATry = 1.7;  // times the best that is expected of the same exchange
  DenseSweep sweep = parse(shape);
  for (const bool backward : {false, true}) {
    sweep.backward = backward;
    const std::vector<DenseTiling> tilings = dense_tilings(sweep.problem(), bench.gpu());
    for (const DenseTiling& tiling : tilings) {
      const auto is_far_better = [&](const DenseTiling& other) {
        return other.exchange == tiling.exchange && other.microseconds * kWorthATry < tiling.microseconds;
      };
      if (std::ranges::any_of(tilings, is_far_better)) continue;
      const double brief = bench.time(sweep, tiling, kShort);
      const double round = (bench.time(sweep, tiling, kLong) - brief) / (kLong - kShort);
      std::cout << shape << ',' << layout_of(sweep.cell).products << ',' << backward << ','
                << std::array{"block", "cluster", "l2"}.at(static_cast<size_t>(tiling.exchange)) << ',' << tiling.shape
                << ',' << tiling.blocks << ',' << tiling.tiles_at_once << ',' << tiling.waves << ','
                << tiling.microseconds << ',' << round << ',' << brief - kShort * round;
      for (int i = 0; i < kCostTerms; ++i) {
        std::cout << ','
                  << (tiling.exchange == Exchange::kCluster ? cluster_cost_terms(sweep.problem(), tiling)[i] : 0);
      }
      std::cout << std::endl;  // NOLINT(performance-avoid-endl): an interrupted run keeps what it has
    }
  }
}

}  // namespace
}  // namespace elman::kernels

int main(int count, char** arguments) try {
  using namespace elman::kernels;
  Bench bench;
  std::cerr << "Clusters that run at once, by size:";
  for (const int clusters : bench.gpu().clusters.item) std::cerr << ' ' << clusters;
  std::cerr << '\n';
  std::cout << "problem,products,backward,exchange,shape,blocks,at_once,waves,expected_us,round_us,start_us";
  for (int i = 0; i < kCostTerms; ++i) std::cout << ",term" << i;
  std::cout << '\n';
  for (const std::string& shape : count > 1 ? std::vector<std::string>(arguments + 1, arguments + count) : survey()) {
    time_shape(bench, shape);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "elman_time_tilings: " << error.what() << '\n';
  return 1;
}
