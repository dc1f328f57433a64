// The persistent kernels under stress: random shapes, smaller GPUs, a busy second stream, and arbitrary bits as inputs.
#include <cstring>

#include "gpu_fixture.h"
#include "nonlinear_delta/jobs.h"

namespace elman::kernels {
namespace {

// Keeps the GPU's multiprocessors and L2 busy for a while, beside the default stream.
class OtherWork {
 public:
  OtherWork() {
    must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    must(cudaDeviceSynchronize());
  }
  OtherWork(const OtherWork&) = delete;
  OtherWork& operator=(const OtherWork&) = delete;
  ~OtherWork() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  void start() const {
    for (int byte = 0; byte < 4; ++byte) must(cudaMemsetAsync(memory_.get(), byte, kBytes, stream_));
  }

 private:
  static constexpr size_t kBytes = size_t{1} << 27;
  std::shared_ptr<void> memory_ = gpu_bytes(kBytes);
  cudaStream_t stream_ = nullptr;
};

template <class T>
struct Problem {
  int64_t steps, sequences, channels;
  Twin<T> inputs{steps + 3, sequences, channels}, outputs{2 * steps, sequences, channels};
  Twin<float> carry{1, sequences, channels}, sums{2, sequences, channels};
  Twin<T> matrix{channels, 1, round_up(channels, 8)};
  Twin<float> wide_matrix{channels, 1, round_up(channels, 8)};

  DeltaSweep sweep(DType dtype, bool backward, Side side) {
    const View in = inputs.on(side), out = outputs.on(side);
    DeltaSweep sweep;
    sweep.dtype = dtype;
    sweep.walk.steps = steps;
    sweep.walk.sequences = sequences;
    sweep.channels = channels;
    sweep.backward = backward;
    sweep.gate = in;
    sweep.value = sweep.grad_y = in.from<T>(1);
    sweep.previous = backward ? in.from<T>(2) : View{};
    sweep.argument = backward ? in.from<T>(3) : out.from<T>(steps);
    sweep.y = sweep.grad_gate = out;
    sweep.grad_value = out.from<T>(steps);
    sweep.carry_out = carry.on(side);
    sweep.grad_sums = sums.on(side);
    return sweep;
  }
};

template <class T>
class Persistent : public OnGpu<T> {
 protected:
  static constexpr int kRepeats = 4, kLaunches = 3400;  // of each problem, and of each type

  // Hostile inputs have Inf, and NaN of every payload.
  void fill(Problem<T>& problem, bool hostile) {
    problem.inputs.fill([&] {
      auto value = static_cast<T>(2 * this->uniform());
      if (hostile && this->random_() % 64 == 0) {
        const std::uint32_t exponent = sizeof(T) == 4 ? 0x7F800000 : (std::is_same_v<T, __half> ? 0x7C00 : 0x7F80);
        const auto bits = static_cast<std::uint32_t>(exponent | (this->random_() % 2 == 0 ? 0 : this->random_()));
        std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
      }
      return value;
    });
    const float scale = 1 / std::sqrt(static_cast<float>(problem.channels));
    int64_t made = 0;
    problem.matrix.fill([&] {
      return static_cast<T>(made++ % round_up(problem.channels, 8) < problem.channels ? this->uniform() * scale : 0);
    });
    const auto* weight = static_cast<const T*>(problem.matrix.on(Side::kCpu).data);
    problem.wide_matrix.fill([&] { return static_cast<float>(*weight++); });
  }

  // Both directions of job_of(sweep). Each gives the same bits every time, and what the CPU does unless it is hostile.
  template <class JobOf>
  void check(Problem<T>& problem, bool hostile, const Context& gpu, const OtherWork& other, const JobOf& job_of) {
    for (const bool backward : {false, true}) {
      SCOPED_TRACE(testing::Message() << problem.steps << " x " << problem.sequences << " x " << problem.channels
                                      << (backward ? ", backward" : ""));
      std::vector<T> first;
      for (int repeat = 0; repeat < kRepeats; ++repeat) {
        if (repeat % 2 == 1) other.start();
        must(run_on_gpu(job_of(problem.sweep(this->kType, backward, Side::kGpu)), gpu));
        const std::vector<T> outputs = problem.outputs.take();
        if (repeat == 0) first = outputs;
        EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(outputs)), std::as_bytes(std::span(first))));
      }
      if (hostile) continue;
      must(run_on_cpu(
          DeltaOnThreads{problem.sweep(this->kType, backward, Side::kCpu), problem.wide_matrix.on(Side::kCpu)},
          this->cpu()));
      EXPECT_LE(problem.outputs.error_of(first), this->kTolerance);
    }
  }
};

TYPED_TEST_SUITE(Persistent, StoredTypes);

TYPED_TEST(Persistent, RepeatsItselfAndAgreesWithTheCpu) {
  const OtherWork other;
  for (int launches = 0; launches < this->kLaunches && !this->HasFailure();) {
    const bool widest = this->random_() % 12 == 0;  // seldom, since the CPU takes long over them
    const int64_t sequences = this->size_up_to(widest ? 40 : 300);
    const int64_t channels = (widest ? 4096 / sizeof(TypeParam) : 0) + this->size_up_to(4096 / sizeof(TypeParam));
    const Context gpu = this->some_gpu();
    const auto tiling = tile_delta(this->kType, sequences, channels, gpu.gpu);
    if (!tiling) continue;

    Problem<TypeParam> problem{this->size_up_to(clamp(100000 / sequences / channels, 6, 200)), sequences, channels};
    const bool hostile = this->random_() % 3 == 0;
    this->fill(problem, hostile);
    const auto mailboxes = gpu_bytes(tiling->mailbox_bytes());
    SCOPED_TRACE(testing::Message() << "shape " << tiling->shape);
    this->check(problem, hostile, gpu, other, [&](const DeltaSweep& sweep) {
      return DeltaPersistent{sweep, *tiling, problem.matrix.on(Side::kGpu).data, mailboxes.get()};
    });
    launches += 2 * this->kRepeats;
  }
}

TYPED_TEST(Persistent, SoDoesTheNarrowKernel) {
  const OtherWork other;
  for (int launches = 0; launches < this->kLaunches && !this->HasFailure(); launches += 2 * this->kRepeats) {
    const int64_t sequences = this->size_up_to(this->random_() % 12 == 0 ? 5000 : 300);
    const int64_t channels = this->size_up_to(DeltaNarrow::kMostChannels);
    Problem<TypeParam> problem{this->size_up_to(clamp(100000 / sequences / channels, 6, 200)), sequences, channels};
    const bool hostile = this->random_() % 3 == 0;
    this->fill(problem, hostile);

    Twin<TypeParam> transposed{channels, 1, channels};
    const View matrix = problem.matrix.on(Side::kCpu);
    int64_t made = 0;
    transposed.fill([&] {
      const int64_t place = made++;
      return *matrix.at<TypeParam>(place % channels, 0, place / channels);
    });
    this->check(problem, hostile, this->some_gpu(), other,
                [&](const DeltaSweep& sweep) { return DeltaNarrow{sweep, transposed.on(Side::kGpu).data}; });
  }
}

}  // namespace
}  // namespace elman::kernels
