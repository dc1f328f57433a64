// The scan at random shapes, as it is planned for smaller GPUs too.
#include "gpu_fixture.h"
#include "scan/jobs.h"

namespace elman::kernels {
namespace {

template <class T>
struct Problem {
  static constexpr int kInputs = 3;
  int64_t steps, sequences, channels;
  Twin<T> inputs{steps + kInputs, sequences, channels};
  Twin<T> y{steps, sequences, channels}, grads{kInputs * steps, sequences, channels};
  Twin<float> carry{1, sequences, channels}, checkpoints{ceil_div(steps, kScanChunk), sequences, channels};

  // minLSTM, which needs the most shared memory.
  Scan job(DType dtype, bool backward, Side side) {
    Scan job;
    job.cell = ScanCell::kMinLstm;
    job.dtype = job.first_dtype = dtype;
    job.batch.steps = steps;
    job.batch.sequences = sequences;
    job.channels = channels;
    job.backward = backward;
    for (int k = 0; k < kInputs; ++k) {
      job.inputs[k] = inputs.on(side).template from<T>(k);
      job.grads[k] = grads.on(side).template from<T>(k * steps);
    }
    job.y = backward ? inputs.on(side).template from<T>(kInputs) : y.on(side);
    job.carry_out = carry.on(side);
    job.checkpoints = checkpoints.on(side);
    return job;
  }
};

template <class T>
using PlannedScan = OnGpu<T>;
TYPED_TEST_SUITE(PlannedScan, StoredTypes);

TYPED_TEST(PlannedScan, AgreesWithTheCpu) {
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t sequences = this->size_up_to(trial % 2 == 0 ? 2 : 100), channels = this->size_up_to(300);
    Problem<TypeParam> problem{this->size_up_to(1000000 / sequences / channels), sequences, channels};
    problem.inputs.fill([&] { return static_cast<TypeParam>(8 * this->uniform()); });
    const Context gpu = this->some_gpu();
    for (const bool backward : {false, true}) {
      Scan job = problem.job(this->kType, backward, Side::kGpu);
      job.plan = plan_scan(job, /*parallel=*/trial % 3 != 0, gpu.gpu);
      Twin<float> aggregates(job.aggregate_rows(), sequences, channels);
      job.aggregates = aggregates.on(Side::kGpu);
      const auto ring = gpu_bytes(job.ring_bytes());
      job.ring = ring.get();
      must(run_on_gpu(job, gpu));
      must(run_on_cpu(problem.job(this->kType, backward, Side::kCpu), this->cpu()));
      const Twin<TypeParam>& result = backward ? problem.grads : problem.y;
      ASSERT_LE(result.error_of(result.take()), this->kTolerance)
          << problem.steps << " x " << sequences << " x " << channels << (backward ? ", backward" : "");
    }
  }
}

}  // namespace
}  // namespace elman::kernels
