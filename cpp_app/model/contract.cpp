#include "model/contract.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <vector>

#include "files/mix.h"

namespace elman::detail {
namespace {

constexpr int64_t kStreams = 2;
constexpr int64_t kSteps = 48;
constexpr int64_t kFarSteps = 22 * kSteps;
constexpr int64_t kCut = 13;  // a prime, so that it falls inside any block of steps

// What a difference may be, as a share of what another input changes.
struct Tolerance {
  double same_shapes;   // between calls that run the same kernels
  double other_shapes;  // between pieces and the whole
};

// Tokens are 0 and 1, which every embedding has. Features are positive, as a time step must be.
at::Tensor random_input(const Network& network, uint64_t seed) {
  const ModelInfo& info = network.info();
  const bool tokens = info.input == InputKind::kTokens;
  std::vector<float> values(kStreams * kSteps * (tokens ? 1 : info.features));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = tokens ? static_cast<float>((mix(i) + seed) % std::min<uint64_t>(info.vocab_size, 2))
                       : static_cast<float>(mix(seed, i) % 900 + 100) / 1000;
  }
  return tokens ? network.upload(values, {kStreams, kSteps}).to(at::kLong)
                : network.upload(values, {kStreams, kSteps, info.features}).clone();
}

// Runs `work`, and returns why the module threw, if it did.
template <class Work>
std::string failure_of(Work work) {
  try {
    work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      throw;
    }
    return cat("it throws: ", cause_of(error));
  }
  return "";
}

class Trials {
 public:
  Trials(const Network& network, bool quantized)
      : network_(network), x_(random_input(network, 0)), other_(random_input(network, 1)), y_(outputs(x_)) {
    const bool narrow = network.info().dtype != "float32";
    if (narrow || quantized) {
      tolerance_ = {quantized ? 0.15 : 1e-2, 0.15};
    } else {
      tolerance_ = network.device().is_cpu() ? Tolerance{1e-4, 1e-3} : Tolerance{2e-3, 2e-2};  // TF32
    }
    spread_ = peak(outputs(other_).sub(y_));
    rounding_ = peak(y_) * (narrow ? 0x1p-6 : 0x1p-20);
  }

  [[nodiscard]] bool repeats_itself() const { return agree(outputs(x_), y_, tolerance_.same_shapes); }

  [[nodiscard]] bool changes(const std::function<std::string()>& attributes) const {
    const std::string before = attributes();
    static_cast<void>(outputs(other_));
    return attributes() != before;
  }

  [[nodiscard]] bool streams_are_independent() const {
    const auto unaffected = [&](int64_t stream) {
      const at::Tensor x = other_.clone();
      x[stream].copy_(x_[stream]);
      return agree(outputs(x)[stream], y_[stream], tolerance_.same_shapes);
    };
    return unaffected(0) && unaffected(1);
  }

  [[nodiscard]] bool zeros_are_fresh() const {
    return agree(comparable(network_.forward(x_.clone(), {}, {}).y), y_, tolerance_.other_shapes);
  }

  [[nodiscard]] bool is_causal() const {
    const at::Tensor y = outputs(at::cat({x_.slice(1, 0, kCut), other_.slice(1, kCut)}, 1));
    return agree(y.slice(1, 0, kCut), y_.slice(1, 0, kCut), tolerance_.same_shapes);
  }

  // A module may see one distant step and no near one. If it cannot take so long a sequence, it cannot see that far.
  [[nodiscard]] bool ignores_the_distant_future() const {
    at::Tensor y;
    const at::Tensor x = at::cat(std::vector(kFarSteps / kSteps + 1, x_), 1);
    return !failure_of([&] { y = outputs(x); }).empty() || agree(y.slice(1, 0, kSteps), y_, tolerance_.other_shapes);
  }

