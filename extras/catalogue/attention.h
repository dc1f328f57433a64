// Attention. Where a factor multiplies the logit, no mask can stand for it, so those variants work through blocks of
// queries, and backward recomputes each block.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <limits>

#include "catalogue/entry.h"

namespace elman::catalogue {

using OptionalScale = std::optional<double>;

// What multiplies the logit of query i and key j.
enum class Factor : std::uint8_t { kSyntony, kGolden, kRetrocausal };

// The attention weights of some queries.
struct QueryBlock {
  static constexpr int64_t kQueries = 512;

  int64_t first, count;
  Tensor queries, logits, factors, weights;  // the queries are scaled; the logits lack their factors

  // `inputs` are Q, K, V and, for kSyntony, s.
  QueryBlock(at::TensorList inputs, Factor factor, double scale, int64_t first)
      : first(first),
        count(std::min(kQueries, length(inputs[0], 2) - first)),
        queries(rows_of(inputs[0]) * scale),
        logits(queries.matmul(inputs[1].mT())) {
    if (factor == Factor::kSyntony) {
      const Tensor half = inputs[3] / 2;
      factors = rows_of(half).unsqueeze(3) + half.unsqueeze(2);
    } else {
      const Tensor ahead =
          positions(0, length(logits, 3), logits) - positions(first, first + count, logits).unsqueeze(1);
      factors = (factor == Factor::kGolden ? kGauss.at(ahead) : kGeo.at(ahead.clamp_min(0))).to(logits.dtype());
    }
    weights = (logits * factors).softmax(3);
  }

  [[nodiscard]] Tensor rows_of(In tensor) const { return tensor.narrow(2, first, count); }
};

struct BlockedAttention : torch::autograd::Function<BlockedAttention> {
  using Context = torch::autograd::AutogradContext;

  static Tensor forward(Context* context, at::TensorList inputs, Factor factor, double scale) {
    context->save_for_backward(inputs.vec());
    context->saved_data = {{"factor", static_cast<int64_t>(factor)}, {"scale", scale}};
    const std::vector<Tensor> plain = contiguous(inputs);
    Tensor out = at::empty_like(plain[0]);
    for (int64_t first = 0; first < length(out, 2); first += QueryBlock::kQueries) {
      const QueryBlock block(plain, factor, scale, first);
      block.rows_of(out).copy_(block.weights.matmul(plain[2]));
    }
    return out;
  }

  static std::vector<Tensor> backward(Context* context, const std::vector<Tensor>& grad_results) {
    const std::vector<Tensor> inputs = contiguous(context->get_saved_variables());
    const auto factor = static_cast<Factor>(context->saved_data["factor"].toInt());
    const double scale = context->saved_data["scale"].toDouble();
    std::vector<Tensor> grads(inputs.size());
    std::ranges::transform(inputs, grads.begin(), [](In input) { return at::zeros_like(input); });

    for (int64_t first = 0; first < length(inputs[0], 2); first += QueryBlock::kQueries) {
      const QueryBlock block(inputs, factor, scale, first);
      const Tensor grad = block.rows_of(grad_results[0]);
      const Tensor grad_product =
          at::_softmax_backward_data(grad.matmul(inputs[2].mT()), block.weights, 3, grad.scalar_type());
      if (factor == Factor::kSyntony) {
        const Tensor grad_factors = grad_product * block.logits;
        grads[3].add_(grad_factors.sum(2), 0.5);
        block.rows_of(grads[3]).add_(grad_factors.sum(3), 0.5);
      }
      const Tensor grad_logits = grad_product * block.factors;
      block.rows_of(grads[0]).add_(grad_logits.matmul(inputs[1]), scale);
      grads[1].add_(grad_logits.mT().matmul(block.queries));
      grads[2].add_(block.weights.mT().matmul(grad));
    }
    grads.resize(inputs.size() + 2);  // for the factor and the scale
    return grads;
  }

  // Or else every block's products would copy them.
  static std::vector<Tensor> contiguous(at::TensorList tensors) {
    std::vector<Tensor> result(tensors.size());
    std::ranges::transform(tensors, result.begin(), [](In tensor) { return tensor.contiguous(); });
    return result;
  }
};

inline void check_scale(OptionalScale scale) {
  TORCH_CHECK(!scale || std::abs(*scale) <= std::numeric_limits<float>::max(),
              "elman: the scale of attention must be finite in float32, but is ", *scale);
}

inline Tensor blocked_attention(at::TensorList inputs, Factor factor, OptionalScale scale) {
  check_scale(scale);
  return BlockedAttention::apply(inputs, factor, scale.value_or(1 / std::sqrt(length(inputs[0], 3))));
}

template <Factor kFactor>
Tensor positional_attention(In Q, In K, In V, OptionalScale scale) {
  return blocked_attention({Q, K, V}, kFactor, scale);
}

// PyTorch's fused kernels, and the formula's value where they give another.
template <bool kCausal>
Tensor fused_attention(In Q, In K, In V, OptionalScale scale) {
  check_scale(scale);
  if (Q.sym_numel() == 0) return Q + K + V;  // with no heads, they divide by zero

  // They scale after masking, and minus infinity survives only a positive factor.
  const bool positive = !scale || *scale >= std::numeric_limits<float>::min();
  const auto attend = [&](In keys, In values) {
    return at::scaled_dot_product_attention(positive ? Q : Q * *scale, keys, values, {}, 0, kCausal,
                                            positive ? scale : 1.0);
  };
  // They take a row of NaN logits for a masked row, and give it zeros. So these are NaN where the result must be.
  const Tensor bad_query = Q.detach().mul(0).sum(3, /*keepdim=*/true);
  const Tensor bad_key = K.detach().amax(3, /*keepdim=*/true).clamp(0, 0);
  if constexpr (kCausal) {
    // A weight of 0 does not hide a later value that is NaN or infinite, so those are added to the results afterwards.
    const Tensor values = V.nan_to_num(0, 0, 0);
    const Tensor bad_so_far = (V.detach() - values.detach() + bad_key).cumsum(2);
    return attend(K.nan_to_num(0, INFINITY, -INFINITY), values) + (bad_so_far + bad_query);
  } else {
    return attend(K, V) + (bad_key.sum(2, /*keepdim=*/true) + bad_query);
  }
}

inline Entries attention_family() {
  constexpr const char *kInputs = "Q[B,H,N,D] K[B,H,N,D] V[B,H,N,D]", *kScale = "float? scale=None";
  const Types types{at::kFloat};
  return {
      {"flash_attention", types, kInputs, kScale, fused_attention<false>},
      {"flash_attention_causal", types, kInputs, kScale, fused_attention<true>},
      {"flash_attention_mersenne_127", types, "Q[B,H,N,127] K[B,H,N,127] V[B,H,N,127]", kScale, fused_attention<false>},
      {"flash_attention_syntony", types, "Q[B,H,N,D] K[B,H,N,D] V[B,H,N,D] s[B,H,N]", kScale,
       [](In Q, In K, In V, In s, OptionalScale scale) {
         return blocked_attention({Q, K, V, s}, Factor::kSyntony, scale);
       }},
      {"flash_attention_golden", types, kInputs, kScale, positional_attention<Factor::kGolden>},
      {"flash_attention_retrocausal", types, kInputs, kScale, positional_attention<Factor::kRetrocausal>},
  };
}

}  // namespace elman::catalogue
