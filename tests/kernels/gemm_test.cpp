#include "projection/gemm.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace elman::kernels {
namespace {

void in_three_ranges(int64_t count, int64_t /*grain*/, const Range& range) {
  for (int i = 0; i < 3; ++i) {
    if (count * i / 3 < count * (i + 1) / 3) range(count * i / 3, count * (i + 1) / 3);
  }
}

enum class Order : std::uint8_t { kByRows, kByColumns, kScattered };

// Its values are small integers, whose products add up exactly in any order.
struct Matrix {
  std::vector<float> values;
  View view;

  Matrix(int64_t rows, int64_t columns, Order order) : values(2 * rows * columns) {
    std::mt19937 random(rows + 3 * columns);
    for (float& value : values) value = static_cast<float>(random() % 9) - 4;
    view = order == Order::kByColumns ? View{values.data(), 0, 1, rows}
                                      : View{values.data(), 0, 2 * columns, order == Order::kByRows ? 1 : 2};
  }
};

// With a gap after each row, which holds -1.
std::vector<float> by_definition(const CpuGemm& job) {
  std::vector<float> out(job.rows * job.pitch, -1);
  for (int64_t i = 0; i < job.rows * job.columns; ++i) {
    const int64_t row = i / job.columns, column = i % job.columns;
    float sum = 0;
    for (int64_t k = 0; k < job.depth; ++k) sum += *job.a.at<float>(0, row, k) * *job.b.at<float>(0, k, column);
    out[row * job.pitch + column] = sum;
  }
  return out;
}

void expect_product(int64_t rows, int64_t columns, int64_t depth, Order of_a, Order of_b) {
  const Matrix a(rows, depth, of_a), b(depth, columns, of_b);
  CpuGemm job{rows, columns, depth, a.view, b.view, nullptr, columns + 3};
  const std::vector<float> expected = by_definition(job);
  for (const Target target : {Target::kPortable, Target::kAvx2, Target::kAvx512}) {
    if (target > cpu_target()) continue;
    std::vector<float> out(expected.size(), -1);
    job.out = out.data();
    ASSERT_EQ(run_on_cpu(job, {.target = target, .parallel_for = in_three_ranges, .gpu = {}}).error, nullptr);
    EXPECT_EQ(out, expected) << rows << " x " << depth << " x " << columns << " on " << static_cast<int>(target);
  }
}

TEST(CpuGemm, EqualsItsDefinitionAcrossEveryEdgeOfATileOrBlock) {
  constexpr int64_t kSizes[][3] = {{1, 1, 1},      {7, 17, 3},     {301, 40, 33}, {13, 1300, 16},
                                   {128, 64, 515}, {410, 401, 19}, {8, 50, 257}};
  for (const auto& [rows, columns, depth] : kSizes) {
    for (const Order of_a : {Order::kByRows, Order::kByColumns, Order::kScattered}) {
      for (const Order of_b : {Order::kByRows, Order::kByColumns, Order::kScattered}) {
        expect_product(rows, columns, depth, of_a, of_b);
      }
    }
  }
}

}  // namespace
}  // namespace elman::kernels
