// Composing the scan's aggregates, as the GPU does over long runs of chunks.
#include "scan/affine_map.h"

#include <gtest/gtest.h>

#include <cmath>

namespace elman::kernels {
namespace {

using V = PackOf<float>;
using Map = AffineMap<V, true>;

// 1 - leak is rounded by a fiftieth of the leak, and the same way at every step.
TEST(AffineMap, ALongRunOfConstantGatesDecaysAccurately) {
  constexpr float kLeak = 1.4e-6F;
  constexpr int kChunkSteps = 16, kRunChunks = 1000, kRuns = 50;
  Map chunk, run, all;
  for (int i = 0; i < kChunkSteps; ++i) chunk.multiply({1 - kLeak, kLeak});
  for (int i = 0; i < kRunChunks; ++i) run = chunk.then(run);
  for (int i = 0; i < kRuns; ++i) all = all.then(run);
  EXPECT_NEAR(all.apply(1).lanes[0], std::pow(1 - double{kLeak}, kChunkSteps * kRunChunks * kRuns), 1e-5);
}

}  // namespace
}  // namespace elman::kernels
