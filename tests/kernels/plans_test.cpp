// How work is divided for GPUs of several sizes. None of this needs a GPU.
#include <gtest/gtest.h>

#include <set>

#include "gpus.h"
#include "nonlinear_delta/jobs.h"
#include "scan/jobs.h"

namespace elman::kernels {
namespace {

void expect_sound(const DeltaTiling& tiling, DType dtype, int64_t sequences, int64_t channels, const GpuLimits& gpu) {
  const DeltaTiling::Shape shape = DeltaTiling::kShapes[tiling.shape];
  const int64_t columns = tiling.message_pieces * DeltaTiling::kPieceBytes / size_of(dtype);
  EXPECT_GE(columns, channels);
  EXPECT_EQ(tiling.group_blocks, ceil_div(columns, int64_t{shape.bands} * DeltaTiling::kBandRows));
  EXPECT_LE(shape.pieces, tiling.message_pieces);
  EXPECT_GE(shape.pieces * DeltaTiling::kBlockWarps, tiling.message_pieces);

  EXPECT_GE(tiling.tiles * tiling.tile_sequences, sequences);
  EXPECT_LE(tiling.tile_sequences, DeltaTiling::kMostSequences);
  EXPECT_EQ(tiling.tiles % tiling.tiles_at_once, 0);
  EXPECT_EQ(tiling.tiles_at_once > 1, shape.rotates);
  EXPECT_LE(tiling.tiles_at_once, DeltaTiling::kMostTilesAtOnce);
  EXPECT_LE(tiling.group_blocks * tiling.groups, gpu.multiprocessors);
  EXPECT_LE(shape.shared_bytes(size_of(dtype)), gpu.shared_bytes);
}

TEST(DeltaTiling, CoversTheWorkAndFitsTheGpu) {
  for (const GpuLimits& gpu : kGpus) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
      for (const int64_t sequences : {1, 7, 9, 100, 70000}) {
        for (int64_t channels = 1; channels <= 4200; channels += 7) {
          const auto tiling = tile_delta(dtype, sequences, channels, gpu);
          const bool must_fit = channels * size_of(dtype) <= (gpu.multiprocessors >= 64 ? 4096 : 2048);
          ASSERT_TRUE(tiling || !must_fit) << sequences << " x " << channels << " on " << gpu.multiprocessors;
          if (tiling) expect_sound(*tiling, dtype, sequences, channels, gpu);
        }
      }
    }
  }
}

TEST(DeltaTiling, HasNoneForWhatTheChipCannotHold) {
  EXPECT_FALSE(tile_delta(DType::kBFloat16, 1, 4097, kH100));
  EXPECT_FALSE(tile_delta(DType::kFloat32, 1, 2049, kH100));
  EXPECT_FALSE(tile_delta(DType::kFloat64, 1, 8, kH100));
  EXPECT_FALSE(tile_delta(DType::kBFloat16, 1, 1536, kRtx3060));
}

TEST(DeltaTiling, EveryShapeIsTheBestSomewhere) {
  std::set<int> chosen;
  for (int64_t sequences = 1; sequences <= 600; ++sequences) {
    for (int64_t channels = 128; channels <= 4096; channels += 128) {
      if (const auto tiling = tile_delta(DType::kBFloat16, sequences, channels, kH100)) chosen.insert(tiling->shape);
    }
  }
  EXPECT_EQ(chosen.size(), std::size(DeltaTiling::kShapes));
}

// The plan only asks whether a view is present.
ScanPlan plan_columns(int64_t columns, int64_t steps, bool parallel, const GpuLimits& gpu) {
  Scan job;
  job.walk.steps = steps;
  job.walk.sequences = columns;
  job.channels = ScanPlan::kColumnChannels;
  job.inputs[0].data = job.inputs[1].data = &job;
  return plan_scan(job, parallel, gpu);
}

TEST(ScanPlan, OnlyTheParallelScanDividesTime) {
  constexpr int64_t kSteps = 1 << 20;
  for (const GpuLimits& gpu : kGpus) {
    const ScanPlan sequential = plan_columns(1, kSteps, /*parallel=*/false, gpu),
                   parallel = plan_columns(1, kSteps, true, gpu);
    EXPECT_EQ(sequential.slices * sequential.segments, 1);
    EXPECT_GE(parallel.segments, gpu.multiprocessors * 9 / 10);
    EXPECT_LE(parallel.segments, gpu.multiprocessors);
  }
}

TEST(ScanPlan, BlocksThatRelayAreAllOnTheGpuAtOnce) {
  for (const GpuLimits& gpu : kGpus) {
    int relayed = 0;
    for (int64_t columns = 1; columns <= gpu.multiprocessors; ++columns) {
      const ScanPlan plan = plan_columns(columns, 65536, /*parallel=*/true, gpu);
      if (!plan.relays) continue;
      ++relayed;
      EXPECT_LE(columns * plan.segments, gpu.multiprocessors);
      EXPECT_LE(plan.segments, ScanPlan::kMostRelaySegments);
      EXPECT_LT(plan.slices, most_scan_warps(sizeof(float)));
    }
    EXPECT_GT(relayed, 0);
  }
}

TEST(ScanPlan, LeavesMultiprocessorsIdleRatherThanGiveABlockUnderFourRounds) {
  constexpr int64_t kSteps = 65536;
  const ScanPlan plan = plan_columns(1, kSteps, /*parallel=*/true, kH100);
  EXPECT_LT(plan.segments, kH100.multiprocessors);
  EXPECT_EQ(4 * plan.slices * plan.segments * kScanChunk, kSteps);
}

}  // namespace
}  // namespace elman::kernels
