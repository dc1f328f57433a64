#include "model/native_step.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <cmath>

namespace elman::detail {
namespace {

constexpr int64_t kTrialStreams = 3;
constexpr int64_t kTrialSteps = 6;

// The first steps' features are positive, for a model that takes no others. A time step always is.
at::Tensor random_step(const Network& network, int64_t step, const at::Generator& random) {
  const ModelInfo& info = network.info();
  if (info.input == InputKind::kTokens) {
    // A user's module may have fewer tokens than outputs.
    const int64_t tokens = info.metadata.empty() ? std::min<int64_t>(info.vocab_size, 2) : info.vocab_size;
    return at::randint(tokens, {kTrialStreams, 1}, random, at::dtype(at::kLong));
  }
  const at::Tensor x = at::rand({kTrialStreams, 1, info.features}, random, network.floats());
  return step < kTrialSteps / 2 || info.timed ? x.mul(0.9).add(0.1) : x.mul(2).sub(1);
}

// A difference may be a share of what another input changes, plus the rounding of the values themselves.
void check_close(const char* what, const at::Tensor& ours, const at::Tensor& theirs, bool is_narrow) {
  const at::Tensor expected = theirs.to(at::kFloat).reshape(ours.sizes()), finite = expected.nan_to_num(0, 0, 0);
  const auto peak = [](const at::Tensor& values) { return values.abs().max().item<double>(); };
  const double tolerance = peak(finite.sub(finite.roll(1, 0))) * (is_narrow ? 0.15 : 1e-3) +
                           peak(finite) * (is_narrow ? 0x1p-5 : 0x1p-18) + std::numeric_limits<float>::min();
  if (!ours.allclose(expected, 0, tolerance, /*equal_nan=*/true)) {
    throw native::Unsupported(cat("a recording of its step gives other ", what, " than its code does"));
  }
}

// Both take each step from the same state, so that a sensitive model does not amplify their rounding.
void compare(const Network& network, const native::Step& step) {
  const ModelInfo& info = network.info();
  const at::Generator random = at::detail::createCPUGenerator(0);
  at::Tensor state = at::zeros({kTrialStreams, info.state_size}, network.floats());
  for (int64_t time = 0; time < kTrialSteps; ++time) {
    const at::Tensor x = random_step(network, time, random), inputs = x.to(at::kFloat);
    const at::Tensor y = at::empty({kTrialStreams, info.outputs}, network.floats());
    const at::Tensor next = state.clone(at::MemoryFormat::Contiguous);
    std::vector<native::Lane> lanes(kTrialStreams);
    for (int64_t i = 0; i < kTrialStreams; ++i) {
      lanes[i] = {inputs[i].const_data_ptr<float>(), y[i].data_ptr<float>(), next[i].data_ptr<float>()};
    }
    step.run(lanes);
    const Network::Result expected = network.forward(x, state, {});
    check_close("outputs", y, expected.y, info.dtype != "float32");
    check_close("states", next, expected.state, info.dtype != "float32");
    state = expected.state;
  }
}

}  // namespace

std::shared_ptr<const native::Step> checked_native_step(const Network& network) {
  const c10::InferenceMode inference;
  const ModelInfo& info = network.info();
  if (info.vocab_size > int64_t{1} << std::numeric_limits<float>::digits) {
    throw native::Unsupported("its tokens do not fit a float32");
  }
  const auto forward = [&](const at::Tensor& x, const at::Tensor& state) {
    const Network::Result result = network.forward(x, state, {});
    if (result.y.numel() != info.outputs || result.state.numel() != info.state_size) {
      throw native::Unsupported("the results of its single step have the wrong size");
    }
    return std::pair(result.y, result.state);
  };
  try {
    std::shared_ptr<const native::Step> step =
        native::record(forward, network.example_input(1, 1), at::zeros({1, info.state_size}, network.floats()),
                       scalar_type(info.dtype));
    compare(network, *step);
    return step;
  } catch (const native::Unsupported&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      throw native::Unsupported("there is no memory for a second copy of its weights");
    }
    throw native::Unsupported("recording its step fails: " + cause_of(error));
  }
}

}  // namespace elman::detail
