// The extras' C++ interface. Their values are tested from Python.
#include <ATen/ops/full.h>
#include <elman/catalogue.h>
#include <elman/quantity.h>
#include <gtest/gtest.h>

namespace elman {
namespace {

at::Tensor pair_of(double value) { return at::full({2}, value, at::kDouble); }

TEST(Quantity, ConvertsChecksAndDifferentiates) {
  const Quantity far{pair_of(1).requires_grad_(), Unit("km")}, near{pair_of(500), Unit("m")};
  const Quantity time{pair_of(30), Unit("min")};
  const Quantity speed = ((far + near) / time).to(Unit("km/h"));
  EXPECT_TRUE(speed.value.equal(pair_of(3)));
  speed.value.sum().backward();
  EXPECT_TRUE(far.value.grad().equal(pair_of(2)));

  EXPECT_EQ(pow(dot(near, near), 0.5).unit, Unit("m"));
  EXPECT_EQ(Unit("kN").text(), "1000 m*kg/s^2");
  EXPECT_THROW(far - time, DimensionError);
  EXPECT_THROW(static_cast<void>(Unit("parsec")), UnitError);
}

TEST(Catalogue, CallsByNameWithDefaults) {
  EXPECT_EQ(catalogue::operators().size(), 84);
  EXPECT_EQ(catalogue::call("reduce_consciousness_count", {pair_of(20)})[0].item<int64_t>(), 0);
  EXPECT_EQ(catalogue::call("reduce_consciousness_count", {pair_of(20), 10})[0].item<int64_t>(), 2);
  EXPECT_TRUE(catalogue::call("backward_mul", {pair_of(2), pair_of(3), pair_of(5)}).at(1).equal(pair_of(6)));
  EXPECT_THROW(catalogue::call("backward_mul", {pair_of(2)}), c10::Error);
  EXPECT_THROW(catalogue::call("e63", {}), c10::Error);
}

}  // namespace
}  // namespace elman
