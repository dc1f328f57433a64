#include "model/native_step.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/description.h"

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
  const at::Tensor x = at::rand({kTrialStreams, 1, info.features}, random, at::dtype(at::kFloat));
  return step < kTrialSteps / 2 || info.timed ? x.mul(0.9).add(0.1) : x.mul(2).sub(1);
}

// A difference may be a share of what another input changes, plus the rounding of the values themselves.
void check_close(const char* what, const at::Tensor& ours, const at::Tensor& theirs, bool is_narrow) {
  const at::Tensor expected = theirs.to(ours.options()).reshape(ours.sizes()), finite = expected.nan_to_num(0, 0, 0);
  const auto peak = [](const at::Tensor& values) { return values.abs().max().item<double>(); };
  const double tolerance = peak(finite.sub(finite.roll(1, 0))) * (is_narrow ? 0.15 : 1e-3) +
                           peak(finite) * (is_narrow ? 0x1p-5 : 0x1p-18) + std::numeric_limits<float>::min();
  if (!ours.allclose(expected, 0, tolerance, /*equal_nan=*/true)) {
    throw native::Unsupported(cat("its native step would give other ", what, " than its code does"));
  }
}

// The outputs for x, both on the host. It replaces the states, which are on the model's device.
using TrialStep = std::function<at::Tensor(const at::Tensor& x, const at::Tensor& states)>;

// Both take each step from the same state, so that a sensitive model does not amplify their rounding.
void compare(const Network& network, at::ScalarType type, const TrialStep& step) {
  const ModelInfo& info = network.info();
  const at::Generator random = at::detail::createCPUGenerator(0);
  at::Tensor state = at::zeros({kTrialStreams, info.state_size}, network.floats());
  for (int64_t time = 0; time < kTrialSteps; ++time) {
    const at::Tensor x = random_step(network, time, random), next = state.clone(at::MemoryFormat::Contiguous);
    const at::Tensor y = step(x, next);
    const Network::Result expected = network.forward(x.to(network.device()), state, {});
    check_close("outputs", y, expected.y, type != at::kFloat);
    check_close("states", next, expected.state, type != at::kFloat);
    state = expected.state;
  }
}

template <class T>
std::span<const T> values_if_of_type(const at::Tensor& tensor) {
  return tensor.dtype().Match<T>() ? std::span(tensor.const_data_ptr<T>(), tensor.numel()) : std::span<const T>();
}

void check_tokens_fit(const ModelInfo& info) {
  if (info.vocab_size > int64_t{1} << std::numeric_limits<float>::digits) {
    throw native::Unsupported("its tokens do not fit a float32");
  }
}

}  // namespace

std::shared_ptr<const native::Step> checked_cpu_step(const Network& network) {
  const c10::InferenceMode inference;
  const ModelInfo& info = network.info();
  check_tokens_fit(info);
  const auto forward = [&](const at::Tensor& x, const at::Tensor& state) {
    const Network::Result result = network.forward(x, state, {});
    if (result.y.numel() != info.outputs || result.state.numel() != info.state_size) {
      throw native::Unsupported("the results of its single step have the wrong size");
    }
    return std::pair(result.y, result.state);
  };
  std::shared_ptr<const native::Step> step = native::record(
      forward, network.example_input(1, 1), at::zeros({1, info.state_size}, network.floats()), scalar_type(info.dtype));
  compare(network, scalar_type(info.dtype), [&](const at::Tensor& x, const at::Tensor& states) {
    const at::Tensor inputs = x.to(at::kFloat);
    at::Tensor y = at::empty({kTrialStreams, info.outputs}, network.floats());
    std::vector<native::Lane> lanes(kTrialStreams);
    for (int64_t i = 0; i < kTrialStreams; ++i) {
      lanes[i] = {inputs[i].const_data_ptr<float>(), y[i].data_ptr<float>(), states[i].data_ptr<float>()};
    }
    step->run(lanes);
    return y;
  });
  return step;
}

std::shared_ptr<const native::GpuStep> checked_gpu_step(const Network& network, const native::StockModel& model,
                                                        at::ScalarType type) {
  const c10::InferenceMode inference;
  const c10::DeviceGuard on_device(network.device());
  const at::NoTF32Guard exact;
  check_tokens_fit(network.info());
  std::shared_ptr<const native::GpuStep> step = native::make_gpu_step(model, type);
  compare(network, type, [&](const at::Tensor& x, const at::Tensor& states) {
    constexpr std::array<int64_t, kTrialStreams> kRows = {0, 1, 2};
    const std::unique_ptr<native::GpuStepper> stepper = step->stepper(states);
    const std::span y = stepper->launch(kRows, values_if_of_type<int64_t>(x), values_if_of_type<float>(x)).y;
    network.wait();
    at::Tensor copy = at::empty({kTrialStreams, model.outputs}, at::kFloat);
    std::ranges::copy(y, copy.mutable_data_ptr<float>());
    return copy;
  });
  return step;
}

void explain_failures(const std::function<void()>& make) {
  try {
    make();
  } catch (const native::Unsupported&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      throw native::Unsupported("there is no memory for a second copy of its weights");
    }
    throw native::Unsupported("making its native step fails: " + cause_of(error));
  }
}

native::StockModel stock_model(const ModelInfo& info) {
  const auto arguments = nlohmann::json::parse(stock_architecture(info));
  // Python takes a number as a truth value too.
  const auto is_set = [&](const char* name, bool otherwise) {
    const nlohmann::json value = arguments.value(name, nlohmann::json(otherwise));
    return value == true || (value.is_number() && value != 0);
  };
  return {.cell = arguments.at("cell"),
          .self_gate = is_set("self_gate", true),
          .positive = is_set("positive", false),
          .features = info.features,
          .outputs = info.outputs,
          .state_size = info.state_size,
          .timed = info.timed,
          .regression = info.task == Task::kRegression,
          .residual = is_set("residual", false)};
}

}  // namespace elman::detail
