// The persistent dense kernels under stress: every cell and exchange, random shapes, tilings and masks, smaller GPUs, a
// busy second stream, and arbitrary bits as inputs.
#include <cstring>
#include <utility>

#include "dense/jobs.h"
#include "gpu_fixture.h"

namespace elman::kernels {
namespace {

constexpr DenseCell kCells[] = {
#define ELMAN_DENSE_CELL(name, Formulas, ...) DenseCell::k##Formulas,
#include "cells/table.def"
};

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

// All the arrays of a sweep. Those of the steps lie one after another in time, with the groups side by side.
template <class T>
struct Arrays {
  DenseSweep sizes;
  DenseLayout layout = layout_of(sizes.cell);
  int64_t steps = sizes.batch.steps, sequences = sizes.batch.sequences, units = sizes.units, groups = sizes.groups();
  int64_t pitch = round_up(units, DensePersistent::kRowMultiple);

  Twin<T> loads{layout.loads(sizes.backward) * steps, sequences, groups * pitch};
  Twin<T> stores{layout.stores(sizes.backward) * steps, sequences, groups * pitch};
  Twin<float> carry_in{layout.states, sequences, groups * units}, carry_out{layout.states, sequences, groups * units};
  Twin<float> sums{layout.values(), sequences, groups * units};
  Twin<T> weights{groups * layout.products, units, units};
  Twin<float> wide_weights{groups * layout.products, units, units};
  Twin<float> biases{1, sizes.directions * (layout.inputs + layout.products), sizes.heads * units};
  Twin<int64_t> lengths{1, 1, sequences};
  Twin<std::uint8_t> reset{steps, sequences, 1};

  DenseSweep on(Side side, bool masked) {
    DenseSweep sweep = sizes;
    if (masked) sweep.batch.lengths = lengths.on(side), sweep.batch.reset = reset.on(side);
    int loaded = 0, stored = 0, bias = 0;
    const auto load = [&] { return GroupedView{loads.on(side).template from<T>(loaded++ * steps), pitch}; };
    const auto store = [&] { return GroupedView{stores.on(side).template from<T>(stored++ * steps), pitch}; };
    const auto saved = [&] { return sweep.backward ? load() : store(); };
    for (int i = 0; i < (sweep.backward ? layout.unsaved() : layout.inputs); ++i) sweep.inputs[i] = load();
    for (int i = layout.unsaved(); i < layout.values(); ++i) sweep.z[i] = saved();
    for (int i = sweep.backward && !layout.reads_h ? 1 : 0; i < layout.states; ++i) sweep.old[i] = saved();
    sweep.y = saved();
    for (int i = 0; sweep.backward && i < layout.values(); ++i) sweep.grad_z[i] = store();
    for (int i = 0; i < layout.states; ++i) {
      sweep.carry_in[i] = {carry_in.on(side).from<float>(i), units};
      sweep.carry_out[i] = {carry_out.on(side).from<float>(i), units};
    }
    sweep.grad_sums = {sums.on(side), units};

    const auto next_bias = [&] { return Bias{{biases.on(side).at<float>(0, bias++, 0), 0, 0, 1}, true}; };
    for (int direction = 0; direction < sweep.directions; ++direction) {
      DenseParameters& parameters = sweep.parameters[direction];
      const int64_t first = int64_t{direction} * sweep.heads * layout.products;
      parameters.weight = {
          side == Side::kGpu ? weights.on(side).template from<T>(first) : wide_weights.on(side).from<float>(first),
          layout.products * units * units};
      std::generate_n(parameters.input_biases, layout.inputs, next_bias);
      std::generate_n(parameters.product_biases, layout.products, next_bias);
    }
    return sweep;
  }

  // Zeroes what may differ between two right results: the padding of rows, and what is saved of steps in padding.
  void drop_unspecified(T* values, bool masked) {
    const auto* length = static_cast<const int64_t*>(lengths.on(Side::kCpu).data);
    const int64_t row = groups * pitch, array = steps * sequences * row;
    const int64_t saved = sizes.backward ? 0 : (layout.stores(false) - 1) * array;
    for (int64_t i = 0; i < layout.stores(sizes.backward) * array; ++i) {
      const bool idle = masked && i / row / sequences % steps >= length[i / row % sequences];
      if (i % pitch >= units || (idle && i < saved)) values[i] = static_cast<T>(0.0F);
      // The sLSTM saves -1000 for a shut gate, which would drown every other value in the norm.
      if (i < saved && static_cast<float>(values[i]) < -100) values[i] = static_cast<T>(0.0F);
    }
  }

  // Moves the sum over all sequences to the first, since kernels may split it among them in any way.
  void total_sums(float* values) const {
    const int64_t row = groups * units;
    for (int64_t i = 0; i < layout.values() * sequences * row; ++i) {
      if (const int64_t sequence = i / row % sequences; sequence > 0) {
        values[i - sequence * row] += std::exchange(values[i], 0);
      }
    }
  }
};

template <class T>
class Persistent : public OnGpu<T> {
 protected:
  static constexpr int kRepeats = 4, kProblems = 250;  // launches of each problem, and problems of each test

  bool one_in(unsigned count) { return this->random_() % count == 0; }