  // The streams swap rows for the middle piece, as they may between two calls of Streams::advance.
  [[nodiscard]] bool pieces_equal_the_whole() const {
    const Network::Result first = call(x_.slice(1, 0, 1), fresh());
    const Network::Result middle = call(x_.slice(1, 1, kCut).flip(0), first.state.flip(0));
    const Network::Result last = call(x_.slice(1, kCut), middle.state.flip(0));
    return agree(at::cat({first.y, middle.y.flip(0), last.y}, 1), y_, tolerance_.other_shapes);
  }

  [[nodiscard]] bool state_stops_at_lengths() const {
    const at::Tensor state = call(x_, fresh(), at::full({kStreams}, kCut, network_.floats().dtype(at::kLong))).state;
    return agree(call(x_.slice(1, kCut), state).y, y_.slice(1, kCut), tolerance_.other_shapes);
  }

 private:
  static double peak(const at::Tensor& values) { return values.abs().max().item<double>(); }
  static at::Tensor comparable(const at::Tensor& y) { return y.to(at::kFloat).nan_to_num(0, 0, 0); }

  [[nodiscard]] at::Tensor fresh() const {
    return at::zeros({kStreams, network_.info().state_size}, network_.floats());
  }

  // It passes a copy, since a module may write to its input.
  [[nodiscard]] Network::Result call(const at::Tensor& x, const at::Tensor& state,
                                     const at::Tensor& lengths = {}) const {
    const Network::Result result = network_.forward(x.clone(at::MemoryFormat::Contiguous), state, lengths);
    return {comparable(result.y), result.state};
  }

  [[nodiscard]] at::Tensor outputs(const at::Tensor& x) const { return call(x, fresh()).y; }

  [[nodiscard]] bool agree(const at::Tensor& a, const at::Tensor& b, double tolerance) const {
    return a.sizes() == b.sizes() && peak(a.sub(b)) <= tolerance * spread_ + rounding_;
  }

  const Network& network_;
  at::Tensor x_;
  at::Tensor other_;
  at::Tensor y_;  // of x_, in one call
  Tolerance tolerance_ = {};
  double spread_ = 0;
  double rounding_ = 0;
};

void try_pieces(const Network& network, const Trials& trials, Behaviour& behaviour) {
  std::string& why = behaviour.why_not_streamable;
  const std::string failure = failure_of([&] {
    if (!trials.is_causal() || !trials.ignores_the_distant_future()) {
      why = "it looks ahead";
    } else if (!trials.pieces_equal_the_whole()) {
      why = "its state does not carry each stream from one piece of a sequence to the next";
    }
  });
  if (!failure.empty()) {
    why = "on a short piece of a sequence " + failure;
  }
  if (why.empty() && network.takes_lengths()) {
    behaviour.honours_lengths = false;
    failure_of([&] { behaviour.honours_lengths = trials.state_stops_at_lengths(); });
  }
}

}  // namespace

Behaviour try_contract(const Network& network, bool quantized, const std::function<std::string()>& attributes) {
  Behaviour behaviour;
  const std::string failure = failure_of([&] {
    const Trials trials(network, quantized);
    if (!trials.repeats_itself()) {
      if (trials.changes(attributes)) {
        fail(network.path(), "the module keeps state in its attributes, where sequences would mix; pass all of it ",
             "through `state`");
      }
      behaviour.is_random = true;
      behaviour.why_not_checked = "its outputs are random";
      return;
    }
    if (!trials.streams_are_independent()) {
      fail(network.path(), "the module mixes streams: one row of x changes the outputs of another. The batch must be ",
           "the first axis");
    }
    if (!trials.zeros_are_fresh()) {
      fail(network.path(), "the module gives other outputs for a state of zeros than for None; both must mean a ",
           "fresh start");
    }
    try_pieces(network, trials, behaviour);
  });
  if (!failure.empty()) {
    behaviour.why_not_checked = cat("on ", kSteps, " random steps ", failure);
  }
  return behaviour;
}

}  // namespace elman::detail
