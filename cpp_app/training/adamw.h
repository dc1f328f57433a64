// AdamW with clipping, on ATen's fused kernel. It decides on the device whether to skip a step, so nothing waits.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <vector>

#include "model/script_network.h"

namespace elman::detail {

// Together these find the rows that are not all finite, in half the launches that isfinite() and all() take.
inline at::Tensor peak_of(const at::Tensor& rows) { return at::linalg_vector_norm(rows, INFINITY, -1); }
inline at::Tensor overflowed(const at::Tensor& peaks) { return peaks.lt(INFINITY).logical_not(); }

class AdamW {
 public:
  struct Outcome {
    at::Tensor grad_norm;
    at::Tensor skipped;  // 1 or 0, as a float
  };

  // float16 gradients underflow unless the loss is scaled up; the scale then adapts to stay just below overflow.
  AdamW(const at::TensorOptions& floats, double weight_decay, double clip, bool scale_loss)
      : weight_decay_(weight_decay),
        clip_(clip),
        scale_loss_(scale_loss),
        steps_(at::zeros({}, floats)),
        loss_scale_(at::full({}, scale_loss ? kFirstLossScale : 1, floats)),
        steps_at_scale_(at::zeros({}, floats.dtype(at::kInt))) {}

  void add(const NamedTensor& weight, bool decays) {
    slots_.push_back(
        {weight.name, weight.tensor, at::zeros_like(weight.tensor), at::zeros_like(weight.tensor), decays});
  }

  // Multiply the loss by this before the backward pass.
  [[nodiscard]] const at::Tensor& loss_scale() const { return loss_scale_; }

  // Uses up the gradients. Nothing changes unless they are finite, and the `watched` vectors too.
  // Call it with gradients disabled.
  Outcome step(double learning_rate, std::vector<at::Tensor> watched) {
    Group decaying;
    Group constant;
    std::vector<at::Tensor> grads;
    for (const Slot& slot : slots_) {
      if (slot.weight.grad().defined()) {
        grads.push_back(slot.weight.grad().is_sparse() ? slot.weight.grad().to_dense() : slot.weight.grad());
        (slot.decays ? decaying : constant).add(slot, grads.back());
        slot.weight.mutable_grad().reset();
      }
    }
    const at::Tensor scaled_norm = at::stack(at::_foreach_norm(grads)).norm();
    const at::Tensor norm = scaled_norm.div(loss_scale_);
    watched.push_back(norm.unsqueeze(0));
    const at::Tensor applied = peak_of(at::cat(watched)).lt(INFINITY).to(at::kFloat);
    const at::Tensor skipped = at::rsub(applied, 1);
    // The kernel divides the gradients by this as it reads them, which clips and unscales in the same pass.
    const at::Tensor divisor = clip_ > 0 ? scaled_norm.div(clip_).maximum(loss_scale_) : loss_scale_;

    steps_.add_(applied);
    for (const Group* group : {&decaying, &constant}) {
      if (!group->weights.empty()) {
        at::_fused_adamw_(group->weights, group->grads, group->means, group->squares, {},
                          std::vector(group->weights.size(), steps_), learning_rate, kBeta1, kBeta2,
                          group == &decaying ? weight_decay_ : 0, kEpsilon, /*amsgrad=*/false, /*maximize=*/false,
                          divisor, skipped);
      }
    }
    if (scale_loss_) {
      at::_amp_update_scale_(loss_scale_, steps_at_scale_, skipped, 2, 0.5, kStepsToDoubleScale);
    }
    return {norm, skipped};
  }

  // What a checkpoint must hold, beside the weights.
  [[nodiscard]] std::vector<NamedTensor> state() const {
    std::vector<NamedTensor> tensors = {
        {"steps", steps_}, {"loss_scale", loss_scale_}, {"steps_at_scale", steps_at_scale_}};
    for (const Slot& slot : slots_) {
      tensors.insert(tensors.end(), {{"mean." + slot.name, slot.mean}, {"square." + slot.name, slot.square}});
    }
    return tensors;
  }

 private:
  static constexpr double kBeta1 = 0.9;
  static constexpr double kBeta2 = 0.99;
  static constexpr double kEpsilon = 1e-8;
  static constexpr double kFirstLossScale = 4096;
  static constexpr int64_t kStepsToDoubleScale = 2000;

  struct Slot {
    std::string name;
    at::Tensor weight;
    at::Tensor mean;    // of the gradient
    at::Tensor square;  // its mean square
    bool decays;
  };

  // The lists that one launch takes.
  struct Group {
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> grads;
    std::vector<at::Tensor> means;
    std::vector<at::Tensor> squares;

    void add(const Slot& slot, const at::Tensor& grad) {
      weights.push_back(slot.weight);
      grads.push_back(grad);
      means.push_back(slot.mean);
      squares.push_back(slot.square);
    }
  };

  double weight_decay_;
  double clip_;
  bool scale_loss_;
  at::Tensor steps_;  // without the skipped ones
  at::Tensor loss_scale_;
  at::Tensor steps_at_scale_;
  std::vector<Slot> slots_;
};

}  // namespace elman::detail