  DenseSweep draw_sizes(int64_t most_units) {
    DenseSweep sweep;
    sweep.cell = kCells[this->random_() % std::size(kCells)];
    sweep.dtype = this->kType;
    sweep.backward = one_in(2);
    sweep.option = one_in(2);
    sweep.tf32 = sizeof(T) == 4 && one_in(2);
    sweep.batch.reverse = one_in(2);
    sweep.directions = one_in(3) ? 2 : 1;
    sweep.heads = one_in(6) ? 3 : 1;
    sweep.units = this->size_up_to(most_units);
    const int64_t row = sweep.units * sweep.groups() * layout_of(sweep.cell).products;
    sweep.batch.sequences = this->size_up_to(clamp(400000 / row, 20, one_in(12) ? 5000 : 300));
    sweep.batch.steps = this->size_up_to(clamp(100000 / sweep.batch.sequences / row, 6, 200));
    return sweep;
  }

  // Hostile inputs have Inf, and NaN of every payload.
  void fill(Arrays<T>& arrays, bool hostile) {
    int64_t made = 0;
    arrays.loads.fill([&] {
      if (made++ % arrays.pitch >= arrays.units) return static_cast<T>(0.0F);
      auto value = static_cast<T>(2 * this->uniform());
      if (hostile && one_in(64)) {
        const std::uint32_t exponent = sizeof(T) == 4 ? 0x7F800000 : (std::is_same_v<T, __half> ? 0x7C00 : 0x7F80);
        const auto bits = static_cast<std::uint32_t>(exponent | (one_in(2) ? 0 : this->random_()));
        std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
      }
      return value;
    });
    const float scale = 1 / std::sqrt(static_cast<float>(arrays.units));
    arrays.weights.fill([&] { return static_cast<T>(this->uniform() * scale); });
    const auto* weight = static_cast<const T*>(arrays.weights.on(Side::kCpu).data);
    arrays.wide_weights.fill([&] { return static_cast<float>(*weight++); });
    arrays.carry_in.fill([&] { return this->uniform(); });
    arrays.biases.fill([&] { return this->uniform(); });
    arrays.lengths.fill([&] { return arrays.steps + 1 - this->size_up_to(arrays.steps + 1); });
    arrays.reset.fill([&] { return one_in(10); });
  }

  // A sweep gives the same bits every time, and what the CPU does unless it is hostile.
  void check(const DenseSweep& sizes, const DenseTiling& tiling, const Context& gpu, const OtherWork& other) {
    Arrays<T> arrays{sizes};
    const bool hostile = one_in(3), masked = one_in(2);
    fill(arrays, hostile);
    DensePersistent job{arrays.on(Side::kGpu, masked), tiling};
    const auto scratch = gpu_bytes(job.offsets().bytes);
    job.scratch = scratch.get();

    struct Results {
      std::vector<T> stores;
      std::vector<float> carries, sums;
    } first;
    const auto same = [](const auto& a, const auto& b) {
      return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
    };
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      if (repeat % 2 == 1) other.start();
      must(run_on_gpu(job, gpu));
      Results results{arrays.stores.take(), arrays.carry_out.take(), arrays.sums.take()};
      arrays.drop_unspecified(results.stores.data(), masked);
      if (repeat == 0) first = results;
      EXPECT_TRUE(same(results.stores, first.stores) && same(results.carries, first.carries) &&
                  (!sizes.backward || same(results.sums, first.sums)));
    }
    if (hostile) return;

    must(run_on_cpu(DenseCpu{arrays.on(Side::kCpu, masked)}, this->cpu()));
    const double tolerance = sizes.tf32 ? 2e-3 : this->kTolerance;
    arrays.drop_unspecified(static_cast<T*>(arrays.stores.on(Side::kCpu).data), masked);
    EXPECT_LE(arrays.stores.error_of(first.stores), tolerance);
    EXPECT_LE(arrays.carry_out.error_of(first.carries), tolerance);
    if (!sizes.backward) return;
    arrays.total_sums(first.sums.data());
    arrays.total_sums(static_cast<float*>(arrays.sums.on(Side::kCpu).data));
    EXPECT_LE(arrays.sums.error_of(first.sums), tolerance);
  }

  // Any tiling will do, not only the quickest.
  void stress(Exchange exchange, int64_t most_units) {
    const OtherWork other;
    int checked = 0;
    for (int tries = 0; checked < kProblems && tries < 100 * kProblems && !this->HasFailure(); ++tries) {
      const DenseSweep sizes = draw_sizes(most_units);
      const Context gpu = this->some_gpu();
      std::vector<DenseTiling> tilings = dense_tilings(sizes.problem(), gpu.gpu);
      std::erase_if(tilings, [&](const DenseTiling& tiling) { return tiling.exchange != exchange; });
      if (tilings.empty()) continue;
      const DenseTiling& tiling = tilings[this->random_() % tilings.size()];
      SCOPED_TRACE(testing::Message() << "cell " << static_cast<int>(sizes.cell) << ", " << sizes.batch.steps << " x "
                                      << sizes.batch.sequences << " x " << sizes.groups() << " x " << sizes.units
                                      << (sizes.backward ? ", backward" : "") << (sizes.tf32 ? ", TF32" : "")
                                      << ", shape " << tiling.shape << ", " << tiling.tiles_at_once << " at once");
      check(sizes, tiling, gpu, other);
      ++checked;
    }
    if (checked == 0 && exchange == Exchange::kCluster) GTEST_SKIP() << "this GPU has no clusters";
    EXPECT_EQ(checked, kProblems);
  }
};

TYPED_TEST_SUITE(Persistent, StoredTypes);

TYPED_TEST(Persistent, InOneBlock) { this->stress(Exchange::kBlock, kMostBlockUnits); }
TYPED_TEST(Persistent, InClusters) { this->stress(Exchange::kCluster, 1024); }
TYPED_TEST(Persistent, ThroughL2) { this->stress(Exchange::kL2, 8192 / sizeof(TypeParam)); }

}  // namespace
}  // namespace elman::kernels
