// The small jobs of a native step. They stay on the caller's thread.
#include <cmath>

#include "cells/activations.h"
#include "common/strip.h"
#include "native/jobs.h"

namespace elman::kernels {
namespace {

using V = Pack<float>;
constexpr int kWidth = V::kWidth;

// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself
ELMAN_DEVICE V maximum(V a, V b) { return V::of(((a.lanes > b.lanes) | (a.lanes != a.lanes)) ? a.lanes : b.lanes); }
ELMAN_DEVICE V minimum(V a, V b) { return V::of(((a.lanes < b.lanes) | (a.lanes != a.lanes)) ? a.lanes : b.lanes); }
// NOLINTEND(misc-redundant-expression)

ELMAN_DEVICE V truth(V::Integers mask) { return V::of(mask != 0 ? V(1).lanes : V(0).lanes); }

ELMAN_DEVICE V square_root(V x) {
  for (int i = 0; i < kWidth; ++i) x.lanes[i] = __builtin_sqrtf(x.lanes[i]);
  return x;
}

// Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
ELMAN_DEVICE V error_function(V x) {
  const V t = reciprocal(abs(x) * 0.3275911F + 1);
  const V series = t * (t * (t * (t * (t * 1.061405429F - 1.453152027F) + 1.421413741F) - 0.284496736F) + 0.254829592F);
  const V magnitude = 1 - series * exp_of_negative(-(x * x));
  return if_negative(x, -magnitude, magnitude);
}

// One row of an operand, pack by pack.
class Reader {
 public:
  ELMAN_DEVICE Reader(const View& view, int64_t row)
      : first_(view.at<float>(0, row, 0)), repeated_(*first_), repeats_(view.channel_stride == 0) {}

  ELMAN_DEVICE V operator[](int64_t channel) const {
    return repeats_ ? repeated_ : widen<V>(read_whole<kWidth>(first_ + channel));
  }

 private:
  const float* first_;
  V repeated_;
  bool repeats_;
};

template <int... kOperands, class Function>
Status apply(const Pointwise& job, const Function& function) {
  for (int64_t row = 0, width = job.width; row < job.rows; ++row) {
    const Reader readers[] = {{job.operands[kOperands], row}...};
    auto* const to = job.result.at<float>(0, row, 0);
    for (int64_t i = 0; i < width; i += kWidth) write_whole(to + i, narrow<float>(function(readers[kOperands][i]...)));
  }
  return {};
}

template <class Combine>
Status reduce(const Reduction& job, float nothing, const Combine& combine) {
  V places;
  for (int i = 0; i < kWidth; ++i) places.lanes[i] = static_cast<float>(i);
  for (int64_t row = 0; row < job.rows; ++row) {
    const Reader values(job.values, row);
    V total = nothing;
    int64_t i = 0;
    for (; i + kWidth <= job.width; i += kWidth) total = combine(total, values[i]);
    if (i < job.width) total = combine(total, if_below(places, job.width - i, values[i], nothing));
    float result = sum(total);
    for (int lane = 0; job.maximum && lane < kWidth; ++lane) {
      result = lane == 0 ? total.lanes[0] : maximum(result, total.lanes[lane]).lanes[0];
    }
    *job.result.at<float>(0, row, 0) = result;
  }
  return {};
}

}  // namespace

template <>
Status execute<kTarget>(const Pointwise& job, const Context& /*context*/) {
  switch (job.formula) {
    case Formula::kAdd:
      return apply<0, 1>(job, [](V a, V b) { return a + b; });
    case Formula::kSubtract:
      return apply<0, 1>(job, [](V a, V b) { return a - b; });
    case Formula::kMultiply:
      return apply<0, 1>(job, [](V a, V b) { return a * b; });
    case Formula::kDivide:
      return apply<0, 1>(job, [](V a, V b) { return V::of(a.lanes / b.lanes); });
    case Formula::kMultiplyAdd:
      return apply<0, 1, 2>(job, [](V a, V b, V c) { return a * b + c; });
    case Formula::kMaximum:
      return apply<0, 1>(job, [](V a, V b) { return maximum(a, b); });
    case Formula::kMinimum:
      return apply<0, 1>(job, [](V a, V b) { return minimum(a, b); });
    case Formula::kLess:
      return apply<0, 1>(job, [](V a, V b) { return truth(a.lanes < b.lanes); });
    case Formula::kEqual:
      return apply<0, 1>(job, [](V a, V b) { return truth(a.lanes == b.lanes); });
    case Formula::kSelect:
      return apply<0, 1, 2>(job, [](V a, V b, V c) { return if_zero(a, c, b); });
    case Formula::kAbs:
      return apply<0>(job, [](V a) { return abs(a); });
    case Formula::kSqrt:
      return apply<0>(job, [](V a) { return square_root(a); });
    case Formula::kSigmoid:
      return apply<0>(job, [](V a) { return sigmoid_gate(a).keep; });
    case Formula::kSilu:
      return apply<0>(job, [](V a) { return a * sigmoid_gate(a).keep; });
    case Formula::kTanh:
      return apply<0>(job, [](V a) { return tanh(a); });
    case Formula::kErf:
      return apply<0>(job, [](V a) { return error_function(a); });
  }
  return {"there is no such formula"};
}

template <>
Status execute<kTarget>(const Reduction& job, const Context& /*context*/) {
  return job.maximum ? reduce(job, -INFINITY, [](V a, V b) { return maximum(a, b); })
                     : reduce(job, 0, [](V a, V b) { return a + b; });
}

}  // namespace elman::kernels
