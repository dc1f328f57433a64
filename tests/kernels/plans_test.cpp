// How work is divided for GPUs of several sizes. None of this needs a GPU.
#include <gtest/gtest.h>

#include <set>

#include "common/gpus.h"
#include "dense/jobs.h"
#include "scan/jobs.h"

namespace elman::kernels {
namespace {

constexpr DenseCell kCells[] = {DenseCell::kE63, DenseCell::kLstm, DenseCell::kGru};

void expect_sound_grid(const DenseTiling& tiling, const DenseProblem& problem, const GpuLimits& gpu) {
  const GridShape shape = grid_shapes(problem.layout, problem.backward)[tiling.shape];
  const int slices = tiling.slices * problem.layout.parts(problem.backward);
  EXPECT_GE(tiling.blocks * tiling.block_units * size_of(problem.dtype), tiling.slices * kSliceBytes);
  EXPECT_LE(shape.slices, slices);
  EXPECT_GE(shape.slices * kBlockWarps, slices);
  EXPECT_EQ(tiling.tiles % tiling.tiles_at_once, 0);
  EXPECT_EQ(tiling.tiles_at_once > 1, shape.rotates);
  EXPECT_LE(tiling.tiles_at_once, GridShape::kMostTilesAtOnce);
  EXPECT_LE(tiling.blocks * tiling.copies * problem.directions, gpu.multiprocessors);
}

void expect_sound(const DenseTiling& tiling, const DenseProblem& problem, const GpuLimits& gpu) {
  if (tiling.exchange == Exchange::kBlock) {
    EXPECT_LE(problem.units, kMostBlockUnits);
    return;
  }
  EXPECT_GE(tiling.blocks * tiling.block_units, problem.units);
  EXPECT_GE(tiling.slices * kSliceBytes, problem.units * size_of(problem.dtype));
  EXPECT_GE(tiling.tiles * tiling.tile_sequences, problem.sequences);
  EXPECT_LE(tiling.tile_sequences, kMmaSequences);
  EXPECT_LE(tiling.shared_bytes, gpu.shared_bytes);
  if (tiling.exchange == Exchange::kL2) return expect_sound_grid(tiling, problem, gpu);
  EXPECT_GT(gpu.clusters[tiling.blocks], 0);
  EXPECT_EQ(tiling.copies, ceil_div(tiling.tiles, tiling.tiles_at_once));
  EXPECT_TRUE(size_of(problem.dtype) == 2 || problem.tf32);
}

TEST(DenseTiling, CoversTheWorkAndFitsTheGpu) {
  for (const GpuLimits& gpu : kGpus) {
    for (const DenseCell cell : kCells) {
      for (int variant = 0; variant < 12; ++variant) {
        DenseProblem problem{.layout = layout_of(cell),
                             .dtype = variant % 3 == 0 ? DType::kBFloat16 : DType::kFloat32,
                             .backward = variant % 2 == 1,
                             .tf32 = variant % 3 == 2,
                             .directions = 1 + variant / 6};
        const int64_t products = problem.layout.products > 1 ? 4 : 1;
        const int64_t sure_bytes = (gpu.multiprocessors >= 64 ? 4096 : 1536) / products / problem.directions;
        for (const int64_t sequences : {1, 7, 9, 100, 70000}) {
          for (problem.sequences = sequences, problem.units = 1; problem.units <= 4200; problem.units += 7) {
            const std::vector<DenseTiling> tilings = dense_tilings(problem, gpu);
            ASSERT_TRUE(!tilings.empty() || problem.units * size_of(problem.dtype) > sure_bytes)
                << sequences << " x " << problem.units << " of cell " << static_cast<int>(cell) << ", variant "
                << variant << " on " << gpu.multiprocessors;
            for (const DenseTiling& tiling : tilings) expect_sound(tiling, problem, gpu);
          }
        }
      }
    }
  }
}

TEST(DenseTiling, HasNoneForWhatTheChipCannotHold) {
  const auto fits = [](DType dtype, int64_t units, const GpuLimits& gpu) {
    return quickest_tiling({.layout = layout_of(DenseCell::kE63), .dtype = dtype, .sequences = 1, .units = units}, gpu);
  };
  EXPECT_FALSE(fits(DType::kBFloat16, 4097, kH100));
  EXPECT_FALSE(fits(DType::kFloat32, 2049, kH100));
  EXPECT_FALSE(fits(DType::kFloat64, 8, kH100));
  EXPECT_FALSE(fits(DType::kBFloat16, 1536, kRtx3060));
}

void note_grid_choices(DenseProblem problem, std::set<const GridShape*>& chosen) {
  for (const GpuLimits& gpu : {kH100, kA100}) {
    for (problem.sequences = 1; problem.sequences <= 600; ++problem.sequences) {
      for (problem.units = 128; problem.units <= 4096; problem.units += 128) {
        const auto tiling = quickest_tiling(problem, gpu);
        if (tiling && tiling->exchange == Exchange::kL2)
          chosen.insert(&grid_shapes(problem.layout, problem.backward)[tiling->shape]);
      }
    }
  }
}

// A shape that no GPU would choose only costs time to compile.
TEST(DenseTiling, EveryGridShapeIsTheBestSomewhere) {
  std::set<const GridShape*> chosen;
  for (const DenseCell cell : kCells) {
    for (const bool backward : {false, true}) {
      for (const DType dtype : {DType::kBFloat16, DType::kFloat32})
        note_grid_choices({.layout = layout_of(cell), .dtype = dtype, .backward = backward}, chosen);
    }
  }
  for (const auto table : std::initializer_list<std::span<const GridShape>>{kSquareShapes, kTallShapes, kWideShapes}) {
    for (size_t i = 0; i < table.size(); ++i) EXPECT_TRUE(chosen.contains(&table[i])) << i << " of " << table.size();
  }
}

// The plan only asks whether a view is present.
ScanPlan plan_columns(int64_t columns, int64_t steps, bool parallel, const GpuLimits& gpu) {
  Scan job;
  job.batch.steps = steps;
  job.batch.sequences = columns;
  job.channels = ScanPlan::kColumnChannels;
  job.inputs[0].data = job.inputs[1].data = &job;
  return plan_scan(job, parallel, gpu);
}

TEST(ScanPlan, OnlyTheParallelScanDividesTime) {
  constexpr int64_t kSteps = 1 << 20;
  for (const GpuLimits& gpu : kGpus) {
    const ScanPlan sequential = plan_columns(1, kSteps, /*parallel=*/false, gpu),
                   parallel = plan_columns(1, kSteps, true, gpu);
    EXPECT_EQ(sequential.warps_per_column * sequential.blocks_per_column, 1);
    EXPECT_GE(parallel.blocks_per_column, gpu.multiprocessors * 9 / 10);
    EXPECT_LE(parallel.blocks_per_column, gpu.multiprocessors);
  }
}

TEST(ScanPlan, BlocksThatRelayAreAllOnTheGpuAtOnce) {
  for (const GpuLimits& gpu : kGpus) {
    int looking_back = 0;
    for (int64_t columns = 1; columns <= gpu.multiprocessors; ++columns) {
      const ScanPlan plan = plan_columns(columns, 65536, /*parallel=*/true, gpu);
      if (!plan.looks_back) continue;
      ++looking_back;
      EXPECT_LE(columns * plan.blocks_per_column, gpu.multiprocessors);
      EXPECT_LE(plan.blocks_per_column, ScanPlan::kMostLookBackBlocks);
      EXPECT_LT(plan.warps_per_column, most_scan_warps(sizeof(float)));
    }
    EXPECT_GT(looking_back, 0);
  }
}

TEST(ScanPlan, LeavesMultiprocessorsIdleRatherThanGiveABlockUnderFourRounds) {
  constexpr int64_t kSteps = 65536;
  const ScanPlan plan = plan_columns(1, kSteps, /*parallel=*/true, kH100);
  EXPECT_LT(plan.blocks_per_column, kH100.multiprocessors);
  EXPECT_EQ(4 * plan.warps_per_column * plan.blocks_per_column * kScanChunk, kSteps);
}

TEST(GpuLimits, ImitatingAnotherGpuGivesNothingThatEitherLacks) {
  GpuLimits limits = kH100;
  ASSERT_EQ(imitate_gpu("rtx4090", limits).error, nullptr);
  ASSERT_EQ(imitate_gpu("a100", limits).error, nullptr);
  EXPECT_EQ(limits.multiprocessors, kA100.multiprocessors);
  EXPECT_EQ(limits.shared_bytes, kRtx4090.shared_bytes);
  EXPECT_FALSE(limits.starts_early);
  EXPECT_EQ(limits.clusters[1], 0);
  EXPECT_STREQ(imitate_gpu("t4", limits).error, "ELMAN_GPU must be a100, rtx4090 or rtx3060");
}

}  // namespace
}  // namespace elman::kernels
